-- Seeded random programs over 4x4 tensors, with views, broadcasts and in-place writes.
local dl = require("dl")

local programs = {}

local VIEWS = {
  function(x) return x end,
  function(x) return x:t() end,
  function(x) return x:view({ 4, 4 }) end,
  function(x, i) return x:select(0, i):expand({ 4, 4 }) end,
  function(x, i) return x:select(1, i):unfold(0, 3, 1):select(0, 1):narrow(0, 0, 1):expand({ 4, 4 }) end,
}

local OPS = {
  function(a, b) return a + b end,
  function(a, b) return (a * b):tanh() end,
  function(a, b) return (a:matmul(b) / 4):relu() end,
  function(a, b) return dl.linear(a, b):relu():matmul(b) / 16 end,
  function(a, b) return a - b:mean({ dim = 0, keepdim = true }) end,
  function(a, b, i) return dl.cat({ a:narrow(1, 0, i), b:narrow(1, i, 4 - i) }, 1) end,
  function(a) return a:reshape({ 2, 8 }):t():reshape({ 4, 4 }):sin() end,
}

local WRITES = {
  function(target, source) target:add_(source) end,
  function(target, source) target:mul_(source):sigmoid_() end,
  function(target, source, i) target:select(0, i):copy_(source:select(1, 3 - i)) end,
  function(target, source, i) target:slice(1, i % 2, 4, 2):sub_(source:narrow(1, 1, 2), { alpha = 0.5 }) end,
  function(target, _, i) target:t():narrow(0, i, 1):fill_(0.25) end,
}

-- Returns a function from a 4x4 tensor to a scalar.
function programs.random(seed)
  return function(x)
    local state = seed * 7919
    local function pick(count)
      state = state * 48271 % 2147483647
      return state % count + 1
    end
    local writable = { x * 1, dl.full_like(x, 0.5) }
    local readable = { x, writable[1], writable[2] }
    local function any() return readable[pick(#readable)] end
    for _ = 1, 8 do
      local action, i = pick(3), pick(4) - 1
      if action == 1 then
        writable[#writable + 1] = OPS[pick(#OPS)](any(), any(), i)
        readable[#readable + 1] = writable[#writable]
      elseif action == 2 then
        readable[#readable + 1] = VIEWS[pick(#VIEWS)](any(), i)
      else
        WRITES[pick(#WRITES)](writable[pick(#writable)], any(), i)
      end
    end
    local weights = dl.arange(16):reshape({ 4, 4 }):to(x):cos()
    return ((x / 8 + any() + any() + readable[#readable]) * weights):sum()
  end
end

return programs
