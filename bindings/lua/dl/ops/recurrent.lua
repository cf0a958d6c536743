--- LSTM and GRU as functions, with the signatures of torch.lstm and its kin. dl.nn has the layers.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, call_pair, Options = native.C, native.call_pair, ffi.typeof("dlr_recurrent_options")

--- The C tensors of a first state, which is false for zeros.
---@param name string
---@param hx any
---@return any h
---@return any c
local function states(name, hx)
  if hx == false then return nil, nil end
  if name:sub(1, 3) == "gru" then return native.pointer(hx, name .. ": hx"), nil end
  if type(hx) ~= "table" or #hx ~= 2 then
    errors.raise("%s: expected the state as a list { h, c }, got %s", name, native.describe(hx))
  end
  return native.pointer(hx[1], name .. ": h"), native.pointer(hx[2], name .. ": c")
end

--- A C array with four weights for each of `count` layers and directions. A bias may be false, for none.
---@param name string
---@param params any
---@param count integer
---@param each integer 2 if the list leaves the biases out, and else 4
---@return ffi.cdata*
local function weights(name, params, count, each)
  if type(params) ~= "table" or #params ~= count * each then
    errors.raise("%s: expected params to be a list of %d weights, got %s", name, count * each,
      type(params) == "table" and #params or native.describe(params))
  end
  local array = ffi.new("dlr_tensor *[?]", 4 * count)
  for index = 0, #params - 1 do
    local weight = params[index + 1]
    if weight ~= false or index % each < 2 then
      array[math.floor(index / each) * 4 + index % each] = C.dlr_hold(native.ctx, native.pointer(weight, name))
    end
  end
  return array
end

--- dl.lstm: Runs LSTM layers over [steps, n, inputs], and gives the output, the last h and the last c. `hx` is { h, c
--- }, and `params` lists weight_ih, weight_hh, bias_ih and bias_hh for each layer and direction. `lengths` stands in
--- for PyTorch's packed sequences.
--- dl.gru: As dl.lstm, for GRU layers, whose state is h alone.
--- dl.lstm_cell: One step of an LSTM on [n, inputs], from `hx` = { h, c } or zeros. It gives the next h and c.
--- dl.gru_cell: One step of a GRU on [n, inputs], from `hx` or zeros. It gives the next h.
for _, name in ipairs({ "lstm", "gru" }) do
  local checked = op(name .. "(lengths: ints)", function(list) return list end)
  dl[name] = op(
    name .. "(input: tensor, hx: any = false, params: any, has_biases: bool = true, num_layers: int = 1, "
      .. "dropout: number = 0, train: bool = true, bidirectional: bool = false, batch_first: bool = false, "
      .. "lengths: any?)",
    function(x, hx, params, has_biases, layers, dropout, train, bidirectional, batch_first, lengths)
      if type(lengths) == "table" then
        lengths = dl.tensor(checked(lengths), { dtype = "int64", device = ffi.string(C.dlr_device_of(x)) })
      end
      local count = layers * (bidirectional and 2 or 1)
      local array = weights(name, params, count, has_biases and 4 or 2)
      local options = Options(ffi.sizeof(Options), train and dropout or 0, bidirectional, batch_first)
      local h, c = states(name, hx)
      local ends
      if type(lengths) ~= "nil" then ends = C.dlr_hold(native.ctx, native.pointer(lengths, name .. ": lengths")) end
      if name == "gru" then return call_pair(C.dlr_gru, x, ends, h, array, 4 * count, options, native.FURTHER) end
      return call_pair(C.dlr_lstm, x, ends, h, c, array, 4 * count, options, native.FURTHER)
    end
  )

  local cell = name .. "_cell"
  dl[cell] = op(
    cell .. "(input: tensor, hx: any = false, w_ih: any, w_hh: any, b_ih: any = false, b_hh: any = false)",
    function(x, hx, ...)
      local array, h, c = weights(cell, { ... }, 1, 4), states(cell, hx)
      if name == "gru" then return native.call(C.dlr_gru_cell, x, h, array) end
      return call_pair(C.dlr_lstm_cell, x, h, c, array, native.FURTHER)
    end
  )
end
