-- TOML 1.0's strings, numbers, booleans and dates. Each reader takes a scanner, and leaves it after the value.
local bit = require("bit")
local tree = require("dl.config.tree")

local scalars = {}

local ESCAPES = { b = "\b", t = "\t", n = "\n", f = "\f", r = "\r", ['"'] = '"', ["\\"] = "\\" }
local HEX_DIGITS = { u = ("%x"):rep(4), U = ("%x"):rep(8) }
local WORDS = { ["true"] = true, ["false"] = false, inf = math.huge, ["+inf"] = math.huge, ["-inf"] = -math.huge,
  nan = 0 / 0, ["+nan"] = 0 / 0, ["-nan"] = 0 / 0 }
local BASES = { ["0x"] = { "%x", 16 }, ["0o"] = { "0-7", 8 }, ["0b"] = { "01", 2 } }
local DAYS = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }

---@param code integer
---@return string
local function utf8_of(code)
  if code < 0x80 then return string.char(code) end
  local tail, room = "", 0x40
  while code >= room do
    tail, code, room = string.char(0x80 + code % 0x40) .. tail, bit.rshift(code, 6), room / 2
  end
  return string.char(0x100 - 2 * room + code) .. tail
end

---@param scanner dl.config.Scanner after the backslash
---@param is_long boolean
---@return string
local function escape(scanner, is_long)
  if is_long and scanner:take("[ \t]*\n[ \t\n]*") then return "" end
  local letter = scanner:take("[%w\"\\]") or ""
  if ESCAPES[letter] then return ESCAPES[letter] end
  local code = HEX_DIGITS[letter] and tonumber(scanner:take(HEX_DIGITS[letter]) or "", 16)
  if not code or code > 0x10ffff or code >= 0xd800 and code <= 0xdfff then
    return scanner:fail("\\%s starts no valid escape; write \\\\ for a backslash, or use single quotes", letter)
  end
  return utf8_of(code)
end

---@param scanner dl.config.Scanner
---@param may_be_long boolean
---@return string? text nil if no string starts here
function scalars.string(scanner, may_be_long)
  local quote, first_line = scanner:take("[\"']"), scanner.line
  if not quote then return nil end
  local is_long, parts = may_be_long and scanner:take(quote .. quote .. "\n?") ~= nil, {}
  local ordinary = ("[^%s%s%s]*"):format(quote, quote == '"' and "\\" or "", is_long and "" or "\n")
  while true do
    parts[#parts + 1] = scanner:take(ordinary)
    local quotes = scanner:take(is_long and quote .. (quote .. "?"):rep(4) or quote)
    if quotes and (not is_long or #quotes >= 3) then return table.concat(parts) .. quotes:sub(4) end
    if not quotes and not scanner:take("\\") then
      scanner.line = first_line
      scanner:fail("this string has no closing %s", quote:rep(is_long and 3 or 1))
    end
    parts[#parts + 1] = quotes or escape(scanner, is_long)
  end
end

--- Whether `text` is digits, with underscores only between them.
---@param text string
---@param class string
---@return boolean
local function is_digits(text, class)
  return text:find("^[" .. class .. "_]+$") ~= nil and not ("_" .. text .. "_"):find("__", 1, true)
end

---@param place dl.config.Place
---@param word string
---@return number?
local function number(place, word)
  local base = BASES[word:sub(1, 2)]
  if base then return is_digits(word:sub(3), base[1]) and tree.integer(place, "", word:sub(3), base[2]) or nil end
  local sign, whole, rest = word:match("^([-+]?)([%d_]*)(.*)$")
  if not is_digits(whole, "%d") or whole:find("^0.") then return nil end
  if rest == "" then return tree.integer(place, sign, whole, 10) end
  local fraction, exponent = rest:match("^([^eE]*)(.*)$")
  if fraction ~= "" and not is_digits(fraction:match("^%.(.*)") or "", "%d") then return nil end
  if exponent ~= "" and not is_digits(exponent:match("^.[-+]?(.*)"), "%d") then return nil end
  return tonumber((word:gsub("_", "")))
end

---@param text string
---@return string? rest what follows a valid time
local function after_time(text)
  local hour, minute, second, rest = text:match("^(%d%d):([0-5]%d):(%d%d)(.*)$")
  return minute and tonumber(hour) < 24 and tonumber(second) <= 60 and (rest:gsub("^%.%d+", "")) or nil
end

---@param word string
---@return boolean
local function is_date_or_time(word)
  local year, month, day, rest = word:match("^(%d%d%d%d)%-(%d%d)%-(%d%d)(.*)$")
  if not year then return after_time(word) == "" end
  year, month, day = tonumber(year), tonumber(month), tonumber(day)
  local is_leap = month == 2 and year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)
  if day < 1 or day > (is_leap and 29 or DAYS[month] or 0) then return false end
  if rest == "" then return true end
  local zone = rest:find("^[Tt ]") and after_time(rest:sub(2))
  return zone ~= nil and (zone:find("^[Zz]?$") ~= nil or tonumber(zone:match("^[-+](%d%d):[0-5]%d$") or 24) < 24)
end

--- Dates and times stay text.
---@param scanner dl.config.Scanner
---@return string|number|boolean
function scalars.value(scanner)
  local text = scalars.string(scanner, true)
  if text then return text end
  local word = (scanner:take("%d%d%d%d%-%d%d%-%d%d %d") or "") .. scanner:take("[^%s,%]}#]*")
  if WORDS[word] ~= nil then return WORDS[word] end
  if word == "" then scanner:fail("expected a value") end
  return number(scanner, word) or is_date_or_time(word) and word
    or scanner:fail("%s is not a number, a date, true or false; put text in quotes", tree.shown(word))
end

return scalars
