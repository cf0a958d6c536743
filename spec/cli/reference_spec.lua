-- The reference is whole and current, and the manual's names and links lead somewhere.
local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")

local pages = { "README.md", unpack(files.pages_in("docs")) }
local reference_pages = files.pages_in("docs/reference")

describe("the reference", function()
  local text = ""
  for _, page in ipairs(reference_pages) do text = text .. files.read(page) end
  local titles = {}
  for title in text:gmatch("\n#+ (%S+)") do titles[title:gsub(":", ".")] = true end

  it("has a text for every name, and is what tools/reference.lua writes", function()
    local result = process.dlrun({ "tools/reference.lua", "--check" })
    assert.equal("", result.stdout .. result.stderr)
    assert.equal(0, result.status)
  end)

  it("has all that the headers declare", function()
    local page, missing, count = {}, {}, 0
    for name in files.read("docs/reference/c.md"):gmatch("[%w_]+") do page[name] = true end
    for _, header in ipairs(files.list("engine/dlrun")) do
      for name in files.read("engine/dlrun/" .. header):gsub("/%*.-%*/", ""):gmatch("%f[%w_][Dd][Ll][Rr]_[%w_]+") do
        count = count + 1
        if not page[name] and name ~= "DLR_API" and name ~= "DLR_FFI" then missing[#missing + 1] = name end
      end
    end
    assert.is_true(count > 1000)
    assert.same({}, missing)
  end)

  it("has the members of dl's packages, and the methods of its objects", function()
    local missing, model = {}, dl.nn.Linear(1, 1)
    local function expect(prefix, names)
      assert(next(names), prefix)
      for name in pairs(names) do
        local full = prefix .. "." .. name
        if not name:find("^_") and not titles[full] then missing[#missing + 1] = full end
      end
    end
    expect("dl", dl)
    for _, part in ipairs({ "nn", "optim", "models", "io", "cuda", "datasets", "transforms", "train", "plot" }) do
      expect("dl." .. part, dl[part])
    end
    expect("Tensor", require("dl.tensor"))
    for class, object in pairs({ Module = model, Optimizer = dl.optim.SGD(model), Group = dl.world }) do
      for _, name in ipairs(class == "Group" and { "all_reduce", "split" } or { "state_dict", "zero_grad" }) do
        assert.is_function(object[name])
        expect(class, { [name] = true })
      end
    end
    assert.same({}, missing)
  end)
end)

it("every name of dl that the manual uses exists", function()
  local unknown, types = {}, require("dl.help.lua_names").by_name
  for _, page in ipairs(pages) do
    for name in files.read(page):gmatch("%f[%w_/.]dl%.[%w_.]*[%w_]") do
      local ok, value = pcall(load("return " .. name, name, "t", { dl = dl }))
      local is_placeholder = name:find("%.NAME$") or name:find("%.X$")
      if not (ok and value ~= nil or is_placeholder or types[name] or package.searchpath(name, package.path)) then
        unknown[#unknown + 1] = page .. ": " .. name
      end
    end
  end
  assert.same({}, unknown)
end)

describe("the manual's links", function()
  local anchors = setmetatable({}, { __index = function(known, path)
    known[path] = {}
    for title in ("\n" .. files.read(path):gsub("```.-```", "")):gmatch("\n#+ ([^\n]*)") do
      known[path][title:lower():gsub("[^%w_ -]", ""):gsub(" ", "-")] = true
    end
    return known[path]
  end })

  it("lead to files and headings", function()
    local broken = {}
    for _, list in ipairs({ pages, reference_pages }) do
      for _, page in ipairs(list) do
        for target in files.read(page):gsub("```.-```", ""):gsub("`[^`\n]*`", ""):gmatch("%]%(([^):]*)%)") do
          local file, anchor = target:match("^([^#]*)#?(.*)")
          local path = file == "" and page or page:gsub("[^/]*$", "") .. file
          local exists = files.exists(path) and (anchor == "" or anchors[path][anchor])
          if not exists then broken[#broken + 1] = page .. ": " .. target end
        end
      end
    end
    assert.same({}, broken)
  end)

  it("reach every page from the index", function()
    local index, missing = files.read("docs/README.md"), {}
    for _, page in ipairs(files.pages_in("docs")) do
      local name = page:match("[^/]*$")
      if name ~= "README.md" and not index:find("(" .. name, 1, true) then missing[#missing + 1] = name end
    end
    assert.same({}, missing)
  end)
end)
