-- The cost of small eager ops, freeing included. As a script it prints a table of them; as a module it is a function.
local dl = require("dl")

local CALLS, CALLS_IN_A_SCOPE, ROUNDS = 20000, 100, 5

-- x and y have 16 elements, m and w are 4×4, and b has 4.
local OPS = { "x + y", "x * 2", "x:relu()", "dl.tanh(x)", "m + b", "x:view(4, 4)", "x:narrow(0, 1, 4)", "x:sum()",
  "m:mean({ dim = 1 })", "m:softmax(1)", "dl.mse_loss(x, y)", "dl.linear(m, w, b)", "dl.cat({ x, y })" }

--- The least seconds a call that `run` takes for CALLS of them.
---@param run function
---@return number
local function best(run)
  local least = math.huge
  for _ = 1, ROUNDS do
    local start = dl.time()
    run()
    least = math.min(least, (dl.time() - start) / CALLS)
  end
  return least
end

---@param code? string by default the first of OPS
---@param requires_grad? boolean
---@return number inside seconds in a scope
---@return number outside
local function measure(code, requires_grad)
  local source = ("local dl, x, y, m, w, b = ... return function(calls) for _ = 1, calls do local _ = %s end end")
  local operands = {}
  for index, shape in ipairs({ { 16 }, { 16 }, { 4, 4 }, { 4, 4 }, { 4 } }) do
    operands[index] = dl.randn(shape, { requires_grad = requires_grad })
  end
  ---@return fun(calls: integer)
  local function new_loop() return assert(loadstring(source:format(code or OPS[1])))(dl, unpack(operands)) end
  local scoped, free = new_loop(), new_loop()
  local inside = best(function()
    for _ = 1, CALLS / CALLS_IN_A_SCOPE do dl.scope(scoped, CALLS_IN_A_SCOPE) end
  end)
  return inside, best(function() free(CALLS) end)
end

if not arg[0]:find("eager_op%.lua$") then return measure end

print("| Op, µs | In a scope | Outside | In a scope, tracked | Outside, tracked |\n| --- | ---: | ---: | ---: | ---: |")
for _, code in ipairs(OPS) do
  local inside, outside = measure(code, false)
  local tracked_inside, tracked_outside = measure(code, true)
  print(("| `%s` | %.2f | %.2f | %.2f | %.2f |"):format(code, 1e6 * inside, 1e6 * outside, 1e6 * tracked_inside,
    1e6 * tracked_outside))
end
