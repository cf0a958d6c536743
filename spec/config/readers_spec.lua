local agrees_with_peer = require("spec.config.peer")
local dl = require("dl")
local files = require("spec.support.files")

local config = dl.config
local INCLUDES = { includes = true }

local function value_of(text, name)
  return config.plain(assert(config.parse(text, name)))
end

local function refused(expected, root, problem)
  assert.is_nil(root, expected)
  assert.equal(expected, problem:sub(1, #expected))
end

--- Writes files by name, and returns their folder.
local function folder_of(texts)
  local folder = files.temporary_folder() .. "/"
  dl.io.make_directories(folder .. "parts")
  for name, text in pairs(texts) do files.write(folder .. name, text) end
  return folder
end

local TOML = {
  "", "a=1#c", "a = -0\nb = +1_000\nc = 0xdead_BEEF\nd = 0o17\ne = 0b11", "a = 5e-4\nb = -1_0.2_5E+0_1\nc = 0.0",
  [[a = "\b\t\n\f\r\"\\ \u0000 \u007f \u00e9 \u07ff \u0800 \uffff \U0001F600 é"]], [[a = 'C:\new']],
  'a = """\none \\  \n\n  two ""quoted"" """""', "a = '''\r\n'x'\r\n\\n'''''", 'a = ""\nb = \'\'\nc = """"""',
  "a = [ # c\n 1,\n [2, 'x'], {b.c = 1},\n]\nd = []\ne = {}", "a . 'b.c' . \"\" = true\n1.2 = false",
  "[a.b.c]\n[a]\nb.d = 1", "[a]\nb.c = 1\n[a.b.d]\ne = 2", "[[a]]\nb = 1\n[a.c]\n[[a.d]]\n[[a]]\n[a.c]\ne = 1",
  -- Not valid.
  "a", "a =", "= 1", "a = 1 b = 2", "a = 01", "a = 1_", "a = 1__0", "a = .5", "a = 5.", "a = 1e",
  "a = 1.e3", "a = +0x1", "a = 0o8", "a = True", "a = text",
  'a = "\\x41"', 'a = "\\ud800"', 'a = "\\u12"', 'a = "x\ny"', 'a = """x""""""',
  "a = '\1'", "a = 1\rb = 2", "# \255", "a = [1 2]", "a = [,]", "a = [1", "a = {b = 1,}", "a = {b = 1\n}",
  "a = 1\na = 2", "[a]\n[a]",
  "[a]\n[[a]]", "[[a]]\n[a]", "a = []\n[[a]]", "a = {}\n[a.b]", "a = {b = 1}\na.c = 2", "a.b = 1\n[a]",
  "[a.b]\n[a]\nb.c = 1", "[[a.b]]\n[a]\nb.c = 1", "a = 1\n[a.b]", "[a] b = 1", "[ [a]]", "[]", '"""a""" = 1',
  "a = 2023-02-29", "a = 24:00:00", "a = 2024-01-01T10:00", "a = 2024-01-01T10:00:00+24:00",
}
local YAML = {
  "", "# only this", "[yes, No, ON, off, true, y, ~, null, '', 'true', !!str 5, !!float '2', tRue]",
  "[5e-4, 1.5E+3, .5, -2., 1_000, 0x1F, 017, 0b11, +3, 127.0.0.1, 80ep, 1e, -, 1-2]",
  "a: |\n  one\n  two\nb: >-\n  one\n  two\nc: \"\\0\\u00e9\"\nd:\n---x: 1", "---\n- a: 1\n  b: [2, {c: 3}]\n...\n",
  "a: &a {x: 1, y: 2}\nb: &b {y: 3, z: 4}\nc: {<<: [*a, *b], x: 5}\nd: {w: 0, <<: *b}\ne: *a\n'<<': 1",
  "\239\187\191a: 1\r\nb: 2\r\n", "\255\254a\0:\0 \0001\0",
  -- Not valid.
  "a: [1", "a:\n\tb: 1", "a: *b", "a: 1\n---\nb: 2", "a: !!python/name:os.system x", "a: {<<: 1}",
  "a: !!int x", "a: \255",
}

describe("dl.config", function()
  it("reads and refuses what tomllib and PyYAML do", function()
    local folder, paths = files.temporary_folder(), {}
    for extension, texts in pairs({ toml = TOML, yml = YAML }) do
      for index, text in ipairs(texts) do
        table.insert(paths, files.write(("%s/%d.%s"):format(folder, index, extension), text))
      end
    end
    if not agrees_with_peer(paths) then pending("needs $DLR_PYTHON with PyYAML and tomllib") end
  end)

  it("reads exponents as numbers, and dates and times as text", function()
    assert.same({ 5e-4, -math.huge, "3:00:00", "2024-02-29" }, value_of("[5e-4, -.inf, 3:00:00, 2024-02-29]", "f.yml"))
    assert.same({ a = { -math.huge, "2024-02-29 10:00:00.5-07:00", "07:32:00" } },
      value_of("\239\187\191a = [-inf, 2024-02-29 10:00:00.5-07:00, 07:32:00]", "f.TOML"))
  end)

  it("keeps the order, file and line of keys", function()
    for name, text in pairs({ ["f.yml"] = "z: |\n  x\n\na:\n  b:\n    - 1\n    - 2",
      ["f.toml"] = 'z = """\nx"""\n\n[a]\nb = [\n1,\n2]' }) do
      local root = assert(config.parse(text, name))
      local list = root.by_key.a.by_key.b
      assert.same({ "z", "a", name, "a.b", 4, 5, 7 },
        { root[1].key, root[2].key, list.file, list.path, root[2].line, list.line, list[2].line })
    end
  end)

  it("gives the file, line and key of a fault", function()
    refused("f.yml:3: a.b: is given twice, first on line 2", config.parse("a:\n  b: 1\n  b: 2", "f.yml"))
    refused("f.yml:3: not valid YAML after the key a.b: ", config.parse("a:\n  b: 1\n c: 2", "f.yml"))
    refused("f.yml:2: this is not UTF-8", config.parse("a: 1\nb: \255", "f.yml"))
    refused("f.yml:2: this is not UTF-8", config.parse("a: 1\n# caf\233\nb: 2\n", "f.yml"))
    for name, text in pairs({ ["f.yml"] = "a: 1\nb:\194\1602\nc: 3", ["f.toml"] = "a = 1\nb =\194\1602" }) do
      assert.matches("line 2 holds a no-break space", select(2, config.parse(text, name)), 1, true)
    end
    refused("f.yml:1: a: *x names no anchor", config.parse("a: &x [*x]", "f.yml"))
    refused("f.yml:1: a: a whole number must be below 2^53", config.parse("a: 9007199254740993", "f.yml"))
    refused("f.toml:3: a.b: SGD is not a number", config.parse("[a]\n\nb = SGD", "f.toml"))
    refused("f.toml:1: a: this string has no closing", config.parse("a = '''x\n\n", "f.toml"))
    refused("/dev/null is a device", config.read("/dev/null"))
    refused("spec is a folder", config.read("spec"))
  end)

  it("includes files relative to the one that names them, and only if asked", function()
    local folder = folder_of({ ["a.yml"] = "x:\n  !include parts/b.yml", ["parts/b.yml"] = "\ny: !include c.yml",
      ["parts/c.yml"] = "\n\nz: 1", ["old.yml"] = "x: !include c.yml" })
    local z = assert(config.read(folder .. "a.yml", INCLUDES))[1][1][1]
    assert.same({ folder .. "parts/c.yml", 3, "x.y.z", 1 }, { z.file, z.line, z.path, z.value })
    refused(folder .. "a.yml:1: x: this file may not include", config.read(folder .. "a.yml"))
    refused(folder .. "old.yml:1: x: the include fails: " .. folder .. "c.yml does not exist",
      config.read(folder .. "old.yml", INCLUDES))
    assert.same({ x = { z = 1 } },
      config.plain(config.read(folder .. "old.yml", { includes = true, include_folder = folder .. "parts" })))
  end)

  it("merges TOML's includes in order, under the table's own keys", function()
    local folder = folder_of({ ["a.toml"] = "[t]\nlist = [3]\nown = 3\ninclude = ['b.toml', 'parts/c.toml']\nin.z = 3",
      ["b.toml"] = "list = [1]\nown = 1\nlater = 1\nin.x = 1", ["parts/c.toml"] = "list = [2]\nlater = 2\nin.y = 2" })
    assert.same({ t = { list = { 1, 2, 3 }, own = 3, later = 2, ["in"] = { x = 1, y = 2, z = 3 } } },
      config.plain(config.read(folder .. "a.toml", INCLUDES)))
    assert.same({ include = "b.toml" }, value_of("include = 'b.toml'", folder .. "a.toml"))
  end)

  it("refuses cycles of includes", function()
    local folder = folder_of({ ["a.yml"] = "x: !include parts/b.yml", ["parts/b.yml"] = "\ny: !include ../a.yml",
      ["a.toml"] = "include = './a.toml'" })
    refused(folder .. "parts/b.yml:2: x.y: the includes form a cycle: " .. folder .. "a.yml -> ",
      config.read(folder .. "a.yml", INCLUDES))
    refused(folder .. "a.toml:1: the includes form a cycle", config.read(folder .. "a.toml", INCLUDES))
  end)

  it("enforces its limits", function()
    local function limited(cause, root, problem)
      assert.is_nil(root)
      assert.matches(cause, problem, 1, true)
      assert.is_true(#problem < 400)
    end
    assert.truthy(config.parse(("["):rep(64) .. "1" .. ("]"):rep(64), "f.yml"))
    limited("at most 64 deep", config.parse(("["):rep(100000), "f.yml"))
    for _, text in ipairs({ "a=" .. ("["):rep(100000), "a=" .. ("{a="):rep(100000), "[" .. ("a."):rep(100000) }) do
      limited("at most 64 deep", config.parse(text, "f.toml"))
    end
    limited("at most 1048576 bytes", config.parse(("#"):rep(2 ^ 20 + 1), "f.toml"))
    local wide, deep, texts = "- &0 []", "- &0 []", { ["9.yml"] = "1" }
    for level = 1, 70 do
      wide = ("%s\n- &%d [*%d, *%d]"):format(wide, level, level - 1, level - 1)
      deep = ("%s\n- &%d [*%d]"):format(deep, level, level - 1)
    end
    limited("at most 100000 values", config.parse(wide, "f.yml"))
    limited("at most 64 deep", config.parse(deep, "f.yml"))
    limited("bytes of text", config.parse("- &a " .. ("x"):rep(20000) .. ("\n- *a"):rep(60), "f.yml"))
    for level = 0, 8 do texts[level .. ".yml"] = ("!include %d.yml"):format(level + 1) end
    local folder = folder_of(texts)
    assert.equal(1, config.read(folder .. "1.yml", INCLUDES).value)
    limited("at most 8 deep", config.read(folder .. "0.yml", INCLUDES))
    limited("at most 256 files", config.parse(("- !include 9.yml\n"):rep(256), folder .. "f.yml", INCLUDES))
  end)
end)
