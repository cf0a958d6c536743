--- Finds out from a live function or class where it is defined and how it is called. Signature lines are read from the
--- closures that hold them, so that defining an op costs nothing for the sake of its help.
local comments = require("dl.help.comments")

local definitions = {}

---@class dl.help.Definition
---@field path string?
---@field name string? what its definition calls it
---@field comment dl.help.Comment
---@field is_constructor boolean? it is a function of a class, and takes no instance
---@field forms string[][] the parameters of each way to call it, as "name: type"

local WRAPPERS = debug.getinfo(require("dl.signature"), "S").source
local NO_COMMENT = comments.above("", 1)

--- A function's upvalues, by position and by name.
---@param action function
---@return table
function definitions.upvalues(action)
  local found = {}
  for index = 1, debug.getinfo(action, "u").nups do
    local name, value = debug.getupvalue(action, index)
    found[name] = value
    if value ~= nil then found[#found + 1] = value end
  end
  return found
end
local upvalues = definitions.upvalues

--- The signature line and the body of a function that dl.signature has made.
---@param value any
---@return string?
---@return function
function definitions.as_op(value)
  if type(value) ~= "function" or debug.getinfo(value, "S").source ~= WRAPPERS then return nil, value end
  return upvalues(value).signature, upvalues(value).body
end
local as_op = definitions.as_op

---@param signature string
---@return string[] parameters
---@return string name
local function parse(signature)
  local name, list = signature:match("([%w_]+)%((.*)%)$")
  local parameters = {}
  for text in list:gmatch("[^,]+") do parameters[#parameters + 1] = text:match("^ *(.*)") end
  return parameters, name
end

---@type table<string, table<string, integer>> by file and name, where a commented statement with that signature starts
local statements = {}

--- The comment above the statement of `path` that holds the signature line of `name`, makes a class of that name, or
--- assigns to a field of that name.
---@param path string
---@param name string
---@return dl.help.Comment?
function definitions.comment_of_signature(path, name)
  if not statements[path] then
    local lines, starts = comments.lines(path), {}
    for index = 2, #lines do
      if lines[index - 1]:sub(1, 3) == "---" and lines[index]:sub(1, 2) ~= "--" then
        local head = lines[index] .. (lines[index]:find("[(=]$") and lines[index + 1] or "")
        local own = head:match("%( *[\"'][%w_.]-([%w_]+)%(") or head:match('[se]%("([%w_]+)"[,)]')
          or head:match("^[%w_]+%.([%w_]+) = ")
        local is_function = head:find("^local function") or head:find("^function")
        if own and not is_function then starts[own] = starts[own] or index end
      end
    end
    statements[path] = starts
  end
  return statements[path][name] and comments.above(path, statements[path][name])
end

---@param value any
---@return string
local function literal(value)
  if type(value) == "table" then return "{ " .. table.concat(value, ", ") .. " }" end
  return type(value) == "string" and ("%q"):format(value) or tostring(value)
end

--- The forms of a function that passes its `...` on to a signature line of one of `names`, or to an optimiser's rule.
---@param action function
---@param fixed string[] its annotated parameters
---@param names table<string, boolean>
---@return string[][]
local function forwarded_forms(action, fixed, names)
  local held, forms = upvalues(action), {}
  if type(held.rule) == "table" and held.rule.options then
    forms[1] = { "params: any" }
    for _, option in ipairs(held.rule.options) do table.insert(forms[1], option[1] .. " = " .. literal(option[2])) end
    table.insert(forms[1], "group: dl.Group?")
    return forms
  end
  for _, value in ipairs(type(held.signature) == "string" and { held.signature } or held) do
    local signature = value == held.signature and value or as_op(value)
    local parameters, name = parse(signature or "none()")
    if names[name] or value == held.signature then
      local form, taken = {}, " " .. table.concat(parameters, " ")
      for _, parameter in ipairs(fixed) do
        if not taken:find(" " .. parameter:match("^[^:]*:"), 1, true) then form[#form + 1] = parameter end
      end
      forms[#forms + 1] = table.move(parameters, 1, #parameters, #form + 1, form)
    end
  end
  return forms
end

--- A function's parameters but for `self`, with the types that are annotated; and those of them that have one.
---@param action function
---@param comment dl.help.Comment
---@return string[] all
---@return string[] annotated
local function parameters_of(action, comment)
  local info, types, all, annotated = debug.getinfo(action, "u"), {}, {}, {}
  for _, note in ipairs(comment.params) do types[note.name] = note.type end
  for index = 1, info.nparams do
    local name = debug.getlocal(action, index)
    if index > 1 or name ~= "self" and name ~= "_" then
      all[#all + 1] = types[name] and name .. ": " .. types[name] or name
      annotated[#annotated + 1] = types[name] and all[#all]
    end
  end
  if info.isvararg and types["..."] ~= "nil" then all[#all + 1] = "..." end
  return all, annotated
end

--- `name` and `class` say which signature lines may be the function's own. A comment that starts as in
--- "name(a, [b]) Does this." gives the form itself, for the few functions that sort out their arguments by hand.
---@param action function
---@param name string
---@param class string?
---@return dl.help.Definition
function definitions.of_function(action, name, class)
  local signature, body = as_op(action)
  local info = debug.getinfo(body, "S")
  local path = info.source:match("^@(.*)")
  if signature then
    local parameters, own = parse(signature)
    return { path = path, name = own, forms = { parameters },
      comment = path and definitions.comment_of_signature(path, own) or NO_COMMENT }
  end
  if info.what == "C" then return { comment = NO_COMMENT, forms = { { "..." } } } end
  local comment = path and comments.above(path, info.linedefined) or NO_COMMENT
  local line = path and comments.lines(path)[info.linedefined] or ""
  local own = line:match("function [%w_.:]-([%w_]+)%(") or line:match("([%w_]+) = function")
  local all, annotated = parameters_of(action, comment)
  local forwards = all[#all] == "..." and not (all[#all - 1] or ""):find("^action:")
  local forms = forwards and forwarded_forms(action, annotated, { [name] = true, [class or name] = true }) or {}
  if line:find("^%s") and not own then comment.text = "" end -- that of a function which makes many
  local written, rest = comment.text:match("^" .. name:gsub("%p", "%%%0") .. "(%b()) (%u.*)")
  if written then forms, comment.text = { { written:sub(2, -2) } }, rest end
  local inner = upvalues(action).write or upvalues(action).checked
  local held = #forms == 1 and comment.text == "" and select(2, as_op(inner))
  if type(held) == "function" then -- defined through a helper: the text is above its signature line
    path = debug.getinfo(held, "S").source:sub(2)
    comment = definitions.comment_of_signature(path, name) or NO_COMMENT
  end
  if comment.text == "" and comment ~= NO_COMMENT and path and not own then -- made by another function, and assigned
    comment.text = (definitions.comment_of_signature(path, name) or NO_COMMENT).text
  end
  return { path = path, name = own, comment = comment, forms = forms[1] and forms or { all },
    is_constructor = line:find("^function %u%w*%.") ~= nil }
end

--- The member `name` of a class, or of those that it inherits from by a table.
---@param class table
---@param name string
---@return any
function definitions.inherited(class, name)
  for _ = 1, 50 do
    if type(class) ~= "table" then break end
    if rawget(class, name) ~= nil then return rawget(class, name) end
    class = rawget(debug.getmetatable(class) or {}, "__index")
  end
end

--- The function whose parameters are those of a call of `value`, if that is a class.
---@param value any
---@return function?
function definitions.constructor(value)
  local call = type(value) == "table" and rawget(debug.getmetatable(value) or {}, "__call")
  if type(call) ~= "function" then return nil end
  return rawget(value, "class_name") and definitions.inherited(value, "init") or call
end

return definitions
