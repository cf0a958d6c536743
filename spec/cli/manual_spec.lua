-- Runs the manual's examples: each block of Lua that starts with the OPENING, and the fragments of the pages below.
local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")

local OPENING = 'local dl = require("dl")\n'

local MODEL = [[
model = dl.nn.ModuleDict({ body = dl.nn.Linear(2, 2), head = dl.nn.Linear(2, 1) })
optimizer = dl.optim.SGD(model)
]]

-- What the fragments of a page take for granted. On these pages a block without the OPENING goes on from the last one.
local SETTINGS = {
  ["docs/config-files.md"] = [[dl.io.write_text("run.yml", "trainer: { lr: 0.0005 }")]],
  ["docs/csv.md"] = [[
    for _, name in ipairs({ "measurements", "AAPL", "old" }) do
      dl.io.write_text(name .. ".csv", "Date,Open,High,Low,Close,Volume\n2020-01-02,2,3,1,2,9\n2020-01-03,2,3,1,2,9\n")
    end]],
  ["docs/data-parallel.md"] = [[
    micro_batches = { { x = dl.randn(2, 8), labels = dl.zeros(2, { dtype = "int64" }), valid_labels = 2 } }]],
  ["docs/files.md"] = MODEL .. [[
    dl.io.save("scene.h5", { ["group/radiance"] = dl.ones(2) })
    dl.io.save("train.h5", { patches = dl.ones(3), labels = dl.ones(3) })
    train = print]],
  ["docs/modules.md"] = "",
  ["docs/optimisers.md"] = MODEL .. "epochs, extra = 3, dl.nn.Parameter(dl.ones(1))",
  ["docs/planner.md"] = "",
  ["docs/plots.md"] = [[
    train_losses, validation_losses, best_epoch = { 2, 1 }, { 3, 2 }, 2
    truth, prediction, matrix = dl.rand(4, 4), dl.rand(4, 4), dl.rand(4, 4)]],
  ["docs/recurrent.md"] = [[
    local lines = { "temperature,humidity" }
    for row = 1, 200 do lines[row + 1] = ("%f,%f"):format(math.sin(row / 3), math.cos(row / 3)) end
    dl.io.write_text("weather.csv", table.concat(lines, "\n"))]],
  ["docs/tutorial.md"] = "",
}

---@param text string
---@param language string
---@return string[]
local function blocks_of(text, language)
  local blocks = {}
  for block in text:gmatch("```" .. language .. "\n(.-)```") do blocks[#blocks + 1] = block end
  return blocks
end

--- The programs of a page. One that downloads is left out, and so is a block that only shows a table.
local function programs_of(page)
  local programs, setting = {}, SETTINGS[page]
  for _, block in ipairs(blocks_of(files.read(page), "lua")) do
    if block:sub(1, #OPENING) == OPENING or setting and not programs[1] then
      if not block:find("download = true") then programs[#programs + 1] = (setting or "") .. "\n" .. block end
    elseif setting and not block:find("^{") then
      programs[#programs] = programs[#programs] .. block
    end
  end
  return programs
end

--- Runs a program in an empty folder, and returns what it printed.
local function run(program)
  local result = process.dlrun({ "--threads", 1, "-e", program }, { cwd = files.temporary_folder() })
  assert.same({ "", 0 }, { result.stderr, result.status })
  return result.stdout
end

-- What a page's programs must print, by their positions.
local CHECKS = {
  ["docs/tutorial.md"] = { function(output) assert(tonumber(output:match("accuracy (%S+)")) > 0.95, output) end },
  ["docs/recurrent.md"] = {
    [2] = function(output) assert(tonumber(output:match("5/5: train loss ([^,]*)")) < 0.03, output) end,
  },
}
local NUMERIC = { ["README.md"] = true }
for name in ("tensors steps gpu collectives data-parallel checkpoints profiling inference attention"):gmatch("%S+") do
  NUMERIC["docs/" .. name .. ".md"] = true
end

describe("the example", function()
  for _, page in ipairs({ "README.md", unpack(files.pages_in("docs")) }) do
    for index, program in ipairs(programs_of(page)) do
      it(("%d of %s runs"):format(index, page), function()
        local output = run(program)
        if program:find("printf?%(") then assert.matches("%S", output) end
        if NUMERIC[page] and index == 1 then assert.matches("%d%.%d", output) end
        assert.is_nil(output:lower():match("%f[%w]nan%f[%W]"))
        local check = (CHECKS[page] or {})[index]
        if check then check(output) end
      end)
    end
  end
end)

it("the tutorial's commands work", function()
  local text, folder = files.read("docs/tutorial.md"), files.temporary_folder()
  files.write(folder .. "/tones.lua", text:match("as `tones.lua`:%s*```lua\n(.-)```"))
  local commands = 'set -e; dlrun() { "$DLRUN" --threads 1 "$@"; }\n' .. table.concat(blocks_of(text, "sh"))
  local result = process.shell(commands, { cwd = folder })
  assert(result.status == 0, result.stderr)
  assert.matches("8/8: train loss", result.stdout)
  assert.matches("\n0%.001 +2 .-\n0%.01 +2 ", result.stdout)
  assert.matches('"ranks": ?2', files.read(folder .. "/runs/two/summary.json"))
end)

it("the C program of docs/export.md runs the model that its Lua exports", function()
  local text, folder = files.read("docs/export.md"), files.temporary_folder()
  files.write(folder .. "/host.c", blocks_of(text, "c")[1])
  local result = process.shell([[set -e; prefix=${DLRUN%/bin/*}
    ${CC:-cc} -Wall -Werror host.c -I"$prefix/include" -L"$prefix/lib" -ldlrun -Wl,-rpath,"$prefix/lib" -o host
    if ./host 2>&1; then exit 1; fi
    "$DLRUN" --threads 1 -e "$EXAMPLE"; ./host]], { cwd = folder, env = { EXAMPLE = blocks_of(text, "lua")[1] } })
  assert.same({ "", 0 }, { result.stderr, result.status })
  assert.matches("^model_load: cannot read model.dlr.*\n{50, 1, 6, 6}", result.stdout)
end)

it("the tensor idioms for PyTorch's users run", function()
  local rows = files.read("docs/coming-from.md"):match("### Tensors\n\n.-\n.-\n(.-\n)\n")
  local count = 0
  for cell in rows:gmatch("|[^|]*|([^|]*)|\n") do
    for code in cell:gmatch("`(.-)`") do
      local x = dl.rand(3, 3)
      local names = { dl = dl, x = x, a = x, b = x + 1, mask = x:gt(0.5), rows = dl.arange(2) }
      assert.is_not_nil(assert(load("return " .. code, code, "t", names))())
      count = count + 1
    end
  end
  assert.is_true(count > 15)
end)
