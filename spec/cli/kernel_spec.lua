-- The Jupyter kernel. spec/cli/jupyter_peer.py drives it through jupyter_client, and holds the assertions about it.
local files = require("spec.support.files")
local json = require("dl.train.json")
local lfs = require("lfs")
local process = require("spec.support.process")
local zmq = require("dl.zmq")

local PYTHON = os.getenv("DLR_PYTHON")

describe("dlrun kernel", function()
  it("installs for the account or into an environment", function()
    local home = files.temporary_folder()
    local env = { HOME = home, XDG_DATA_HOME = "", JUPYTER_DATA_DIR = "" }
    for path, words in pairs({ ["/.local/share/jupyter/kernels/dlrun"] = {},
      ["/venv/share/jupyter/kernels/mine"] = { "--prefix", home .. "/venv", "--name", "Mine" } }) do
      assert.equal("Installed the kernel in " .. home .. path .. "\n",
        process.dlrun({ "kernel", "install", unpack(words) }, { env = env }).stdout)
      assert.same({ process.program, "kernel", "run", "{connection_file}" },
        json.decode(files.read(home .. path .. "/kernel.json"), path).argv)
    end
    assert.matches("only letters", process.dlrun({ "kernel", "install", "--name", "../up" }, { env = env }).stderr)
  end)

  if zmq.problem() then return pending("needs ZeroMQ") end

  it("signs as RFC 4231 does", function()
    assert.equal("5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      require("cli.kernel.sign")("Jefe", "what do ya want for nothing?"))
  end)

  it("says what a connection file lacks, and which port is taken", function()
    local context, path = zmq.context(), files.temporary_folder() .. "/connection.json"
    finally(function() context:close() end)
    local port = tonumber(assert(context:socket("router"):bind("tcp://127.0.0.1:0")):match("%d+$"))
    for wanted, change in pairs({ ["a key, without"] = { key = "" }, hb_port = { hb_port = 1.5 },
      ["an ip"] = { ip = 1 }, ["hmac%-sha256"] = { signature_scheme = "hmac-md5" },
      ["tcp or ipc"] = { transport = "udp" }, Z85 = { curve_secretkey = "short" },
      ["cannot listen on tcp://127.0.0.1:" .. port] = {} }) do
      local connection = { transport = "tcp", ip = "127.0.0.1", key = "k", signature_scheme = "hmac-sha256",
        shell_port = port, iopub_port = port, stdin_port = port, control_port = port, hb_port = port }
      for key, value in pairs(change) do connection[key] = value end
      local result = process.dlrun({ "kernel", "run", files.write(path, json.encode(connection)) })
      assert.equal(1, result.status)
      assert.matches(wanted, result.stderr)
    end
  end)

  if not PYTHON or process.run({ PYTHON, "-c", "import jupyter_client" }).status ~= 0 then
    return pending("needs jupyter_client in $DLR_PYTHON")
  end

  local run
  local function verdict(name)
    if not run then
      local folder = files.temporary_folder()
      local options = { env = { JUPYTER_DATA_DIR = folder, DLR_THREADS = 1 }, cwd = folder, timeout = 400 }
      process.dlrun({ "kernel", "install" }, options)
      run = process.run({ PYTHON, lfs.currentdir() .. "/spec/cli/jupyter_peer.py" }, options)
    end
    return ("\n" .. run.stdout):match("\n" .. name .. " ([^\n]*)") or run.stderr
  end

  for _, case in ipairs({
    { "training", "runs a training cell, and keeps its locals" },
    { "output", "streams the output of Lua and of programs, in whole characters" },
    { "texts", "passes any text both ways" },
    { "errors", "names the cell of an error, and drops the cells that waited" },
    { "completion", "completes at the cursor, and knows an unfinished cell" },
    { "inspection", "explains a name or an open call" },
    { "interrupt", "is interrupted by a signal or a message, and keeps the variables" },
    { "heartbeat", "answers heartbeats during a cell" },
    { "plots", "shows plots in order, and redraws one in place" },
    { "signatures", "runs nothing that is unsigned, repeated or damaged" },
    { "ending", "restarts and ends, leaving no process" },
    { "encryption", "takes CURVE keys" },
  }) do
    it(case[2], function()
      if verdict(case[1]) == "skipped" then return pending("needs a newer jupyter_client") end
      assert.equal("ok", verdict(case[1]))
    end)
  end
end)
