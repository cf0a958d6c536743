local disk = require("lab.disk")
local support = require("spec.lab.support")
local terminal = require("lab.cli.terminal")

describe("the lab's commands", function()
  local LOG = "\27[1;31mred\27[m\t1%\r2%\27[2J\27[>4;2m \27]0;title\7 \194\155A \155A é\27\n"
  local SHOWN = "\27[1;31mred\27[m\t1%\r2% ?]0;title? ?A ?A é?\n\27[0m"
  local fixture, log

  before_each(function()
    fixture = support.open()
    fixture:fill(1, 2)
    log = fixture.lab:path("%s/log", fixture.lab.trial_folder({ id = 1, experiment_id = 1 }))
  end)

  local function on_terminal(words)
    local screen = require("spec.support.terminal").open(
      ([[sh -c 'stty -opost; "$DLRUN" %s; echo "status $?"']]):format(words), { env = { DLR_LAB = fixture.folder } })
    local shown, status = screen:await("status %d+\n", true):match("^(.*)status (%d+)\n$")
    assert.equal("0", status, shown)
    return shown
  end

  it("give a terminal a log's text and colours, and a pipe its bytes", function()
    disk.write(log, LOG)
    assert.equal(SHOWN, on_terminal("trial logs 1"))
    assert.equal("[1] " .. SHOWN, on_terminal("experiment logs 1"))
    assert.equal(LOG, fixture:dlrun("trial", "logs", "1").stdout)
  end)

  it("keep a colour that lies across two reads", function()
    local start = ("\27[K"):rep((2 ^ 18 - 4) / 3)
    disk.write(log, start .. "a\27[31mb")
    assert.equal("a\27[31mb\27[0m", on_terminal("trial logs 1"))
  end)

  it("give a terminal no control code of a name or an error", function()
    fixture.lab.database:run("UPDATE experiments SET name = ?", "a\27[2J\194\155\rb")
    fixture.lab.database:run("UPDATE trials SET problem = ?", "a\27[2J\194\155\rb")
    for _, words in ipairs({ "experiment list", "experiment list --csv", "trial describe 1" }) do
      assert.matches("a?[2J??b", on_terminal(words), 1, true)
    end
    assert.matches([[a\u001b[2J\u009b\rb]], on_terminal("experiment list --json"), 1, true)
  end)
end)

describe("text for a terminal", function()
  it("holds no control but colours, however it is pieced together", function()
    local pieces = { "\27", "\27[", "\27[K", "[", "]", "3", ";", "?", " ", "m", "J", "\194", "\155", "\7", "\0", "\n" }
    local state = 5
    local function draw()
      state = state * 48271 % 2147483647
      return pieces[state % #pieces + 1]
    end
    for _ = 1, 1000 do
      local first, second = ("."):rep(6):gsub(".", draw), ("."):rep(6):gsub(".", draw)
      local shown = terminal.coloured(first) .. terminal.coloured(second)
      assert.is_nil(shown:gsub("\27%[[%d;]*m", ""):find("[^\n -~]"), ("%q"):format(first .. second))
    end
  end)
end)
