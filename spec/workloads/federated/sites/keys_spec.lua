local files = require("spec.support.files")
local keys = require("workloads.federated.sites.keys")
local lfs = require("lfs")
local process = require("spec.support.process")
local zmq = require("dl.zmq")

if zmq.problem() then return pending("needs ZeroMQ") end

describe("a folder of keys", function()
  local folder
  before_each(function()
    folder = files.temporary_folder() .. "/keys"
    for id = 0, 3 do assert.is_true(keys.make(folder, id)) end
  end)

  it("has secrets that only their owner reads, and that nothing overwrites", function()
    local secret = keys.secret(folder, 1)
    assert.equal(keys.public(folder, 1), zmq.public_key(secret))
    assert.equal("rw-------", lfs.attributes(folder .. "/server.key", "permissions"))
    os.remove(folder .. "/client_1.pub")
    assert.is_false(keys.make(folder, 1))
    assert.error_matches(function() require("dl.io.secrets").write(folder .. "/client_1.key", "x") end, "File exists")
    assert.equal(secret, keys.secret(folder, 1))
  end)

  it("refuses a key that is missing, exposed, damaged or of the other kind", function()
    assert.error_matches(function() keys.secret(folder, 4) end, "there is no .*client_4.key; make the keys")
    process.run({ "chmod", "640", folder .. "/client_1.key" })
    assert.error_matches(function() keys.secret(folder, 1) end, "run chmod 600")
    for _, text in ipairs({ "public short\n", "public " .. ("~"):rep(40), files.read(folder .. "/client_2.key") }) do
      files.write(folder .. "/client_2.pub", text)
      assert.error_matches(function() keys.public(folder, 2) end, "client_2.pub is not a public key")
    end
  end)

  it("reads a key that was pasted into a file on Windows", function()
    local key = keys.public(folder, 1)
    files.write(folder .. "/client_1.pub", "\239\187\191\r\npublic " .. key .. " \r\n")
    assert.equal(key, keys.public(folder, 1))
  end)

  it("lists the clients, but not two that share a key", function()
    local first = keys.public(folder, 1)
    assert.same({ { [first] = 1, [keys.public(folder, 2)] = 2 } }, { keys.listed(folder, 2) })
    files.write(folder .. "/client_3.pub", files.read(folder .. "/client_2.pub"))
    local clients, problem = keys.listed(folder, 3)
    assert.same({ [first] = 1 }, clients)
    assert.matches("client_2.pub and client_3.pub .* hold the same key", problem)
  end)
end)
