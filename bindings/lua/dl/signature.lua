--- Gives a function PyTorch's calling convention, from a line such as
---   "conv2d(input: tensor, weight: tensor, bias: tensor?, stride: pair = 1)".
--- Arguments come by position, or by name in a trailing table. dl.arguments has the types; `sizes` is a list that may
--- also be spread out, as in x:reshape(2, 3). The body receives them checked and converted, in order, and gives up to
--- three results.
---
--- An op costs a few hundred nanoseconds if LuaJIT compiles it as one trace, and ten times that if not. So the usual
--- path through a wrapper and its body has no loop, and few tail calls, of which a trace may hold 15: hence the
--- parentheses in `return (f(x))`. Rare forms and errors take plain code.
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

--- The arguments in order, for a call of any form.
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
---@param first integer?
---@param ... any
---@return any ...
local function gather_sizes(first, ...)
  if not first or type((select(first, ...))) ~= "number" then return ... end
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
  return (native.call(type(value) == "number" and native.C.dlr_number or native.C.dlr_boolean, value))
end

--- Whether `keywords`, which has at least `count` keys, has no more. It may say no to a large table.
---@param keywords table
---@param count integer
---@return boolean
local function has_only(keywords, count)
  local key = next(keywords)
  if count > 0 then key = next(keywords, key) end
  if count > 1 then key = next(keywords, key) end
  if count > 2 then key = next(keywords, key) end
  if count > 3 then key = next(keywords, key) end
  return type(key) == "nil"
end

--- Takes a list, or up to four numbers, and one more argument.
---@return boolean fits whether the call has that form
---@return any list
---@return any last
local function few_sizes(a, b, c, d, e)
  local no_c, no_d, no_e = type(c) == "nil", type(d) == "nil", type(e) == "nil"
  if type(a) ~= "number" then return no_c and no_d and no_e, a, b end
  if type(b) ~= "number" then return no_c and no_d and no_e, { a }, b end
  if type(c) ~= "number" then return no_d and no_e, { a, b }, c end
  if type(d) ~= "number" then return no_e, { a, b, c }, d end
  return type(e) ~= "number", { a, b, c, d }, e
end

-- Each signature gets functions of its own, which take a fixed number of arguments: a1 and so on for its parameters,
-- and SPARE for a table of keywords after them all. The arguments stay referenced, by hold(), until the body has
-- finished with their C pointers.
local TEMPLATE = [[
local op, parameters, body, arguments, helpers = ...
local type, resolve, is_keywords, has_only = type, helpers.resolve, helpers.is_keywords, helpers.has_only
local number_tensor = helpers.number_tensor
local function hold(NAMES) end
local function by_name(NAMES, SPARE)
  local VALUES, keywords = NAMES
  FIND_KEYWORDS
  local count, value = 0, nil
  if keywords then
    TAKE_KEYWORDS
  end
  if keywords and not has_only(keywords, count) or type(SPARE) ~= "nil" and not rawequal(SPARE, keywords) then
    return resolve(op, parameters, NAMES, SPARE)
  end
  return VALUES
end
return function(NAMES, SPARE)
  if type(SPARE) ~= "nil" or HAS_TABLE then NAMES = by_name(NAMES, SPARE) end
  CONVERSIONS
  local first, second, third, fourth = body(VALUES)
  assert(type(fourth) == "nil", "a body gives at most three results")
  hold(NAMES)
  if type(third) ~= "nil" then return first, second, third end
  if type(second) ~= "nil" then return first, second end
  if type(first) ~= "nil" then return first end
end
]]

local HELPERS = { resolve = resolve, is_keywords = is_keywords, has_only = has_only, number_tensor = number_tensor }

-- A keyword that is given twice is not counted, so that resolve() finds it.
local FIND_KEYWORDS = "elseif type(a#) ~= 'nil' then if is_keywords(a#, parameters[#]) then keywords, c# = a#, nil end"
local TAKE_KEYWORD = "value = keywords['NAME'] "
  .. "if type(value) ~= 'nil' and type(c#) == 'nil' then c#, count = value, count + 1 end"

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

--- The function that takes the arguments by position, with any list of sizes as one, and then perhaps the keywords.
---@param op string
---@param parameters dl.Parameter[]
---@param body function
---@return function
local function generate(op, parameters, body)
  local names, values, has_table, conversions, finds, takes = {}, {}, {}, {}, {}, {}
  for index, parameter in ipairs(parameters) do
    local number = tostring(index)
    names[index], values[index] = "a" .. number, "c" .. number
    local is_list = parameter.type == "ints" or parameter.type == "sizes" or parameter.type == "pair"
    has_table[index] = (is_list and "type(a#) == 'table' and type(a#[1]) ~= 'number'" or "type(a#) == 'table'"):gsub(
      "#", number)
    conversions[index] = conversion(parameter, index)
    finds[#parameters + 1 - index] = FIND_KEYWORDS:gsub("#", number)
    takes[index] = TAKE_KEYWORD:gsub("#", number):gsub("NAME", parameter.name)
  end
  local source = TEMPLATE:gsub("%u[%u_]+", {
    NAMES = table.concat(names, ", "),
    VALUES = table.concat(values, ", "),
    HAS_TABLE = table.concat(has_table, " or "),
    CONVERSIONS = table.concat(conversions, "\n"),
    FIND_KEYWORDS = ("if type(SPARE) ~= 'nil' then keywords = is_keywords(SPARE) and SPARE\n%s end"):format(
      table.concat(finds, "\n")),
    TAKE_KEYWORDS = table.concat(takes, "\n"),
  })
  return assert(loadstring(source, CHUNK_NAME))(op, parameters, body, arguments, HELPERS)
end

--- The functions for a call with at most `most` arguments, and for any call.
---@param signature string
---@param body function
---@return function usual
---@return integer most
---@return function any
local function entries(signature, body)
  local parameters, op = parse(signature)
  local wrapper, sizes_at = #parameters > 0 and generate(op, parameters, body) or body, nil
  for index, parameter in ipairs(parameters) do
    if parameter.type == "sizes" then sizes_at = index end
  end
  local function any(...) return wrapper(resolve(op, parameters, gather_sizes(sizes_at, ...))) end
  if not sizes_at then return wrapper, #parameters > 0 and #parameters + 1 or 0, any end
  assert(sizes_at <= 2, "sizes must be the first or the second parameter")
  local function sizes_first(a, b, c, d, e)
    local fits, sizes, last = few_sizes(a, b, c, d, e)
    if fits then return wrapper(sizes, last) end
    return any(a, b, c, d, e)
  end
  local function sizes_second(x, a, b, c, d, e)
    local fits, sizes, last = few_sizes(a, b, c, d, e)
    if fits then return wrapper(x, sizes, last) end
    return any(x, a, b, c, d, e)
  end
  return sizes_at == 1 and sizes_first or sizes_second, 4 + sizes_at, any
end

--- The wrapper is made on the first call, since making them all would double the time to load the package.
---@param signature string
---@param body function
---@return fun(...): any, any, any
return function(signature, body)
  local usual, most, any
  return function(...)
    if not usual then usual, most, any = entries(signature, body) end
    return (select("#", ...) <= most and usual or any)(...)
  end
end
