-- The REPL of one process, through a pseudo-terminal.
local ffi = require("ffi")
local files = require("spec.support.files")
local terminal = require("spec.support.terminal")

local has_libedit = pcall(ffi.load, "libedit.so.2") or pcall(ffi.load, "libedit.so.0")

local function open(arguments, env)
  local screen = terminal.open('"$DLRUN" ' .. (arguments or ""), { env = env })
  screen:await("Ctrl%-D leaves.*\n> ")
  return screen
end

describe("the REPL's line editor", function()
  if not has_libedit then return pending("needs libedit") end

  it("edits, completes, and drops an entry on Ctrl-C", function()
    local screen = open()
    assert.equal("21\n", screen:enter("1x\127\1" .. "2")) -- backspace, then to the line's start
    assert.equal("4\n", screen:enter("#'é\195\188'"))
    assert.equal("{3}\n", screen:enter("dl.rand_li\t(dl.ones({ 3 })):shap\t()"))
    screen:type("dl.optim.Adam\t")
    screen:await("\nAdam +AdamW\n> dl.optim.Adam")
    screen:type("\3")
    screen:await("\n> ")
    screen:type("if true then\r")
    screen:await("\n>> ")
    screen:type("\3")
    screen:await("\n> ")
    assert.equal("5\n", screen:enter("5"))
    screen:type("\4")
    assert.equal(0, screen:status())
  end)

  it("takes a pasted block as one entry, and recalls it in the next session", function()
    local path = files.temporary_folder() .. "/new/history"
    local screen = open("", { DLR_HISTORY = path })
    screen:type("\27[200~local s = ('a\\n')\r\t:upper()\r\r#s * 21\27[201~\r")
    screen:await("\n42\n> ")
    assert.equal("1\n", screen:enter("1"))
    screen:type("\4")
    assert.equal(0, screen:status())
    assert.equal("rw-------", require("lfs").attributes(path, "permissions"))
    screen = open("", { DLR_HISTORY = path })
    screen:type("\27[A\27[A\r")
    screen:await("\n42\n> ")
  end)

  it("leaves alone a history file that is something else", function()
    local path = files.temporary_folder() .. "/notes"
    files.write(path, "mine\n")
    local screen = terminal.open('"$DLRUN"', { env = { DLR_HISTORY = path } })
    screen:await("keeping no history.*\n> ")
    assert.equal("1\n", screen:enter("1"))
    assert.equal("mine\n", files.read(path))
  end)
end)

describe("Ctrl-C in the REPL", function()
  it("stops every kind of loop and keeps the variables, also without an editor", function()
    local screen = open("", { TERM = "dumb" })
    -- Ctrl-C may stop the code right after the print, so whatever is checked below is done before it.
    screen:enter("local n = 0 function go() n = n + 1 if n == 1001 then print('going') end end")
    for _, line in ipairs({
      "print('going') while true do end",
      "n = 0 while true do go() end",
      "n = 0 while true do pcall(function() while true do go() end end) end",
      "n = 0 coroutine.wrap(function() local function again() go() return again() end again() end)()",
      "n = 0 local x = dl.ones({ 2 }) while true do x = x + 1 go() end",
      "while true do os.execute('echo going; exec sleep 600') end",
    }) do
      assert.matches("stdin:1: interrupted\n", screen:interrupt(line))
    end
    assert.equal("true\ttrue\ttrue\n", screen:enter("n > 1000, x:sum():item() > 2000, (jit.status())"))
  end)

  it("lets a step end, or closes one that does not", function()
    local screen = open()
    screen:enter("a, b = dl.zeros({ 1 }), dl.zeros({ 1 })")
    screen:enter("step = dl.step(function() a:add_(1) for _ = 1, 30 do dl.ones({ 1 }) end b:add_(1) end)")
    screen:interrupt("step() print('going') while true do step() end")
    assert.equal("true\n", screen:enter("a:item() == b:item()"))
    screen:interrupt("dl.no_grad(dl.step(function() inner = dl.ones({ 1 }) print('going') while true do end end))")
    assert.matches("^true\ttensor%(released", screen:enter("dl.is_grad_enabled(), inner"))
  end)

  it("stops a script of -i and dl.train.fit, never within an optimiser's step", function()
    local path = files.temporary_folder() .. "/script.lua"
    files.write(path, [[
      local dl = require("dl")
      local model = dl.nn.Sequential {}
      for index = 1, 30 do model[index] = dl.nn.Linear(1, 1) end
      local optimizer, x, calls = dl.optim.Adam(model), dl.ones({ 4, 1 }), 0
      local function loss(input)
        calls = calls + 1
        if calls == 3 then print("going") end
        return model(input):sum()
      end
      local function step_counts()
        local seen = {}
        for _, parameter in ipairs(model:parameters()) do seen[optimizer.state[parameter].step] = true end
        return next(seen, (next(seen))) and "differ" or "agree"
      end
      dl.train.fit({ model = model, optimizer = optimizer, loss = loss, train = dl.io.dataset({ x }), batch_size = 1,
        epochs = 1e8, quiet = true })
    ]])
    local screen = terminal.open('"$DLRUN" -i ' .. path)
    screen:await("going\n")
    screen:type("\3")
    screen:await("script.lua:15: interrupted\n.*\n> ")
    assert.equal("agree\n", screen:enter("step_counts()"))
    screen:interrupt("calls = 2 loss(x):backward() while true do optimizer:step() end")
    assert.equal("agree\n", screen:enter("step_counts()"))
  end)
end)
