--- Writes a graph in version 1 of the model file's format, which docs/export.md describes and engine/model/ reads.
local bytes = require("dl.export.bytes")
local errors = require("dl.errors")
local ffi = require("ffi")
local linear = require("dl.export.linear")
local native = require("dl.native")

local file = { MAGIC = "\137DLRUN\r\n" }

local VERSION, HEADER_BYTES = 1, 48

---@type any
local word = ffi.new("union { int64_t integer; double real; }")

---@param graph dl.export.Graph
---@param metadata table<string, string>
---@return string
local function encode_graph(graph, metadata)
  local words = {}
  local function put(field, value)
    word[field] = value
    words[#words + 1] = ffi.string(word, 8)
  end
  local function put_text(text)
    put("integer", #text)
    words[#words + 1] = text .. ("\0"):rep(8 - #text % 8)
  end
  local function put_entries(values, names)
    put("integer", #values)
    for index, value in ipairs(values) do
      put_text(names and names[index] or value.name)
      put("integer", value.dtype)
      put("integer", #value.shape)
      for _, size in ipairs(value.shape) do put("integer", linear.varies(size) and -1 or size) end
    end
  end
  local starts = { input = 0, weight = #graph.inputs, result = #graph.inputs + #graph.weights }
  local function place(value) return value and starts[value.kind] + value.index - 1 or -1 end

  local keys = errors.names_in(metadata)
  put("integer", #keys)
  for _, key in ipairs(keys) do
    put_text(key)
    put_text(metadata[key])
  end
  put_entries(graph.inputs)
  put_entries(graph.weights)
  put("integer", #graph.nodes)
  for _, node in ipairs(graph.nodes) do
    put_text(node.op.name)
    put("integer", #node.results)
    for index, letter in node.op.stored:gmatch("()(.)") do
      local list = node.arguments[index]
      put("integer", list and #list or -1)
      for _, entry in ipairs(list or {}) do
        local base, slope = linear.parts(letter:find("[tT4]") and place(entry) or entry)
        put("real", base)
        put("real", slope)
      end
    end
  end
  put_entries(graph.outputs, graph.output_names)
  for _, output in ipairs(graph.outputs) do put("integer", place(output)) end
  return table.concat(words)
end

--- See bytes.join().
---@param graph dl.export.Graph
---@param metadata table<string, string>
---@return any data
---@return integer count
function file.encode(graph, metadata)
  local text = encode_graph(graph, metadata)
  local pieces = { file.MAGIC .. ("\0"):rep(HEADER_BYTES - #file.MAGIC), text } ---@type (string|dl.Tensor)[]
  for index, weight in ipairs(graph.weights) do pieces[index + 2] = weight.tensor end
  local data, count = bytes.join(pieces)
  local header, start = ffi.cast("uint64_t *", data), HEADER_BYTES + #text
  header[1], header[2], header[3] = VERSION, #text, count - start
  header[4], header[5] = native.C.dlr_crc32(0, text, #text), native.C.dlr_crc32(0, data + start, count - start)
  return data, count
end

return file
