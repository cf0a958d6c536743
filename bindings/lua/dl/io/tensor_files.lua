--- Loads, lists and saves HDF5, .npy, .npz and safetensors files, and loads CSV and PyTorch's checkpoints.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local handles = require("dl.io.handles")
local native = require("dl.native")
local pytorch = require("dl.io.pytorch")
local unreadable = require("dl.io.unreadable")

-- From io/messages.h.
ffi.cdef([[
  dlr_tensor *dlr_encode_tensors(dlr_context *ctx, const char *const *names, dlr_tensor *const *tensors,
                                 int64_t count, const dlr_metadata *metadata, int64_t metadata_count);
  dlr_file *dlr_file_open_bytes(dlr_context *ctx, const char *name, const void *bytes, size_t size);
]])

local C = native.io()
local tensor_files = {}

---@class dl.io.Entry
---@field name string "" in a .npy file
---@field shape? integer[]
---@field dtype? string
---@field problem? string why the entry is no tensor; then it has no shape or dtype

--- Runs `action` on the open file, and closes that whatever happens.
---@generic T
---@param op string
---@param path string
---@param action fun(file: ffi.cdata*): T
---@param open function? in place of dlr_file_open
---@return T
local function with_file(op, path, action, open)
  local file = handles.open(open or C.dlr_file_open, C.dlr_file_close, check.text(op, "the path", path))
  local ok, result = pcall(action, file)
  handles.free(file, C.dlr_file_close)
  if not ok then error(result, 0) end
  return result
end

---@class dl.io.LoadOptions
---@field device? string where the tensors go; the default device if absent
---@field map_location? string PyTorch's name for the same
---@field delimiter? string this and the rest are for CSV
---@field decimal? "."|","
---@field date_order? "dmy"|"mdy"|"ymd"
---@field header? integer|boolean the row of the names, from 1; false if there is none
---@field quiet? boolean prints no warnings

local LOAD_OPTIONS = { device = "string", map_location = "string", delimiter = "string", decimal = "string",
  date_order = "string", header = "any", quiet = "boolean" }

--- A function that opens a file through `open` with the CSV options among `options`.
---@param op string
---@param open function
---@param options dl.io.LoadOptions
---@return function
local function csv_opener(op, open, options)
  local header = options.header == true and 1 or options.header
  if header then check.whole(op, "header", header, 1) end
  return function(ctx, path)
    local settings = ffi.new("dlr_csv_options") ---@type any
    settings.size, settings.header = ffi.sizeof(settings), header == false and -1 or header or 0
    for _, name in ipairs({ "delimiter", "decimal", "date_order" }) do
      if options[name] then settings[name] = check.text(op, name, options[name]) end
    end
    return open(ctx, path, settings)
  end
end

---@param file ffi.cdata*
---@return table<string, string>
local function metadata_of(file)
  local array, count = ffi.new("const dlr_metadata *[1]"), ffi.new("int64_t[1]")
  native.run(C.dlr_file_metadata, file, array, count)
  local metadata = {}
  for index = 0, tonumber(count[0]) - 1 do
    metadata[ffi.string(array[0][index].key)] = ffi.string(array[0][index].value)
  end
  return metadata
end

--- What the reader of a CSV file left out or assumed. Rank 0 says it aloud.
---@param path string
---@param file ffi.cdata*
---@param quiet boolean?
---@return string[]
local function warn(path, file, quiet)
  local metadata, warnings = metadata_of(file), {}
  while metadata["warning " .. #warnings + 1] do
    warnings[#warnings + 1] = ("%s: %s"):format(path, metadata["warning " .. #warnings + 1])
    if not quiet and dl.world.rank == 0 then io.stderr:write("WARNING: ", warnings[#warnings], "\n") end
  end
  return warnings
end

---@param file ffi.cdata*
---@return string
local function format_of(file)
  return ffi.string(C.dlr_file_format(file))
end

---@param file ffi.cdata*
---@return dl.io.Entry[]
local function entries_of(file)
  local array, count = ffi.new("const dlr_file_entry *[1]"), ffi.new("int64_t[1]")
  native.run(C.dlr_file_entries, file, array, count)
  local entries = {}
  for index = 1, tonumber(count[0]) do
    local stored = array[0][index - 1]
    local entry = { name = ffi.string(stored.name) }
    if stored.problem ~= nil then
      entry.problem = ffi.string(stored.problem)
    else
      entry.dtype, entry.shape = ffi.string(native.C.dlr_dtype_name(stored.dtype)), {}
      for dim = 1, stored.ndim do entry.shape[dim] = tonumber(stored.shape[dim - 1]) end
    end
    entries[index] = entry
  end
  return entries
end

---@param file ffi.cdata*
---@param key string
---@return dl.Tensor
local function read_one(file, key)
  local ok, result = pcall(native.call, C.dlr_file_read, file, key)
  if ok then return result end
  if type(result) == "string" and result:find(" has no entry '", 1, true) then
    local names = {}
    for index, entry in ipairs(entries_of(file)) do names[index] = entry.name end
    result = result .. errors.suggest(key, names)
  end
  error(result, 0)
end

---@param path string
---@param file ffi.cdata*
---@return table<string, dl.Tensor>
local function read_all(path, file)
  local tensors, problems = {}, {}
  local read = format_of(file) == "pytorch" and pytorch.entry_reader(file)
    or function(name) return native.call(C.dlr_file_read, file, name) end
  for _, entry in ipairs(entries_of(file)) do
    if entry.problem then
      problems[entry.name] = entry.problem
    else
      tensors[entry.name] = read(entry.name)
    end
  end
  return unreadable(tensors, problems, path)
end

--- With `key`, that entry. Without, the tensor of a .npy file, or a table of all tensors by name; asking that table for
--- an entry that is no tensor raises the reason. A PyTorch checkpoint keeps its nesting, numbers and strings.
---@param path string
---@param key? string|dl.io.LoadOptions
---@param options? dl.io.LoadOptions
---@return any
function tensor_files.load(path, key, options)
  if type(key) == "table" and #key == 0 and options == nil then key, options = nil, key end
  if key ~= nil then check.text("load", "the key", key) end
  options = check.fields("load", "the options", options, LOAD_OPTIONS)
  local device = options.device or options.map_location
  local for_csv = options.delimiter or options.decimal or options.date_order or options.header ~= nil
  return native.on(device and native.device(device, "load"), with_file, "load", path, function(file)
    if format_of(file) == "csv" then warn(path, file, options.quiet) end
    if format_of(file) == "pytorch" then
      local part = pytorch.find(file, key --[[@as string?]])
      if part then return pytorch.convert(path, file, part) end
    end
    if key then return read_one(file, key --[[@as string]]) end
    if format_of(file) == "npy" then return read_one(file, "") end
    return read_all(path, file)
  end, for_csv and csv_opener("load", C.dlr_file_open_csv, options) or nil)
end

--- All tensors of a file on the host, by the names that `list` gives.
---@param path string
---@return table<string, dl.Tensor>
function tensor_files.load_flat(path)
  return native.on("cpu", with_file, "load", path, function(file) return read_all(path, file) end)
end

--- The bars of a price CSV, oldest first, as float64 tensors. Rows without a time or a close are dropped aloud.
---@param path string
---@param options? dl.io.LoadOptions
---@return table<"time"|"open"|"high"|"low"|"close"|"volume", dl.Tensor> bars `time` is in Unix seconds
---@return string[] warnings
function tensor_files.load_prices(path, options)
  options = check.fields("load_prices", "the options", options, LOAD_OPTIONS)
  local device, warnings = options.device or options.map_location, {}
  local bars = native.on(device and native.device(device, "load_prices"), with_file, "load_prices", path, function(file)
    warnings = warn(path, file, options.quiet)
    return read_all(path, file)
  end, csv_opener("load_prices", C.dlr_file_open_prices, options))
  return bars, warnings
end

--- What a file holds, sorted by name. No values are read.
---@param path string
---@return dl.io.Entry[]
function tensor_files.list(path)
  return with_file("list", path, entries_of)
end

--- What kind of file this is, by its content and not its name.
---@param path string
---@return "csv"|"hdf5"|"npy"|"npz"|"pytorch"|"safetensors"
function tensor_files.format(path)
  return with_file("format", path, format_of)
end

--- A safetensors file's metadata, the string attributes of an HDF5 file's root group, how a CSV file was read, or the
--- numbers and strings of a PyTorch checkpoint.
---@param path string
---@return table<string, string>
function tensor_files.metadata(path)
  return with_file("metadata", path, metadata_of)
end

---@param map table
---@param what string
---@return string[]
local function sorted_keys(map, what)
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = check.text("save", what, key) end
  table.sort(keys)
  return keys
end

--- The strings that the array points to stay alive in `metadata`.
---@param metadata table<string, string>
---@return ffi.cdata* array, integer count
local function metadata_array(metadata)
  local keys = sorted_keys(metadata, "a metadata key")
  local array = ffi.new("dlr_metadata[?]", #keys)
  for index, key in ipairs(keys) do
    array[index - 1].key = key
    array[index - 1].value = check.text("save", ("the metadata under '%s'"):format(key), metadata[key])
  end
  return array, #keys
end

--- The strings that the array points to stay alive in `map`.
---@param map table<string, dl.Tensor>
---@return dl.Tensor[] tensors, ffi.cdata* names
local function named_tensors(map)
  local keys = sorted_keys(map, "a tensor's name")
  local tensors, names = {}, ffi.new("const char *[?]", #keys + 1)
  for index, key in ipairs(keys) do
    local expected = "a tensor (dl.train.checkpoint.save stores numbers and nested tables too)"
    tensors[index] = check.that(dl.is_tensor(map[key]), "save", ("'%s'"):format(key), expected, map[key])
    names[index - 1] = key
  end
  return tensors, names
end

--- Saves in the format that the extension names: .npy, .npz, .safetensors, .h5, .hdf5 or .hdf.
---@param path string
---@param value dl.Tensor|table<string, dl.Tensor>
---@param options? { metadata?: table<string, string> }
function tensor_files.save(path, value, options)
  check.text("save", "the path", path)
  options = check.fields("save", "the options", options, { metadata = "table" })
  local tensors, names = { value }, nil
  -- A module's fields are hidden from pairs, so it would pass for an empty table and replace a good file.
  if type(value) == "table" and type(value.state_dict) == "function" then
    errors.raise("save: expected tensors, got an object; pass model:state_dict(), or use dl.train.checkpoint.save")
  end
  if not dl.is_tensor(value) then
    check.that(type(value) == "table", "save", "the value", "a tensor or a table of tensors by name", value)
    tensors, names = named_tensors(value)
  end
  local pointers, count = native.pointers(tensors)
  native.run(C.dlr_save_tensors, path, names, pointers, count, metadata_array(options.metadata or {}))
end

--- The bytes of a safetensors file.
---@param map table<string, dl.Tensor>
---@param metadata table<string, string>
---@return string
function tensor_files.encode(map, metadata)
  local tensors, names = named_tensors(map)
  local pointers, count = native.pointers(tensors)
  local bytes = native.call(C.dlr_encode_tensors, names, pointers, count, metadata_array(metadata))
  local buffer = ffi.new("char[?]", bytes:numel())
  native.run(native.C.dlr_read, native.pointer(bytes), C.DLR_UINT8, buffer, bytes:numel())
  return ffi.string(buffer, bytes:numel())
end

--- Reads bytes that must be safetensors, onto the host.
---@param bytes string
---@param name string what errors call them
---@return table<string, dl.Tensor> tensors
---@return table<string, string> metadata
function tensor_files.decode(bytes, name)
  local contents = native.on(native.device("cpu", "load"), with_file, "load", name, function(file)
    return { read_all(name, file), metadata_of(file) }
  end, function(ctx) return C.dlr_file_open_bytes(ctx, name, bytes, #bytes) end)
  return contents[1], contents[2]
end

-- C holds bare pointers into the arguments. The interpreter keeps those alive; a compiled trace might not.
jit.off(tensor_files.save)
jit.off(tensor_files.encode)
jit.off(tensor_files.decode)

return tensor_files
