local dl = require("dl")
local files = require("spec.support.files")
local fixture = require("spec.workloads.federated.fixture")
local jobs = require("spec.support.jobs")
local keys = require("workloads.federated.sites.keys")
local lfs = require("lfs")
local process = require("spec.support.process")

if require("dl.zmq").problem() then return pending("needs ZeroMQ") end

local ROOT = lfs.currentdir() .. "/"
local HERE = ROOT .. "spec/workloads/federated/sites/"
local COMMON = { "--data", ROOT .. fixture.DATA, "--model", ROOT .. fixture.MODEL, "--out", "out", "--log", "debug",
  "--set", "clients.total_clients=3", "--set", "trainer.batch_size=4", "--set", "data.partition_size=10" }

--- Makes the keys and plays a scenario (see stage.sh), whose sites all get `flags`. Returns its folder and the logs.
local function play(flags, scenario, wrapper)
  local folder, words = files.temporary_folder(), {}
  for index, word in ipairs(COMMON) do words[index] = process.quote(word) end
  for id = keys.SERVER, 3 do keys.make(folder .. "/keys", id) end
  files.write(folder .. "/scenario.sh", ('source "$HERE/stage.sh"\ncommon=(%s %s)\n%s'):format(table.concat(words, " "),
    flags, scenario))
  local result = process.shell(("PATH=$PATH:/usr/sbin exec %s bash scenario.sh"):format(wrapper or ""),
    { cwd = folder, env = { HERE = HERE, SCRIPT = ROOT .. "scripts/cifar_fedavg.lua" } })
  local logs, all = {}, { result.stderr }
  for _, name in ipairs(files.list(folder)) do
    if name:find("%.log$") then
      logs[name:sub(1, -5)] = files.read(folder .. "/" .. name)
      all[#all + 1] = name .. ":\n" .. logs[name:sub(1, -5)]
    end
  end
  assert.equal(0, result.status, table.concat(all, "\n"))
  return folder, logs
end

--- One field of each round's record.
local function by_round(folder, field)
  local values = {}
  for line in io.lines(folder .. "/out/metrics.jsonl") do table.insert(values, dl.train.json.decode(line)[field]) end
  return values
end

local function assert_as_simulated(folder)
  local function weights(out)
    return dl.io.hash(dl.train.checkpoint.load(folder .. out .. "/checkpoint.safetensors").server.weights:cpu())
  end
  assert.equal(weights("/simulated"), weights("/out"))
end

local function assert_says(log, text) assert.matches(text, log, 1, true) end

describe("a deployment on loopback", function()
  it("gives the simulation's model, with draws, uneven clients, silos and 8-bit updates", function()
    local folder, logs = play([[--rounds 2 --set clients.total_clients=4 --set clients.per_round=3 \
      --set algorithm.cross_silo=true --set algorithm.total_silos=2 --set algorithm.local_rounds=2 \
      --set algorithm.pattern=uniform_random --set algorithm.max_local_epochs=4 --set clients.update_bits=8]], [[
      run --out simulated
      run --role keys >keys.log
      clients 1 2
      await c1 "Waiting for the server to publish"
      start server --role server
      clients 3 4
      ends 0 server c1 c2 c3 c4]])
    assert_as_simulated(folder)
    assert_says(logs.keys, "Made 1 pair(s) of keys in keys, and kept 4")
    assert.matches("Listening on 127%.0%.0%.1:[1-9]", logs.server)
    assert.is_false(files.exists(folder .. "/out/address"))
  end)

  it("still gives it after a client and the server were killed, and trains nothing twice", function()
    local folder, logs = play('--rounds 4 --algorithm "$HERE/held.lua"', [[
      run --out simulated
      touch hold.2.1 hold.3.2
      start server --role server
      clients 1 2 3
      await c1 "Round 2: training"
      crash c1
      rm hold.2.1
      clients 1
      await server "Round 3: client 3 has answered"
      crash server
      start server --role server --resume
      rm hold.3.2
      ends 0 server c1 c2 c3]])
    assert_as_simulated(folder)
    assert_says(logs.server, "Resuming after round 2")
    assert.equal(1, select(2, logs.c3:gsub("Round 3: training", "")))
    assert.equal(2, select(2, logs.c3:gsub("Round 3: sent", "")))
  end)

  it("closes a round on its quorum, takes in a latecomer, drops a late update and ends a needless training", function()
    local folder, logs = play('--rounds 2 --algorithm "$HERE/held.lua"', [[
      touch hold.1.1 hold.1.2 endless.2.1
      start server --role server --quorum 2 --min_clients 2 --grace 0
      clients 1 2
      await c1 "Round 1: training"
      await c2 "Round 1: training"
      clients 3
      await server "Round 1: client 3 has answered"
      rm hold.1.1
      await server "Round 2: client 3 has answered"
      await c1 "Round 2: training"
      rm hold.1.2
      ends 0 server c1 c2 c3]])
    assert.same({ 2, 2 }, by_round(folder, "updates"))
    assert_says(logs.server, "Round 1: dropped client 2: the round closed without its update")
    assert_says(logs.server, "Round 2: dropped an update of client 2: its round has closed")
    assert_says(logs.server, "Round 2: client 2 has answered")
  end)

  it("closes a round on its deadline, and does not take a silent client for dead", function()
    local folder, logs = play('--rounds 1 --timeout 3 --algorithm "$HERE/held.lua"', [[
      touch hold.1.2 hold.1.3
      start server --role server --deadline 3.1
      clients 1 2 3
      await server "Finished after"
      rm hold.*
      ends 0 server c1 c2 c3]])
    assert.same({ 1 }, by_round(folder, "updates"))
    assert_says(logs.server, "the deadline of 3.1 s has passed")
    assert.not_matches("Lost client", logs.server)
  end)

  it("runs asynchronous rounds, and resumes those that were out", function()
    local folder = play([[--rounds 3 --algorithm "$HERE/held.lua" --set server.synchronous=false \
      --set server.minimum_clients_aggregated=2 --set server.staleness_bound=1]], [[
      touch hold.1.3
      start server --role server
      clients 1 2 3
      await server "Round 3: client 1 has answered"
      crash server
      start server --role server --resume
      rm hold.1.3
      ends 0 server c1 c2 c3]])
    local updates = by_round(folder, "updates")
    assert.same({ 2, 2 }, { updates[1], updates[2] })
    assert.is_true(updates[3] >= 2)
    assert.same({ 0, 0, 0 }, by_round(folder, "dropped"))
  end)

  it("drops and logs each kind of bad update, skips a client without samples, and goes on", function()
    local folder, logs = play("--rounds 6", [[
      start server --role server
      clients 1
      start c2 --id 2 --set data.partition_size=0
      SCRIPT=$HERE/faulty_client.lua clients 3
      ends 0 server c1 c2 c3]])
    assert.same({ 1, 1, 1, 1, 1, 1 }, by_round(folder, "updates"))
    assert.matches("Finished after.*Client 3 is back", logs.server)
    assert_says(logs.server, "Client 2 joined, and is skipped as it has no samples")
    for round, reason in ipairs({ "its update holds NaN", "its delta must be float32", "its update is for another",
      "its message of 400%d+ bytes is past the limit", "its message is cut off", "its count of samples" }) do
      assert.matches(("Round %d: dropped client 3: %s"):format(round, reason), logs.server)
      assert.matches("told: " .. reason, logs.c3)
    end
  end)

  it("tells a client what is wrong with it", function()
    local _, logs = play("", [[
      start server --role server --min_clients 3
      start other --id 1 --set trainer.epochs=7
      cp -a keys renamed && mv renamed/client_2.key renamed/client_3.key
      start renamed --id 3 --keys renamed
      cp -a keys misled && cp keys/client_1.pub misled/server.pub
      start misled --id 1 --keys misled
      start first --id 2
      await server "Client 2 joined"
      start second --id 2
      ends 1 other renamed first
      await misled "broke off the handshake"
      rm keys/client_1.pub
      start withdrawn --id 1
      ends 1 withdrawn]])
    assert_says(logs.other, "trainer.epochs is 7 at the client, but 1 at the server")
    assert_says(logs.renamed, "its key is that of client 2")
    assert_says(logs.first, "another process has joined with the key of client 2")
    assert_says(logs.misled, "check that misled/server.pub is that server's key")
    assert_says(logs.withdrawn, "turned this client's key away")
    assert.not_matches("Client [13] joined", logs.server)
  end)

  it("says what it waits for, gives up in the end, and explains mistaken flags", function()
    local _, logs = play("--patience 0.05", [[
      start server --role server
      start client --id 1 --out elsewhere
      start nameless --role client
      start quorum --role server --quorum 4
      start portless --id 1 --server localhost
      ends 1 server client
      ends 2 nameless quorum portless]])
    assert_says(logs.server, "Round 1: waiting for clients 1, 2, 3 to join")
    assert_says(logs.server, "gave up after 0.05 s")
    assert_says(logs.client, "gave up waiting for the server to publish its address in elsewhere/address")
    assert_says(logs.nameless, "a client needs --id, from 1 to")
    assert_says(logs.quorum, "--quorum must be at most clients.per_round, 3")
    assert_says(logs.portless, "a client needs the port too")
  end)
end)

describe("a deployment in network namespaces", function()
  local lacking = jobs.lacks_namespaces()
  if lacking then return pending("needs " .. lacking) end

  it("finishes with a client killed, a link cut, the server restarted and an unlisted key turned away", function()
    local folder, logs = play('--rounds 4 --timeout 3 --algorithm "$HERE/held.lua" --server 10.78.0.1:7000', [[
      ip link set lo up
      ip address add 10.78.0.1/32 dev lo
      for id in 1 2 3; do connect "c$id" "$id"; done
      connect stranger 4
      touch hold.1.1 hold.2.1 hold.3.2 hold.4.3
      start server --role server --grace 0.1 --min_clients 2
      clients 1
      await server "Client 1 joined"
      clients 2 3
      await c2 "Round 1: training"
      await c3 "Round 1: training"
      rm hold.1.1

      run --role keys --keys unlisted --id 1
      cp keys/server.pub unlisted
      start stranger --id 1 --keys unlisted
      ends 1 stranger

      await c1 "Round 2: training"
      crash c1
      await server "Round 2: 2 update(s)"
      clients 1
      await server "Round 3: client 1 has answered"

      await c2 "Round 3: training"
      ip link set wire2 down
      await server "Round 3: 2 update(s)"
      rm hold.3.2
      await c2 "Lost the server"
      ip link set wire2 up
      await server "Round 4: client 2 has answered"

      crash server
      mv server.log killed.log
      start server --role server --resume --min_clients 3
      rm hold.4.3
      ends 0 server c1 c2 c3]], "unshare --net --pid --fork --mount-proc --kill-child")
    assert_says(logs.killed, "Round 2: dropped client 1: it has been away")
    assert_says(logs.killed, "Round 3: dropped client 2: it has been away")
    assert_says(logs.killed, "Turned away 10.78.4.2")
    assert_says(logs.stranger, "turned this client's key away")
    assert_says(logs.server, "Resuming after round 3")
    assert.same({ 3, 2, 2, 3 }, by_round(folder, "updates"))
    assert.is_true(files.exists(folder .. "/out/model.safetensors"))
  end)
end)
