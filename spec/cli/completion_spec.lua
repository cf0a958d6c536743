-- Shell completion and the man page, which are both made from the program's own tables and help.
local files = require("spec.support.files")
local lfs = require("lfs")
local options = require("cli.options")
local process = require("spec.support.process")
local read_usage = require("cli.usage")
local subcommands = require("cli.subcommands")
local terminal = require("spec.support.terminal")

local function has(program) return process.shell("command -v " .. program).status == 0 end

--- The kind of paths and the words that the last of `...` may become, with spaces between them.
local function complete(...)
  local result = process.dlrun({ "--complete", ... })
  assert.same({ "", 0 }, { result.stderr, result.status })
  return (result.stdout:gsub("\t[^\n]*", ""):gsub("\n$", ""):gsub("\n", " "))
end

describe("dlrun --complete", function()
  it("offers subcommands and scripts, also after flags", function()
    assert.equal("scripts inspect", complete("ins"))
    assert.equal("scripts compare", complete("--threads", "inspect", "-np=2", "-i", "comp"))
    for _, entry in ipairs(subcommands) do assert.matches(entry.name, complete(""), 1, true) end
  end)

  it("offers the listed flags, in the user's spelling", function()
    assert.equal("none --hosts --hostfile", complete("--host"))
    assert.equal("none --nproc_per-node", complete("--nproc_"))
    assert.equal("none", complete("--master"))
  end)

  it("offers a flag's values", function()
    assert.equal("none cpu cuda", complete("--device", "c"))
    assert.equal("none --precision=tf32", complete("--precision=t"))
    assert.equal("none text csv latex", complete("compare", "--format", ""))
    assert.equal("files", complete("--hostfile", ""))
    assert.equal("folders", complete("experiment", "download", "-o", ""))
    assert.equal("none", complete("--threads", ""))
  end)

  it("offers only values that the flags take", function()
    for _, section in ipairs(options.sections()) do
      for _, flag in ipairs(section.flags) do
        for _, choice in ipairs(flag.choices or {}) do assert(options.parse({ flag.names[1], choice })) end
      end
    end
  end)

  it("follows a subcommand to its verbs and their flags", function()
    assert.equal("none cancel", complete("experiment", "--lab", "list", "can"))
    assert.equal("none --all", complete("experiment", "ls", "--a"))
    assert.equal("files", complete("experiment", "create", ""))
    assert.equal("none", complete("experiment", "kill", ""))
    assert.equal("folders", complete("compare", "runs", ""))
  end)

  it("runs neither a script nor anything else that was typed", function()
    local folder = files.temporary_folder()
    local script = files.write(folder .. "/a.lua", ("io.open(%q, 'w')"):format(folder .. "/ran"))
    assert.equal("files", complete(script, "--"))
    assert.equal("none --json", complete("experiment", "; touch " .. folder .. "/ran", "list", "--js"))
    assert.equal("none", complete("--no-such=%["))
    assert.same({ "a.lua" }, files.list(folder))
  end)
end)

it("a subcommand's help is read across wrapped labels and texts", function()
  local parser = require("argparse")("dlrun x", "Does it."):help_max_width(50)
  parser:option("-o --output", "A text so long that it takes --more lines than two."):argname("DIR")
  parser:option("-l --a-flag-whose-name-is-very-long", "Short."):argname("N")
  parser:option("--kind"):choices({ "a", "b" })
  local folder = files.temporary_folder()
  files.write(folder .. "/it's", "#!/bin/sh\ncat <<'END'\n" .. parser:get_help() .. "\nEND\n")
  process.run({ "chmod", "+x", folder .. "/it's" })
  assert.same({
    { names = { "-o", "--output" }, value = "DIR", help = "A text so long that it takes --more lines than two." },
    { names = { "-l", "--a-flag-whose-name-is-very-long" }, value = "N", help = "Short." },
    { names = { "--kind" }, value = "{a,b}", help = "", choices = { "a", "b" } },
  }, read_usage(folder .. "/it's", {}).flags)
end)

for _, shell in ipairs({
  { "bash", "--norc", "source $COMPLETION/bash.sh" },
  { "zsh", "-f", "fpath=($COMPLETION $fpath); autoload compinit; compinit -u -D" },
}) do
  it(shell[1] .. " completes dlrun on a terminal", function()
    if not has(shell[1]) then return pending("needs " .. shell[1]) end
    local folder = files.temporary_folder()
    for _, name in ipairs({ "my net.lua", "my notes.txt" }) do files.write(folder .. "/" .. name, "") end
    assert(lfs.mkdir(folder .. "/my numbers"))
    local screen = terminal.open(shell[1] .. " " .. shell[2], { env = { HISTFILE = folder .. "/history",
      COMPLETION = lfs.currentdir() .. "/packaging/completion", FOLDER = folder } })
    -- The stand-in passes on --complete, and else shows the words that it got.
    screen:type(shell[3] .. [[; cd "$FOLDER"; PS1='ready''> '
      dlrun() { if [ "$1" = --complete ]; then "$DLRUN" "$@"; else printf '<%s>' "$@"; echo .; fi; }; echo set''up]]
      .. "\r")
    screen:await("setup.*ready> ")
    for keys, words in pairs({
      ["exper\tcre\t--dry\tmy\\ no\t"] = "<experiment><create><--dry-run><my notes.txt>",
      ["-e 'a = \"b c\"' --device=cu\t--prec\tb\t"] = '<-e><a = "b c"><--device=cuda><--precision><bfloat16>',
      ["-H a:2 my\\ ne\t"] = "<-H><a:2><my net.lua>",
      ["compare my\t1"] = "<compare><my numbers/1>",
      ["--hostfile=my\\ no\t"] = "<--hostfile=my notes.txt>",
    }) do
      screen:type("dlrun " .. keys .. "\r")
      assert.equal(words, screen:await(">%.\n.*ready> "):match("(<[^\n]*>)%.\n"))
    end
  end)
end

describe("the man page", function()
  local page
  lazy_setup(function()
    local result = process.dlrun({ "tools/man_page.lua" })
    assert.same({ "", 0 }, { result.stderr, result.status })
    page = result.stdout
  end)

  it("has every flag that --help lists, every subcommand, and the manual's tables", function()
    local text = page:gsub("\\%-", "-")
    for flag in process.dlrun({ "--help" }).stdout:gmatch("\n  (%-.-)  ") do
      assert.matches("\\fB" .. flag, text, 1, true)
    end
    for _, entry in ipairs(subcommands) do assert.matches("\n.SS\ndlrun " .. entry.name, text, 1, true) end
    for _, part in ipairs({ "dlrun trial download ID", "-o, --output-dir DIR", "75", "DLR_MEMORY_LIMIT" }) do
      assert.matches(".TP\n\\fB" .. part .. "\\fR\n", text, 1, true)
    end
  end)

  it("is laid out by groff without a warning", function()
    if not has("groff") then return pending("needs groff") end
    local result = process.shell("groff -man -Tascii -ww -P-cbou", { stdin = page })
    assert.equal("", result.stderr)
    assert.matches("%-%-threads N%s+CPU threads", result.stdout)
  end)
end)
