-- Random draws that belong to a sample, so that threads, batch sizes and ranks do not change them.
local ffi = require("ffi")
local native = require("dl.native")

local C, ctx = native.C, native.ctx
local seeding = {}

--- How many random tensors a Lua function may make for one sample before it reaches those of the next.
local DRAWS_EACH = 2 ^ 24

---@alias dl.datasets.Key ffi.cdata* a uint64_t

--- The generator's seed, and its count of draws.
---@return dl.datasets.Key, ffi.cdata*
function seeding.state()
  local state = ffi.new("uint64_t[2]")
  C.dlr_get_random_state(ctx, state, state + 1)
  return state[0], state[1]
end

--- A key for one use of `key`, such as an epoch or a stage.
---@param key dl.datasets.Key|integer
---@param use ffi.cdata*|integer
---@return dl.datasets.Key
function seeding.derive(key, use)
  return native.io().dlr_hash_bytes(native.io().dlr_hash_start(), ffi.new("uint64_t[2]", key, use), 16)
end

--- A key from the global generator, which this advances.
---@return dl.datasets.Key
function seeding.draw()
  local seed, draws = seeding.state()
  C.dlr_set_random_state(ctx, seed, draws + 1)
  return seeding.derive(seed, draws)
end

--- Calls `action` with the further arguments while the generator is the sample's own and the default device the CPU.
---@param key dl.datasets.Key
---@param sample integer
---@param action function
---@param ... any
---@return any ...
function seeding.call(key, sample, action, ...)
  return native.seeded(key, ffi.cast("uint64_t", sample) * DRAWS_EACH, native.on, "cpu", action, ...)
end

return seeding
