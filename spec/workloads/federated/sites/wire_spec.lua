local address = require("workloads.federated.sites.address")
local dl = require("dl")
local files = require("spec.support.files")
local tensor_files = require("dl.io.tensor_files")
local wire = require("workloads.federated.sites.wire")

local function frames_of(bytes)
  local frames = {}
  wire.send({ send = function(_, message) return rawset(frames, #frames + 1, message[1]) end }, bytes)
  return frames
end

--- What a reader makes of frames: the messages' bytes and the problems, in order.
local function read(limit, frames)
  local reader, outcomes = wire.reader(limit), {}
  for _, frame in ipairs(frames) do
    local bytes, problem = reader:feed(frame)
    outcomes[#outcomes + 1] = bytes or problem
  end
  return outcomes
end

describe("a message between sites", function()
  local message = { kind = "update", round = 2 ^ 53 - 1, loss = 0.1, text = "n1",
    weights = dl.arange(30000):float(), tensors = { codes = dl.tensor({ -3, 4 }, { dtype = "int8" }) },
    extras = { rate = -1 / 0 } }
  local bytes = wire.encode(message)

  it("is a safetensors file, and reads back to the bit", function()
    local path = files.temporary_folder() .. "/message.safetensors"
    dl.io.save(path, tensor_files.decode(bytes, "it"), { metadata = select(2, tensor_files.decode(bytes, "it")) })
    assert.is_true(files.read(path) == bytes)
    local back = assert(wire.decode(bytes))
    assert.same({ "update", 2 ^ 53 - 1, 0.1, "n1", -1 / 0 }, { back.kind, back.round, back.loss, back.text,
      back.extras.rate })
    assert.equal(dl.io.hash(message.weights:cpu()), dl.io.hash(back.weights))
    assert.same({ -3, 4 }, back.tensors.codes:tolist())
  end)

  it("cannot hold code", function()
    assert.error_matches(function() wire.encode({ extras = { run = print } }) end, "extras/run is a function")
  end)

  it("goes in small pieces, and is refused by its announcement alone if it is too large", function()
    local frames = frames_of(bytes)
    assert.equal(5, #frames)
    assert.is_true(read(#bytes, frames)[1] == bytes)
    assert.matches("past the limit", read(#bytes - 1, { frames[1] })[1])
    for _, frame in ipairs(frames_of("next")) do table.insert(frames, frame) end
    assert.equal("next", read(#bytes - 1, frames)[2])
  end)

  it("is refused for its version or its framing", function()
    assert.matches("version 2 of the protocol", read(9, { "dlrun sites 2 something" })[1])
    assert.matches("longer than it announced", read(9, { "dlrun sites 1 2", "+abc" })[1])
    assert.matches("past the limit", read(9, { "dlrun sites 1 " .. ("9"):rep(400) })[1])
    for _, frame in ipairs({ "dlrun sites 1 -1", "dlrun sites 1 0", "hello" }) do
      assert.matches("other than a message", read(9, { frame })[1])
    end
  end)

  it("is refused if it is damaged, in another format, or has a tensor for a number", function()
    local path = files.temporary_folder() .. "/other.npy"
    dl.io.save(path, dl.ones({ 2 }))
    for _, bad in ipairs({ "", "\1", files.read(path), "\2\0\0\0\0\0\0\0[]", bytes .. "x",
      tensor_files.encode({ round = dl.ones({}) }, {}), wire.encode({ text = ("x"):rep(wire.PLAIN_BYTES) }) }) do
      assert.matches("^its message", select(2, wire.decode(bad)))
    end
    local small = wire.encode({ kind = "update", round = 1, tensors = { delta = dl.ones({ 2 }) } })
    for position = 1, #small do
      assert.is_nil(wire.decode(small:sub(1, position - 1)))
      local decoded, problem = wire.decode(small:sub(1, position - 1) .. "\n" .. small:sub(position + 1))
      assert.is_truthy(decoded or problem:find("^its message[ -~]*$"))
    end
  end)
end)

describe("an address", function()
  it("is a host with or without a port", function()
    assert.same({ "127.0.0.1", 80 }, { address.parse("localhost:80") })
    assert.same({ "[::1]", 0 }, { address.parse("[::1]:0") })
    assert.same({ "eth0" }, { address.parse("eth0") })
    for _, text in ipairs({ "", ":80", "a:", "a:65536", "tcp://a:1", "a;b:1" }) do
      assert.is_nil(address.parse(text))
    end
  end)
end)
