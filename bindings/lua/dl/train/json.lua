--- dl.train.json: JSON with sorted keys, and numbers that read back to the same bits.
local dkjson = require("dkjson")
local errors = require("dl.errors")

local json = {}

local UTF8_SEQUENCES = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^[\225-\236\238\239][\128-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

--- The shortest of 15, 16 and 17 digits that gives `value` back.
---@param value number
---@return string
function json.number(value)
  local text = ("%.15g"):format(value)
  if tonumber(text) == value then return text end
  text = ("%.16g"):format(value)
  return tonumber(text) == value and text or ("%.17g"):format(value)
end

--- File names need not be UTF-8, but JSON must be: a stray byte becomes U+FFFD.
---@param text string
---@return string
local function as_utf8(text)
  return (text:gsub("[\128-\255][\128-\191]*", function(bytes)
    for _, pattern in ipairs(UTF8_SEQUENCES) do
      if bytes:match(pattern) == bytes then return bytes end
    end
    return "\239\191\189"
  end))
end

---@param text string
---@return boolean
function json.is_utf8(text)
  return as_utf8(text) == text
end

--- Whether `value` is an object, such as a module, whose fields alone would not give it back. A list is its items.
---@param value any
---@return boolean
function json.is_object(value)
  local meta = type(value) == "table" and getmetatable(value)
  return type(meta) == "table" and meta.__index ~= nil and rawget(value, 1) == nil
end

local Text = { __tojson = function(box) return box[1] end }
local Map = {}

--- A list of numbers, such as a curve, as one piece of text, which saves a box for each. Nil for any other table.
---@param list table
---@return string?
local function number_list(list)
  local texts, count = {}, 0
  for key, item in pairs(list) do
    count = count + 1
    if key ~= count or type(item) ~= "number" then return nil end
    texts[count] = math.abs(item) < math.huge and json.number(item) or "null"
  end
  return count > 0 and "[" .. table.concat(texts, ",") .. "]" or nil
end

---@param value any
---@return any copy that dkjson writes as we want
local function prepare(value)
  if type(value) == "number" then
    return math.abs(value) < math.huge and setmetatable({ json.number(value) }, Text) or dkjson.null
  elseif type(value) == "string" then
    return as_utf8(value)
  elseif type(value) ~= "table" then
    return value
  elseif json.is_object(value) then
    errors.raise("JSON holds only plain tables, not one with a metatable, such as a module or an optimiser")
  end
  local copy, text = {}, number_list(value)
  if text then return setmetatable({ text }, Text) end
  for key, item in pairs(value) do copy[key] = prepare(item) end
  local kind = getmetatable(value) == Map and "object" or nil
  return setmetatable(copy, { __jsonorder = errors.names_in(value), __jsontype = kind })
end

--- Marks a table to be written as {} and not as [] if it is empty.
---@param value table
---@return table value
function json.map(value) return setmetatable(value, Map) end

--- Plain data as JSON text. NaN and the infinities, which JSON lacks, become null.
---@param value any
---@param options { indent: boolean? }?
---@return string
function json.encode(value, options)
  return dkjson.encode(prepare(value), { indent = options and options.indent }) --[[@as string]]
end

--- Reads an object or an array.
---@param text string
---@param source string names the text in an error
---@return table
function json.decode(text, source)
  local ok, value, position, problem = pcall(dkjson.decode, text, 1, nil, nil)
  if not ok or type(value) ~= "table" or text:find("%S", position) then
    errors.raise("%s is damaged: %s", source, problem or "it is not one JSON object")
  end
  return value
end

--- Reads an object that states its `format` and `format_version`, and refuses another format or a later version.
---@param text string
---@param source string names the text in an error
---@param format string
---@param version integer
---@return table
function json.decode_format(text, source, format, version)
  local value = json.decode(text, source)
  if value.format ~= format then errors.raise("%s is not a %s", source, format) end
  if value.format_version ~= version then
    errors.raise("%s is a %s of version %s, and this dlrun reads version %d", source, format,
      tostring(value.format_version), version)
  end
  return value
end

return json
