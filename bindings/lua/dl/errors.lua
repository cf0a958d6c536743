--- Errors that point at the user's line. Loads without the C library.
local errors = {}

--- Functions that may add to a message as it is raised, as dl.nn does to name the running layer.
---@type (fun(): string?)[]
errors.describers = {}

-- Everything beside the dl package's folder is dlrun's own Lua.
local own_folder = debug.getinfo(1, "S").source:match("^(@.*/)dl/errors%.lua$") or "@dl/"

--- "file:line: " of the innermost call that is not ours, or "".
---@return string
function errors.users_line()
  for level = 2, 200 do
    local frame = debug.getinfo(level, "Sl")
    if not frame then break end
    if frame.currentline > 0 and frame.source:sub(1, #own_folder) ~= own_folder then
      return ("%s:%d: "):format(frame.short_src, frame.currentline)
    end
  end
  return ""
end

--- What the describers have to say, each on a line of its own.
---@return string
function errors.descriptions()
  local text = ""
  for _, describe in ipairs(errors.describers) do
    local addition = describe()
    if addition then text = text .. "\n  " .. addition end
  end
  return text
end

--- Raises an error at the user's line. Never returns.
---@param format string
---@param ... any
---@return any
function errors.raise(format, ...) error(errors.users_line() .. format:format(...) .. errors.descriptions(), 0) end

---@param restore fun(earlier: any)
---@param earlier any
---@param ok boolean
---@param ... any the results, or the error
---@return any ...
local function restored(restore, earlier, ok, ...)
  restore(earlier)
  if not ok then error((...), 0) end
  return ...
end

--- Calls `action` with the further arguments and then, even if that fails, restore(earlier). Returns its results, or
--- raises its error unchanged.
---@generic T
---@param restore fun(earlier: T)
---@param earlier T
---@param action function
---@param ... any
---@return any ...
function errors.restoring(restore, earlier, action, ...) return restored(restore, earlier, pcall(action, ...)) end

--- Edits between two words, where swapping neighbours is one.
---@param a string
---@param b string
---@return integer
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    local row = { [0] = i }
    rows[i] = row
    for j = 1, #b do
      row[j] = j
      if i > 0 then
        local replace = rows[i - 1][j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
        row[j] = math.min(replace, rows[i - 1][j] + 1, row[j - 1] + 1)
      end
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], rows[i - 2][j - 2] + 1)
      end
    end
  end
  return rows[#a][#b]
end

--- The candidate that `word` most likely stands for, if any is near. Letter case and "-" for "_" count for nothing.
---@param word string
---@param candidates string[]
---@return string?
function errors.nearest(word, candidates)
  if #word > 200 then return nil end
  word = word:lower():gsub("-", "_")
  local letters = #word:gsub("^_+", "")
  local best, best_cost = nil, math.max(1, math.floor(letters / 3)) + 1
  for _, candidate in ipairs(candidates) do
    local plain = candidate:lower():gsub("-", "_")
    local cost = math.abs(#plain - #word) < best_cost and distance(word, plain) or math.huge
    local abbreviates = letters >= 3 and plain:sub(1, #word) == word
    if abbreviates then cost = math.min(cost, 1.5 + #plain / 1000) end
    if cost < best_cost or (best and cost == best_cost and candidate < best) then
      best, best_cost = candidate, cost
    end
  end
  return best
end

--- "; did you mean 'x'?", or "" if nothing is near.
---@param word string
---@param candidates string[]
---@return string
function errors.suggest(word, candidates)
  local nearest = errors.nearest(word, candidates)
  return nearest and ("; did you mean '%s'?"):format(nearest) or ""
end

--- As errors.suggest(), for a name that a part of dl lacks, and that may be PyTorch's.
---@param word string
---@param candidates string[]
---@return string
function errors.suggest_member(word, candidates)
  local counterpart = require("dl.counterparts")[word]
  return counterpart and "; " .. counterpart or errors.suggest(word, candidates)
end

--- Raises "`problem` 'word'", with the nearest of `known`, or else all of them if they are few.
---@param problem string
---@param word any
---@param known string[]
---@return any
function errors.raise_unknown(problem, word, known)
  local hint = errors.suggest_member(tostring(word), known)
  if hint == "" and #known <= 25 then hint = "; there are " .. table.concat(known, ", ") end
  errors.raise("%s '%s'%s", problem, tostring(word), hint)
end

--- The string keys of a table, sorted.
---@param names table
---@return string[]
function errors.names_in(names)
  local list = {}
  for name in pairs(names) do
    if type(name) == "string" then list[#list + 1] = name end
  end
  table.sort(list)
  return list
end

--- Refuses a list with gaps, or with options mixed in as in dl.zeros({ 2, 3, dtype = "int64" }): both would go unseen.
---@param list table
---@param label string such as "zeros: size"
function errors.check_list(list, label)
  local count = 0
  for _ in next, list do
    count = count + 1
  end
  if count == #list then return end
  local name = errors.names_in(list)[1]
  if name then
    errors.raise("%s is a list, so '%s' cannot go inside it; put { %s = ... } after the list", label, name, name)
  end
  errors.raise("%s is a list with gaps; is one of its entries nil?", label)
end

return errors
