local files = require("spec.support.files")
local process = require("spec.support.process")

local function run_script(source, arguments, options)
  local folder = files.temporary_folder()
  files.write(folder .. "/script.lua", source)
  return process.dlrun({ "script.lua", unpack(arguments or {}) }, { cwd = folder, env = options and options.env })
end

local function assert_prints(expected, result)
  assert.same({ status = 0, stdout = expected, stderr = "" }, result)
end

local function assert_fails(status, part, result)
  assert.matches("^dlrun: ", result.stderr)
  assert.matches(part, result.stderr, 1, true)
  assert.equal(status, result.status)
end

describe("dlrun SCRIPT", function()
  it("gives the script every later word, in arg and in ...", function()
    local words = { "--threads", "two words", "", "--help" }
    assert_prints("script.lua\t4\t--threads\ttwo words\t\t--help\n", run_script("print(arg[0], #arg, ...)", words))
  end)

  it("takes more arguments than Lua's stack does", function()
    local script = files.write(files.temporary_folder() .. "/count.lua", "print(#arg)")
    assert_prints("20000\n", process.shell('"$DLRUN" ' .. process.quote(script) .. " $(seq 20000)"))
  end)

  it("accepts a byte order mark, CRLF and a #! line, and counts lines right", function()
    for _, start in ipairs({ "\239\187\191\r\n", "#!/usr/bin/env dlrun\r\n", "\239\187\191#!/usr/bin/env dlrun\n" }) do
      assert_prints("2\n", run_script(start .. "print(debug.getinfo(1).currentline)\r\n"))
    end
  end)

  it("finds modules beside the script, which cannot hide dlrun's own", function()
    local folder = files.temporary_folder()
    files.write(folder .. "/helper.lua", "return 7")
    files.write(folder .. "/dkjson.lua", "error('the wrong one')")
    files.write(folder .. "/main.lua", 'print(require("helper"), require("dkjson").encode({ 1 }))')
    assert_prints("7\t[1]\n", process.dlrun({ folder .. "/main.lua" }, { cwd = "/" }))
  end)

  it("defines no global dl, and ignores what the script returns", function()
    assert_prints("nil\n", run_script("print(dl) return 3"))
  end)

  it("reads - from standard input", function()
    assert_prints("a\n", process.dlrun({ "-", "a" }, { stdin = "print(...)" }))
  end)

  it("keeps the status of os.exit, and flushes files left open", function()
    local path = files.temporary_folder() .. "/open.txt"
    assert.equal(7, run_script('io.open(..., "w"):write("kept") os.exit(7)', { path }).status)
    assert.equal("kept", files.read(path))
  end)

  it("names a file that is missing, a folder or no script", function()
    local folder = files.temporary_folder()
    assert_fails(1, "absent.lua: No such file", process.dlrun({ "absent.lua" }))
    assert_fails(1, "Is a directory", process.dlrun({ folder }))
    for _, content in ipairs({ "\147NUMPY\1\0", "\137HDF\r\n\26\n", "\64\0\0\0\0\0\0\0{}", "PK\3\4", "\27LJ\2" }) do
      assert_fails(1, "dlrun inspect", process.dlrun({ files.write(folder .. "/data.bin", content) }))
    end
    assert_fails(1, "inspect", process.dlrun({ "inpsect", "data.npy" }))
  end)

  it("says to leave out a program that stands before the script", function()
    for _, program in ipairs({ "dlrun", process.program, "./run", "python", "python3.12", "/bin/sh" }) do
      assert_fails(2, "leave out '" .. program .. "'", process.dlrun({ "-np", "2", program, "train.lua" }))
    end
    local folder = files.temporary_folder()
    files.write(folder .. "/run", "#!/usr/bin/env dlrun\nprint(1)")
    assert_prints("1\n", process.dlrun({ "run" }, { cwd = folder }))
  end)

  it("points out a --device after its name, unless the script obeys it", function()
    local auto = { env = { DLR_DEVICE = "", CUDA_VISIBLE_DEVICES = "" } }
    for _, words in ipairs({ { "--device", "cuda" }, { "a", "--device=cuda" } }) do
      local said = run_script('require("dl").ones(1)', words, auto).stderr
      assert.matches("^dlrun: using cpu[^\n]*; %-%-device cuda went to the script[^\n]*before[^\n]*\n$", said)
    end
    local obeying = 'local dl = require("dl") dl.flags.parse({ standard = { out = "out" } }) dl.ones(1)'
    for _, device in ipairs({ "cpu", "auto" }) do
      local result = run_script(obeying, { "--device", device }, auto)
      assert.equal(0, result.status, result.stderr)
      assert.not_matches("went to", result.stderr)
    end
  end)

  it("works through a link and from a copy of the build", function()
    local folder, build = files.temporary_folder(), process.program:match("^(.*)/bin/")
    local command = 'mkdir "a b" && cp -a "$BUILD/bin" "$BUILD/lib" "$BUILD/share" "a b" && ln -s "a b/bin/dlrun" link'
      .. [[ && ./link -e 'print(dl.ones({ 2 }):sum():item(), require("dl_build").library:find("/a b/") ~= nil)']]
    assert_prints("2\ttrue\n", process.shell(command, { cwd = folder, env = { BUILD = build } }))
    assert_fails(1, "share", process.shell('cp "$DLRUN" alone && ./alone -e ""', { cwd = folder }))
  end)
end)

describe("dlrun's flags", function()
  it("run code, loading dl only if it is used", function()
    assert_prints("1\tnil\n", process.dlrun({ "-e", "print(1, package.loaded.dl)" }))
    assert_prints("3\n", process.dlrun({ "-e", "print(dl.ones({ 3 }):sum():item())" }))
    assert_prints("2\tword\n", process.dlrun({ "-e", "x = 2", "-e", "print(x, ...)", "word" }))
  end)

  it("set the threads, in either spelling", function()
    assert.matches("Threads +3 ", process.dlrun({ "--threads", "3", "--check-build" }).stdout)
    assert.matches("Threads +5 ", process.dlrun({ "--check_build", "--threads=5" }).stdout)
  end)

  it("set the device", function()
    assert_prints("", process.dlrun({ "--device=cpu", "-e", "" }))
    assert_prints("", process.dlrun({ "--device", "auto", "-e", "" }))
    for _, name in ipairs({ "gpu", "", "cuda:", "cuda:-1", "cuda:1234567" }) do
      assert_fails(2, "cuda:N or auto, got '" .. name .. "'", process.dlrun({ "--device", name, "-e", "" }))
    end
  end)

  it("show the version and help", function()
    local version = require("ffi").string(require("dl.native").C.dlr_version())
    assert_prints("dlrun " .. version .. "\n", process.dlrun({ "--version" }))
    assert.matches("^Usage: dlrun.*%-%-threads N", process.dlrun({ "--help" }).stdout)
  end)

  it("give status 2 for a usage error", function()
    assert_fails(2, "--threads", process.dlrun({ "--thraeds", "2" }))
    assert_fails(2, "unknown flag -z", process.dlrun({ "-z" }))
    assert_fails(2, "-e needs a value", process.dlrun({ "-e" }))
    assert_fails(2, "takes no value", process.dlrun({ "--version=2" }))
    assert_fails(2, "inspect needs", process.dlrun({ "inspect" }))
    for _, count in ipairs({ "0", "-1", "1.5", "many", "", "1025" }) do
      assert_fails(2, "from 1 to 1024, got '" .. count .. "'", process.dlrun({ "--threads", count }))
    end
  end)

  it("report on the build, with a remedy for what fails", function()
    local good = process.dlrun({ "--check-build" }, { env = { DLR_ISA = "portable" } })
    assert.equal(0, good.status)
    assert.matches("CPU path +portable .*libhdf5", good.stdout)
    local bad = process.dlrun({ "--check-build" }, { env = { DLR_ISA = "abacus" } })
    assert.equal(1, bad.status)
    assert.matches("FAILS: [^\n]*abacus.*Remedy", bad.stdout)
  end)

  it("inspect files", function()
    local dl, path = require("dl"), files.temporary_folder() .. "/weights.npz"
    dl.io.save(path, { kernel = dl.ones({ 2, 3 }) })
    local result = process.dlrun({ "inspect", path })
    assert.equal(0, result.status)
    assert.matches("kernel", result.stdout)
    assert.equal(1, process.dlrun({ "inspect", path .. ".absent" }).status)
  end)
end)

describe("an uncaught error", function()
  it("is one line when the script's top level raised it", function()
    assert.same({ status = 1, stdout = "", stderr = "dlrun: script.lua:2: no\n" }, run_script("\nerror('no')"))
    assert.matches("^dlrun: script.lua:1: [^\n]*\n$", run_script("x = = 1").stderr)
    assert.matches("^dlrun: script.lua:2: [^\n]*\n$",
      run_script('local dl = require("dl")\nlocal y = dl.ones({ 2 }) + dl.ones({ 3 })').stderr)
  end)

  it("lists the user's calls when there are several", function()
    local source = "local function inner() error('no') end\nlocal function outer() inner() end\nouter()"
    assert.equal("dlrun: script.lua:1: no\n  at script.lua:1 in inner\n  at script.lua:2 in outer\n  at script.lua:3\n",
      run_script(source).stderr)
    assert.matches("stack traceback:.*cli/main.lua", run_script(source, {}, { env = { DLR_TRACEBACK = "1" } }).stderr)
  end)

  it("stays short when recursion never ends", function()
    local result = run_script("local function deeper() return 1 + deeper() end\ndeeper()")
    assert_fails(1, "stack overflow", result)
    assert.is_true(#result.stderr < 1000)
  end)

  it("is readable whatever was raised", function()
    assert_fails(1, "a nil value", run_script("error()"))
    assert_fails(1, "spelled", run_script('error(setmetatable({}, { __tostring = function() return "spelled" end }))'))
    assert_fails(1, "a table value", run_script("error(setmetatable({}, { __tostring = error }))"))
  end)
end)

describe("the process", function()
  it("ends on Ctrl-C inside a compiled loop", function()
    local code = 'io.popen("sleep 0.1; kill -INT $PPID") while true do end'
    assert.equal(130, process.shell('"$DLRUN" -e "$CODE"; exit $?', { env = { CODE = code } }).status)
  end)

  it("fails if its output was lost", function()
    for _, line in ipairs({ "'print(1)' >/dev/full", "'io.write(1) os.exit(0)' >/dev/full", "'print(1)' >&-" }) do
      assert_fails(1, "cannot write to standard output", process.shell('"$DLRUN" -e ' .. line))
    end
  end)

  it("never prints into a file that took a closed stream's place", function()
    local folder = files.temporary_folder()
    process.shell([["$DLRUN" -e 'local file = io.open("data", "w") print(1) file:close()' >&-]], { cwd = folder })
    assert.equal("", files.read(folder .. "/data"))
  end)

  it("reports a file size limit instead of dying of it", function()
    local line = [[ulimit -f 1; "$DLRUN" -e 'assert(io.open("big", "w"):write(("x"):rep(1e6)))']]
    assert_fails(1, "File too large", process.shell(line, { cwd = files.temporary_folder() }))
  end)

  it("writes each line at once, even to a file", function()
    assert.equal("early\n", process.dlrun({ "-e", 'print("early") os.execute("kill -KILL $PPID")' }).stdout)
  end)
end)
