-- What the specs of dl.io share: fixtures, sample tensors, and files made byte by byte.
local dl = require("dl")
local files = require("spec.support.files")

local samples = {}

samples.containers = { ".npz", ".safetensors", ".h5" }
samples.extensions = { ".npy", ".npz", ".safetensors", ".h5" }
--- The types that NumPy has too.
samples.dtypes = {
  "bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
}
samples.metadata = { model = "okamura", note = "τ ± 1" }

function samples.fixture(name)
  return "spec/io/fixtures/" .. name
end

function samples.path(name)
  return files.temporary_folder() .. "/" .. name
end

function samples.file(content)
  return files.write(samples.path("sample"), content)
end

--- The same tensors as peer.py saves in fixtures/types.*.
function samples.of_every_type()
  local tensors = { scalar = dl.full({}, 2.5), empty = dl.zeros({ 0, 3 }) }
  for _, dtype in ipairs(samples.dtypes) do tensors[dtype] = dl.tensor({ { 0, 1, 2 }, { 3, 4, 5 } }):to(dtype) end
  return tensors
end

function samples.describe(x)
  return { dtype = x:dtype(), shape = x:shape(), values = x:tolist() }
end

function samples.describe_all(tensors)
  local described = {}
  for name, x in pairs(tensors) do described[name] = samples.describe(x) end
  return described
end

--- Loads a file that holds one tensor, whatever its format.
function samples.load_only(path)
  return dl.io.load(path, dl.io.list(path)[1].name)
end

function samples.little_endian(value, width)
  local bytes = {}
  for index = 1, width do bytes[index] = math.floor(value / 256 ^ (index - 1)) % 256 end
  return string.char(unpack(bytes))
end

function samples.npy(header, data, version)
  return "\147NUMPY" .. string.char(version or 1, 0) .. samples.little_endian(#header, version and 4 or 2) .. header
    .. data
end

function samples.safetensors(header, data)
  return samples.little_endian(#header, 8) .. header .. data
end

--- Replaces the plain text `old`, which must occur, everywhere.
function samples.replace(content, old, new)
  local result, count = content:gsub(old:gsub("[%z%p]", { ["\0"] = "%z" }):gsub("[%^$().[%]*+?-]", "%%%0"), function()
    return new
  end)
  assert(count > 0, "nothing to replace")
  return result
end

return samples
