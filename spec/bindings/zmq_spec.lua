local zmq = require("dl.zmq")

if zmq.problem() then return pending("needs ZeroMQ") end

describe("dl.zmq", function()
  local context
  before_each(function() context = zmq.context() end)
  after_each(function() context:close() end)

  it("derives the public key of zmq_curve(7)'s example", function()
    assert.equal("Yne@$w-vo<fVvi]a<NY6T1ed:M$fCG*[IaLV{hID", zmq.public_key("D:)Q[IlAW!ahhC2ac:9*A}h:p?([4%wOTJ%JR%cs"))
  end)

  it("carries messages of several frames, on a port that it picks", function()
    local router, dealer = context:socket("router", { router_mandatory = true }), context:socket("dealer",
      { routing_id = "one" })
    local endpoint = router:bind("tcp://127.0.0.1:0")
    assert.matches("in use", select(2, context:socket("router"):bind(endpoint)))
    assert.is_nil(router:receive())
    dealer:connect(endpoint)
    assert.is_true(dealer:send({ "", "a\0b" }))
    assert.is_true(zmq.poll({ dealer, router }, 60))
    assert.same({ { "one", "", "a\0b" }, "127.0.0.1" }, { router:receive("Peer-Address") })
    assert.is_false(router:send({ "two", "text" }))
  end)

  it("refuses what is unknown or closed", function()
    assert.error_matches(function() context:socket("plug") end, "no socket 'plug'")
    assert.error_matches(function() context:socket("pair", { colour = 1 }) end, "no option 'colour'")
    local socket = context:socket("pair")
    context:close()
    assert.error_matches(function() socket:send({ "x" }) end, "is closed")
    assert.error_matches(function() zmq.poll({ socket }, 0) end, "is closed")
  end)
end)
