--- Gives a function PyTorch's calling convention, from a line such as
---   "conv2d(input: tensor, weight: tensor, bias: tensor?, stride: pair = 1)".
--- Arguments come by position, or by name in a trailing table. dl.arguments has the types; `sizes` is a list that may
--- also be spread out, as in x:reshape(2, 3). The body receives them checked and converted, in order.
local arguments = require("dl.arguments")
local errors = require("dl.errors")
local native = require("dl.native")

---@param text string?
---@return any
local function literal(text)
  if not text then return nil end
  if text == "true" or text == "false" then return text == "true" end
  return tonumber(text) or assert(text:match('^"(.*)"$'), "a default must be a number, a boolean or a string")
end

---@param signature string
---@return dl.Parameter[]
---@return string name
local function parse(signature)
  local op, list = signature:match("^([%w_.]+)%((.*)%)$")
  local parameters = {}
  for text in list:gmatch("[^,]+") do
    local name, kind, mark = text:match("^%s*([%w_]+): (%a+)(%??)")
    local default = literal(text:match(" = (.*)$"))
    assert(arguments[kind], "unknown type in a signature")
    local optional = mark == "?" or default ~= nil
    local label = op .. ": " .. name
    parameters[#parameters + 1] =
      { op = op, name = name, label = label, type = kind, optional = optional, default = default }
  end
  return parameters, op
end

--- Whether a last argument names the others, rather than being the value of `parameter`.
---@param value any
---@param parameter dl.Parameter?
---@return boolean
local function is_keywords(value, parameter)
  if type(value) ~= "table" or getmetatable(value) or type(value[1]) ~= "nil" then return false end
  if not parameter or parameter.optional then return true end
  if parameter.type == "any" then return type(value[parameter.name]) ~= "nil" end
  return next(value) ~= nil
end

-- PyTorch takes these too.
local NUMPY_NAMES = { axis = "dim", keepdims = "keepdim" }

--- The arguments in order, for a call that has a table or too many among them.
---@param op string
---@param parameters dl.Parameter[]
---@param ... any
---@return any ...
local function resolve(op, parameters, ...)
  local values, count, keywords = { ... }, select("#", ...), nil
  while count > 0 and type(values[count]) == "nil" do
    count = count - 1
  end
  if is_keywords(values[count], parameters[count]) then
    keywords, values[count], count = values[count], nil, count - 1
  end
  if count > #parameters then errors.raise("%s: expected at most %d arguments, got %d", op, #parameters, count) end
  if keywords then
    local names, unknown = {}, {}
    for index, parameter in ipairs(parameters) do
      names[parameter.name] = index
    end
    for name, value in pairs(keywords) do
      local index = names[name] or names[NUMPY_NAMES[name]]
      if not index then
        unknown[#unknown + 1] = tostring(name)
      elseif type(values[index]) ~= "nil" then
        errors.raise("%s: %s is given twice", op, parameters[index].name)
      else
        values[index] = value
      end
    end
    table.sort(unknown)
    if unknown[1] then
      local known = errors.names_in(names)
      local hint = errors.suggest(unknown[1], known)
      errors.raise(
        "%s: unknown option '%s'%s",
        op,
        unknown[1],
        hint ~= "" and hint or "; it takes " .. table.concat(known, ", ")
      )
    end
  end
  return unpack(values, 1, #parameters)
end

--- Gathers the numbers from position `first` on into one list.
---@param first integer
---@param ... any
---@return any ...
local function gather_sizes(first, ...)
  local values, count, sizes = { ... }, select("#", ...), {}
  while type(values[first + #sizes]) == "number" do
    sizes[#sizes + 1] = values[first + #sizes]
  end
  local used = #sizes - 1
  values[first] = sizes
  for index = first + 1, count - used do
    values[index] = values[index + used]
  end
  return unpack(values, 1, count - used)
end

-- LuaJIT compiles `{ ... }` with nils in it into a guard that can fail every time, and then chains hundreds of side
-- traces: dl.ones(4) took 50 times as long.
jit.off(resolve)
jit.off(gather_sizes)

---@param value number|boolean
---@return dl.Tensor
local function number_tensor(value)
  return native.call(type(value) == "number" and native.C.dlr_number or native.C.dlr_boolean, value)
end

-- Each signature gets a function of its own, with no loop and no table on the usual path, so that LuaJIT compiles it.
-- The original arguments stay referenced, by after(), until the body has finished with their C pointers.
local TEMPLATE = [[
local op, parameters, body, arguments, resolve, gather_sizes, number_tensor = ...
local type = type
local function after(NAMES, ...) return ... end
local function wrapper(NAMES, ...)
  SIZES
  if select("#", ...) > 0 or HAS_TABLE then NAMES = resolve(op, parameters, NAMES, ...) end
  CONVERSIONS
  return after(NAMES, body(VALUES))
end
return wrapper
]]

-- Named after this file, so that error reports know the wrappers as ours.
local CHUNK_NAME = debug.getinfo(1, "S").source .. " (wrapper)"

--- The statements that make c`index` from a`index`.
---@param parameter dl.Parameter
---@param index integer
---@return string
local function conversion(parameter, index)
  local head, code = "", "local c# = arguments.TYPE(a#, parameters[#])"
  if parameter.default ~= nil then
    head = "if type(a#) == 'nil' then a# = parameters[#].default end "
  elseif parameter.optional then
    code = "local c# if type(a#) ~= 'nil' then c# = arguments.TYPE(a#, parameters[#]) end"
  end
  if parameter.type == "value" then
    head = head .. "if type(a#) == 'number' or type(a#) == 'boolean' then a# = number_tensor(a#) end "
  end
  return ((head .. code):gsub("#", tostring(index)):gsub("TYPE", parameter.type))
end

---@type table<string, function> by their source, which many signatures share
local compiled = {}

---@param signature string
---@param body function
---@return function
local function generate(signature, body)
  local parameters, op = parse(signature)
  local names, values, has_table, conversions, sizes_at = {}, {}, {}, {}, nil
  for index, parameter in ipairs(parameters) do
    names[index], values[index] = "a" .. index, "c" .. index
    local is_list = parameter.type == "ints" or parameter.type == "sizes" or parameter.type == "pair"
    has_table[index] = (is_list and "type(a#) == 'table' and type(a#[1]) ~= 'number'" or "type(a#) == 'table'"):gsub(
      "#",
      tostring(index)
    )
    conversions[index] = conversion(parameter, index)
    if parameter.type == "sizes" then sizes_at = index end
  end
  if #parameters == 0 then
    names[1], has_table[1] = "a1", "type(a1) ~= 'nil'"
  end
  local list = table.concat(names, ", ")
  local spread = "if type(a%d) == 'number' then return wrapper(gather_sizes(%d, %s, ...)) end"
  local source = TEMPLATE:gsub("%u[%u_]+", {
    NAMES = list,
    VALUES = table.concat(values, ", "),
    HAS_TABLE = table.concat(has_table, " or "),
    CONVERSIONS = table.concat(conversions, "\n"),
    SIZES = sizes_at and spread:format(sizes_at, sizes_at, list) or "",
  })
  compiled[source] = compiled[source] or assert(loadstring(source, CHUNK_NAME))
  return compiled[source](op, parameters, body, arguments, resolve, gather_sizes, number_tensor)
end

--- The wrapper is made on the first call, since making them all would double the time to load the package.
---@param signature string
---@param body function
---@return fun(...): any, any, any
return function(signature, body)
  local wrapper
  return function(...)
    wrapper = wrapper or generate(signature, body)
    return wrapper(...)
  end
end
