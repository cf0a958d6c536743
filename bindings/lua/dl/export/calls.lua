--- The engine's functions as a model file knows them: their names, and their arguments as lists of numbers.
--- engine/model/ops.c has the table of ops, and the meaning of its letters.
local ffi = require("ffi")
local native = require("dl.native")

local C = native.C

local calls = {}

---@class dl.export.Op
---@field name string
---@field letters string
---@field stored string the letters of the arguments that a file stores
---@field writes boolean to its first argument

---@param library any
---@param name string
---@return number? address
local function find(library, name)
  local found, action = pcall(function() return library[name] end)
  return found and native.address(action) or nil
end

---@type table<string, dl.export.Op>
calls.ops = {}

local by_address, by_function = {}, {}
local signature, count = C.dlr_model_signature_at(0), 0
while signature ~= nil do
  local name, letters = ffi.string(signature.name), ffi.string(signature.parameters)
  local op = { name = name, letters = letters, stored = letters:gsub("[no]", ""), writes = name:sub(-1) == "_" }
  local address = find(C, "dlr_" .. name)
  calls.ops[name], count = op, count + 1
  if address then by_address[address] = op end
  by_function[signature["function"] .. (op.writes and "_" or "")] = op
  signature = C.dlr_model_signature_at(count)
end

local POINTWISE = { [native.address(C.dlr_pointwise)] = "", [native.address(C.dlr_pointwise_)] = "_" }
local ASSIGN = native.address(C.dlr_assign)

--- The op that a call of `action` with these arguments, those after the context, amounts to; and the op's arguments.
---@param action any
---@param ... any
---@return dl.export.Op?
---@return any[]
function calls.identify(action, ...)
  local address = type(action) == "cdata" and native.address(action)
  if POINTWISE[address] then return by_function[(...) .. POINTWISE[address]], { select(2, ...) } end
  if address == ASSIGN then return calls.ops.copy_, { select(2, ...) } end
  return by_address[address], { ... }
end

local names

--- The name of any function of the C libraries, without its prefix.
---@param action any
---@return string?
function calls.name_of(action)
  if type(action) ~= "cdata" then return nil end
  names = names or {}
  for _, open in ipairs({ function() return C end, native.parallel, native.io }) do
    if names[native.address(action)] then break end
    local opened, library = pcall(open)
    for name in opened and require("dl_declarations"):gmatch("dlr_([%w_]+)%(") or function() end do
      names[find(library, "dlr_" .. name) or 0] = name
    end
  end
  return names[native.address(action)]
end

---@param value any
---@return number
local function as_number(value)
  if type(value) == "boolean" then return value and 1 or 0 end
  return tonumber(value) --[[@as number]]
end

local LISTED = {
  s = function(text) return { text:byte(1, -1) } end,
  a = function(o) return { o.scale ~= nil, o.scale ~= nil and o.scale[0], o.is_causal, o.enable_gqa } end,
  c = function(o)
    return { o.stride[0], o.stride[1], o.padding[0], o.padding[1], o.dilation[0], o.dilation[1], o.output_padding[0],
      o.output_padding[1], o.groups, o.same }
  end,
  r = function(o) return { o.bidirectional, o.batch_first } end,
}

--- Each stored argument as a list, or false for an absent one. A tensor is what `tensor` makes of it, or false.
---@param op dl.export.Op
---@param given any[]
---@param tensor fun(pointer: any): any
---@return (any[]|false)[]
function calls.decode(op, given, tensor)
  local lists = {}
  for place, letter in op.letters:gmatch("()([^no])") do
    local value = given[place]
    local entries, length = { value }, 1
    if LISTED[letter] then
      entries = LISTED[letter](value)
      length = #entries
    elseif letter:find("[IDT%d]") then
      local counted_at = op.letters:find("n", place --[[@as integer]])
      entries, length = {}, tonumber(letter) or tonumber(given[counted_at]) --[[@as integer]]
      for index = 1, value ~= nil and length or 0 do entries[index] = value[index - 1] end
    end
    for index = 1, value ~= nil and length or 0 do
      if letter:find("[tT4]") then
        entries[index] = entries[index] ~= nil and tensor(entries[index])
      else
        entries[index] = as_number(entries[index])
      end
    end
    lists[#lists + 1] = value ~= nil and entries or letter == "t" and { false }
  end
  return lists
end

return calls
