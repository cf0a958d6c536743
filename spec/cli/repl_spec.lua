-- The REPL without a terminal: what entries mean, how values read, and what completes.
local Printed = require("cli.repl.printed")
local files = require("spec.support.files")
local process = require("spec.support.process")

local function assert_prints(expected, result) assert.same({ status = 0, stdout = expected, stderr = "" }, result) end

local function assert_fails(status, text, result)
  assert.equal(status, result.status)
  assert.matches(text, result.stderr, 1, true)
end

local function enter(text, ...) return process.dlrun({ ... }, { stdin = text }) end

describe("the REPL", function()
  it("prints expressions and runs statements", function()
    assert_prints("3\nnil\ta\n8\n", enter("1 + 2\n\nnil, 'a'\nlocal x = 4\nx * 2"))
    assert_prints("{2, 3}\n", enter("dl.ones({ 2, 3 }):shape()\n"))
  end)

  it("waits for the rest of an entry", function()
    assert_prints("5\n3\n", enter("function five()\n  return 5\nend\nfive()\n1 +\n2 -- done\n"))
  end)

  it("spells out tables, within limits", function()
    assert_prints('{ 1, { "b" }, a = true, z = {} }\n', enter('{ 1, { "b" }, z = {}, a = true }'))
    assert_prints("{ { { {...} } } }\n", enter("t = {} t[1] = t\nt"))
    assert.matches("19, 20, %.%.%. 99980 more }\n$", enter("t = {} for i = 1, 1e5 do t[i] = i end\nt").stdout)
  end)

  it("reports an entry of one line at line 1", function()
    for _, entry in ipairs({ "x[1]", "x[1] -- a -- b", "x['--'] --[[a]] + 1 -- b", "error('no') -- a" }) do
      assert.matches("^dlrun: stdin:1: ", enter(entry).stderr)
    end
    assert_prints("3\n", enter("1 --[[a]] + 2 -- b"))
  end)

  it("leaves on exit or quit, unless the name is the user's", function()
    for _, word in ipairs({ "exit", "exit()", "quit", " quit ( ) " }) do
      assert_prints("1\n", enter("1\n" .. word .. "\n2\n"))
    end
    assert_prints("7\n2\n", enter("exit = 7\nexit\n2\n"))
  end)

  it("goes on after an error, and ends with status 1 if its input was no terminal", function()
    assert.same({ status = 1, stdout = "2\n", stderr = "dlrun: stdin:1: no\n" }, enter("error('no')\n2\n"))
    assert_fails(1, "'end' expected", enter("if true then\n"))
  end)

  it("gives a script that is typed line by line the meaning that it has in a file", function()
    local script = [==[
      local count, unset = 0
      local function bump() count = count + 1 return count end
      local type, text = type(bump), [[
      local not_this = 1 ]] -- local nor_this
      local count = 10; local later
      later = bump() + bump()
      local function factorial(n) return n < 2 and 1 or n * factorial(n - 1) end
      do local count = 99 end
      for _ = 1, 2 do local unset = 1 end
      repeat local done = true until done
      local quote = "a\"b" local t = { 1.5e+3, ["end"] = 'if' } local size = #t
      print(count, unset, type, later, factorial(5), not_this, rawget(_G, "later"), _G.type(text), quote, size, done)
    ]==]
    local expected = process.dlrun({ "-e", script }).stdout
    assert.equal('10\tnil\tfunction\t3\t120\tnil\tnil\tstring\ta"b\t1\tnil\n', expected)
    assert_prints(expected, enter(script))
  end)

  it("frees a local that a later one replaces", function()
    local text = "weak = setmetatable({}, { __mode = 'v' })\nlocal x = {} weak[1] = x\nlocal x = { #x }\n"
    assert_prints("0\t1\n", enter(text .. "collectgarbage() return #weak, #x"))
  end)

  it("survives the loss of Lua's own globals", function()
    assert_prints("cnn\t{ 2 }\ttensor({1.})\n", enter("type, next, io = 'cnn', { 2 }\ntype, next, dl.ones({ 1 })"))
  end)

  it("shows the expression that ends an entry, and keeps it as _", function()
    assert_prints("6\n7\n8\n", enter("local a = 2 a * 3\n_ + 1\nb = 4; b *\n2;"))
  end)

  it("does not wait for the end of a quote that its line leaves open", function()
    local result = enter("x = 'open\n5")
    assert_fails(1, "unfinished string", result)
    assert.equal("5\n", result.stdout)
  end)

  it("loads a module anew after it has failed", function()
    local result = enter("package.preload.m = function() return 2 * k end\nrequire('m')\nk = 2\nrequire('m')")
    assert.equal("4\n", result.stdout)
  end)

  it("shows tensors, models and functions inside tables in a line each", function()
    assert_prints(
      "{\n  layer = Sequential(...),\n  matrix = tensor(shape = {2, 3}),\n  [\"no name\"] = function,\n"
        .. '  text = "' .. ("a"):rep(30) .. '\\n",\n  vector = tensor({1., 1.}),\n}\nfunction(x, ...) at stdin:1\n',
      enter("{ matrix = dl.ones({ 2, 3 }), vector = dl.ones({ 2 }), layer = dl.nn.Sequential { dl.nn.ReLU() },\n"
        .. "['no name'] = print, text = ('a'):rep(30) .. '\\n' }\nfunction(x, ...) end")
    )
  end)

  it("hands help() to dl.help", function()
    assert_prints("about 5\n", enter("package.loaded['dl.help'] = function(x) print('about ' .. x) end\nhelp(5)"))
  end)
end)

describe("dlrun -i", function()
  it("stays open after a script's error, with its locals and arguments", function()
    local path = files.temporary_folder() .. "/script.lua"
    files.write(path, "#!/usr/bin/env dlrun\nlocal n = ...\nlocal function get() return n end\nerror('stop')\n")
    local result = enter("n\nn = 5\nget(), arg[1]", "-i", path, "first")
    assert.same({ status = 1, stdout = "first\n5\tfirst\n", stderr = "dlrun: " .. path .. ":4: stop\n" }, result)
  end)

  it("reads a script with any line ends and a byte order mark", function()
    local path = files.temporary_folder() .. "/script.lua"
    for _, ending in ipairs({ "\r\n", "\r" }) do
      files.write(path, (("\239\187\191-- it's\nlocal a = 'x\\\ny' -- one\nlocal b = #a\n"):gsub("\n", ending)))
      assert_prints("3\n", enter("b", "-i", path))
    end
  end)

  it("follows -e too, but not a script from standard input", function()
    assert_prints("2\n", enter("a + 1", "-i", "-e", "local a = 1"))
    assert_fails(2, "-i goes with a script file", enter("", "-i", "-"))
  end)
end)

describe("completion", function()
  it("finds names, members and paths, and runs none of the user's code", function()
    local folder = files.temporary_folder()
    files.write(folder .. "/weights.npy", "")
    local result = process.dlrun({ "-e", [[
      local session = require("cli.repl.session").new(package.path:match("^(.-)/%?"))
      local function complete(text) print(table.concat(session:complete(text).choices, " ")) end
      complete("dl.optim.Ada")
      complete("dl.transf")
      complete("dl.world:all_gather_")
      session:execute([=[
        local tensor, net = dl.ones({ 2 }), { dl.nn.Sequential { dl.nn.Linear(2, 2) } }
        trap = setmetatable({ own = 1 }, { __index = function() print("ran") end, __members = { "x" } })]=])
      for _, text in ipairs({ "print(tens", "whi", "tensor:requires", "tensor.requires", "net[1][1].wei",
        "net[1]:named_par", "net[1][1].weight:sum():ite", "('a'):rep(2) .. tens", "trap.", "trap.x.", "nothing.x.",
        "dl.io.load('wei", "'no/such/" }) do
        complete(text)
      end]] }, { cwd = folder })
    assert.equal("", result.stderr)
    assert.matches("^[^\n]*Adam AdamW\ntransforms\n", result.stdout)
    assert.equal("all_gather_object\ntensor\nwhile\nrequires_grad_\nrequires_grad requires_grad_\nweight\n"
      .. "named_parameters\nitem\ntensor\nown\n\n\nweights.npy\n\n", result.stdout:match("transforms\n(.*)"))
  end)
end)

describe("what ranks print", function()
  local function merge(lines_by_rank)
    local printed = Printed.new()
    for index, lines in ipairs(lines_by_rank) do
      for _, line in ipairs(lines) do printed:add(index - 1, line, 0) end
    end
    assert.equal("", printed:take(0))
    local text = printed:take(1)
    assert.equal(0, printed.count)
    return text
  end

  it("is merged by passages", function()
    assert.equal("[0] a\n[2] b\n[0-1,3] same\n", merge({ { "a", "same" }, { "same" }, { "b" }, { "same" } }))
    assert.equal("[0] m{\n     1\n    }\n[1] m{\n     2\n    }\n", merge({ { "m{", " 1", "}" }, { "m{", " 2", "}" } }))
  end)

  it("has its own empty lines, and never the one that starts a mark, however late the rest of that is", function()
    local printed = Printed.new()
    for _, line in ipairs({ "text", "", "" }) do printed:add(0, line, 0) end
    assert.equal("[0] text\n\n", printed:take(1))
    printed:drop_blank(0)
    printed:add(0, "more", 1)
    assert.equal("[0] more\n", printed:take(2))
  end)

  it("keeps every rank's lines and their order", function()
    math.randomseed(8)
    for _ = 1, 200 do
      local given, found = { {}, {}, {} }, { {}, {}, {} }
      for _ = 1, 12 do table.insert(given[math.random(3)], "line " .. math.random(4)) end
      for label, line in merge(given):gmatch("%[(.-)%] ([^\n]*)") do
        for rank in label:gsub("0%-2", "0,1,2"):gmatch("%d") do table.insert(found[rank + 1], line) end
      end
      assert.same(given, found)
    end
  end)
end)
