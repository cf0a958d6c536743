--- dl.cuda: the GPUs. A `device` is an index or a name, and the current GPU if it is absent.
local catalogue = require("dl.catalogue")
local dl = require("dl.namespace")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, ctx = native.C, native.ctx

local cuda = {}

--- The GPUs that this process sees; 0 without a driver or the CUDA plug-in.
---@return integer
function cuda.device_count() return C.dlr_cuda_device_count(ctx) end

--- Whether this process sees a GPU.
---@return boolean
function cuda.is_available() return cuda.device_count() > 0 end

--- The GPU in use. In a job, each rank starts with its own.
---@return integer index of the GPU that "cuda" and "auto" stand for
function cuda.current_device() return C.dlr_cuda_device(ctx) end

--- Defines cuda.NAME(device); `body` gets the full name of the open GPU.
---@param name string
---@param body fun(device: string): any, any
local function define(name, body)
  cuda[name] = op(("cuda.%s(device: any?)"):format(name), function(device)
    return body(native.gpu(device, "cuda." .. name))
  end)
end

---@class dl.cuda.Properties
---@field name string
---@field uuid string as nvidia-smi shows it, after "GPU-"
---@field major integer
---@field minor integer
---@field multi_processor_count integer
---@field total_memory integer bytes
---@field driver_version string the newest CUDA that the driver serves, such as "13.0"
---@field runtime_version string the CUDA that the plug-in was built with

---@param device string
---@return any info a dlr_device_info
local function info_of(device)
  local info = ffi.new("dlr_device_info", ffi.sizeof("dlr_device_info"))
  native.run(C.dlr_get_device_info, device, info)
  return info
end

---@param number integer as CUDA counts versions
---@return string
local function version_text(number) return ("%d.%d"):format(number / 1000, number % 1000 / 10) end

---@param device string
---@return dl.cuda.Properties
local function properties(device)
  local info = info_of(device)
  return {
    name = ffi.string(info.name),
    uuid = ("xxxx-xx-xx-xx-xxxxxx"):gsub("x", "%%02x"):format(ffi.string(info.uuid, 16):byte(1, 16)),
    major = info.major,
    minor = info.minor,
    multi_processor_count = info.processors,
    total_memory = tonumber(info.total_bytes) --[[@as integer]],
    driver_version = version_text(info.driver_version),
    runtime_version = version_text(info.runtime_version),
  }
end

--- dl.cuda.get_device_properties: A table of what the GPU is, as dl.cuda.Properties.
--- dl.cuda.get_device_name: The GPU's model.
--- dl.cuda.get_device_capability: The major and the minor compute capability, as two results.
--- dl.cuda.mem_get_info: The free and the total bytes that the driver reports, as two results.
--- dl.cuda.memory_allocated: The bytes that live tensors and plans hold.
--- dl.cuda.max_memory_allocated: The most bytes that tensors and plans have held at once.
--- dl.cuda.reset_peak_memory_stats: Starts the peak of max_memory_allocated anew.
--- dl.cuda.memory_reserved: The bytes in use, and those that are cached for reuse.
--- dl.cuda.synchronize: Runs what a step has recorded, and waits for all devices, whichever is named.
define("get_device_properties", properties)
define("get_device_name", function(device) return properties(device).name end)
define("get_device_capability", function(device)
  local info = info_of(device)
  return info.major, info.minor
end)
define("mem_get_info", function(device)
  local info = info_of(device)
  return tonumber(info.free_bytes), tonumber(info.total_bytes)
end)
define("memory_allocated", function(device) return dl.stats(device).bytes_in_use end)
define("max_memory_allocated", function(device) return dl.stats(device).bytes_peak end)
define("reset_peak_memory_stats", function(device) return native.run(C.dlr_reset_peak, device) end)
define("memory_reserved", function(device)
  local stats = dl.stats(device)
  return stats.bytes_in_use + stats.bytes_cached
end)
define("synchronize", function() return dl.synchronize() end)

--- Chooses the GPU that "cuda" and "auto" stand for.
cuda.set_device = op("cuda.set_device(device: any)", function(device)
  native.run(C.dlr_set_cuda_device, tonumber(native.gpu(device, "cuda.set_device"):match("%d+")))
end)

--- Collects unused tensors, and hands the cached memory back to the system.
function cuda.empty_cache()
  native.collect()
  native.run(C.dlr_empty_cache)
end

-- One generator serves all devices.
cuda.manual_seed, cuda.manual_seed_all = dl.manual_seed, dl.manual_seed

return catalogue("dl.cuda", cuda)
