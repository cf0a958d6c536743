--- Every public Lua name: what is reached from `dl`, and the types that its annotations lead to.
local comments = require("dl.help.comments")
local definitions = require("dl.help.definitions")
local dl = require("dl")
local errors = require("dl.errors")

---@class dl.help.Entry
---@field name string in full, with dots
---@field kind "package"|"class"|"function"|"method"|"type"|"value"|"c"
---@field page string of the reference
---@field text string empty if it has none
---@field usage string[]
---@field notes dl.help.Note[] on its parameters, results or fields
---@field members dl.help.Entry[]
---@field owner dl.help.Entry?
---@field same_as dl.help.Entry? the entry that explains it, if this is only another name or the form in place
---@field also string[] the names that are explained by this one
---@field parent string? the type that this one extends
---@field path string?
---@field value any
---@field context string? what else its header says that concerns it
---@field twin dl.help.Entry? the Lua function for a C op

-- How layers and schedules are built, and what else is in reach but not for users. Names that start with "_", and those
-- that are annotated as private, need not be listed.
local INTERNAL = {}
for name in ([[init build forward extra_repr rate start check_state is_better base
  Optimizer.check_options Optimizer.rule Optimizer.checked Optimizer.modules Scheduler.check Scheduler.check_self
  Scheduler.spread Scheduler.groups Scheduler.start Scheduler.check_state Scheduler.saved OneCycleLR.curve
  OneCycleLR.set_momenta OneCycleLR.step OneCycleLR.load_state_dict SequentialLR.step SequentialLR.state_dict
  SequentialLR.load_state_dict dncnn.trunk Samples.source Samples.numbers Dataset.shuffles BatchSource.resides_on
  Transform.apply Transform.steps Checkpointer.begin_batches Checkpointer.end_batches Checkpointer.hold
  Checkpointer.release Checkpointer.stop_if_asked Checkpointer.saved Run.checkpoint_path dl.flags.plain_script
  dl.train.checkpoint.DAMAGED dl.train.checkpoint.NAME dl.train.checkpoint.PREVIOUS dl.train.checkpoint.decode
  dl.train.checkpoint.moved dl.train.checkpoint.read dl.train.json.is_object dl.train.json.is_utf8
  dl.train.json.decode_format dl.train.json.number dl.train.json.map]]):gmatch("%S+") do
  INTERNAL[name] = true
end

---@type dl.help.Entry[]
local entries = {}
---@type table<any, dl.help.Entry>, table<string, { text: string, path: string }>, table<string, dl.help.Type>
local by_value, texts, types = {}, {}, {}
---@type string[], table<string, string>
local paths, module_of = {}, {}

--- Reads a module's file, and those that it requires.
---@param module string
local function read_module(module)
  local path = package.searchpath(module, package.path)
  if not path or module_of[path] then return end
  paths[#paths + 1], module_of[path] = path, module
  comments.collect(path, texts, types)
  for other in table.concat(comments.lines(path), "\n"):gmatch('require%("(dl%.[%w_.]+)"%)') do read_module(other) end
end

---@param owner dl.help.Entry?
---@param name string
---@param kind string
---@param value any
---@return dl.help.Entry
local function add(owner, name, kind, value)
  local named = texts[name] or {}
  local entry = { name = name, kind = kind, value = value, owner = owner, text = named.text or "", path = named.path,
    page = owner and owner.page or "dl", usage = {}, notes = {}, members = {}, also = {} }
  entries[#entries + 1] = entry
  if owner then table.insert(owner.members, entry) end
  return entry
end

---@param name string
---@return string
local function last_word(name) return name:match("[%w_]*$") end

---@type { name: string, user: dl.help.Entry }[] the types that public names mention
local wanted = {}

---@param text string
---@param user dl.help.Entry
local function want_types(text, user)
  for name in text:gmatch("dl%.[%w_.]*%w") do wanted[#wanted + 1] = { name = name, user = user } end
end

--- Gives `entry` the forms, the notes and, if it has none, the text of a definition.
---@param entry dl.help.Entry
---@param definition dl.help.Definition
---@param callee string what stands before the brackets
local function describe(entry, definition, callee)
  local comment, results = definition.comment, {}
  for _, note in ipairs(comment.params) do entry.notes[#entry.notes + 1] = note.text ~= "" and note or nil end
  for index, note in ipairs(comment.returns) do
    results[index] = note.type .. (note.name == "..." and "..." or "")
    if note.text ~= "" then
      table.insert(entry.notes, { name = "returns", type = note.type, text = ("`%s` %s"):format(note.name, note.text) })
    end
  end
  for _, form in ipairs(definition.forms) do
    local first = (form[1] or ""):match("^%w*")
    local skips_self = callee:find(":") and (first == "input" or first == "module")
    entry.usage[#entry.usage + 1] = ("%s(%s)%s"):format(callee, table.concat(form, ", ", skips_self and 2 or 1),
      results[1] and " -> " .. table.concat(results, ", ") or "")
  end
  if entry.text == "" then entry.text = comment.text end
  entry.path = entry.path or definition.path
  want_types(comment.types .. " " .. entry.text, entry)
end

--- Adds the functions of a class.
---@param owner dl.help.Entry
---@param class table
---@param hides_protocol boolean? it is one kind of layer or schedule
local function add_methods(owner, class, hides_protocol)
  local short = last_word(owner.name)
  for _, key in ipairs(errors.names_in(class)) do
    local name, method = short .. "." .. key, class[key]
    if type(method) == "function" and not (key:find("^_") or INTERNAL[name] or hides_protocol and INTERNAL[key]) then
      local definition = definitions.of_function(method, key, short)
      local is_static = hides_protocol and debug.getlocal(method, 1) ~= "self" and definition.forms[1][1]
      if not definition.comment.is_private and (hides_protocol or not definition.is_constructor) then
        local entry = add(owner, name, "method", method)
        describe(entry, definition, short .. (is_static and "." or ":") .. key)
        by_value[method] = by_value[method] or entry
      end
    end
  end
end

---@param entry dl.help.Entry
---@param constructor function
local function describe_class(entry, constructor)
  local class, short = entry.value, last_word(entry.name)
  local own = rawget(class, "class_name") or short
  for _, path in ipairs(paths) do
    local comment = entry.text == "" and module_of[path]:find("dl." .. entry.page, 1, true)
      and definitions.comment_of_signature(path, own)
    if comment then entry.text, entry.path = comment.text, path end
  end
  local definition = definitions.of_function(constructor, own)
  definition.comment.text, definition.comment.returns = "", {}
  describe(entry, definition, entry.name)
  local forward = rawget(class, "forward")
  if forward then
    definition = definitions.of_function(forward, "forward", own)
    describe(entry, definition, "layer")
  end
  add_methods(entry, class, true)
  local parent = rawget(debug.getmetatable(class), "__index")
  if type(parent) == "table" and rawget(parent, "append") then add_methods(entry, parent, true) end -- a list of layers
end

---@param value any
---@return boolean
local function is_package(value)
  if type(value) ~= "table" or rawget(debug.getmetatable(value) or {}, "__tostring") then return false end
  for _, member in pairs(value) do
    if type(member) == "function" or definitions.constructor(member) then return true end
  end
  return false
end

--- Where one value has several names, the one that its definition gives it explains the others.
---@param entry dl.help.Entry
---@param own string? that name
local function claim(entry, own)
  local earlier = by_value[entry.value]
  if earlier and (own ~= last_word(entry.name) or own == last_word(earlier.name)) then
    entry.same_as = not texts[entry.name] and earlier or nil
    return
  end
  if earlier and not texts[earlier.name] then earlier.same_as = entry end
  by_value[entry.value] = entry
end

--- Adds the members of a package, and then theirs.
---@param owner dl.help.Entry
local function add_members(owner)
  local packages = {}
  for _, key in ipairs(errors.names_in(owner.value)) do
    local name, value = owner.name .. "." .. key, owner.value[key]
    local constructor = definitions.constructor(value)
    local call = owner.value == dl and is_package(value) and constructor -- a package that is a function too
    if call then constructor = nil end
    if types[name] and constructor then -- a base class
      want_types(name, owner)
    elseif not key:find("^_") and not INTERNAL[name] then
      local kind = constructor and "class" or type(value) == "function" and "function"
        or is_package(value) and "package"
      local entry = add(owner, name, kind or "value", value)
      if kind == "function" then
        local definition = definitions.of_function(value, key)
        describe(entry, definition, name)
        claim(entry, definition.name)
      elseif kind or type(value) == "table" then
        claim(entry)
      end
      if call then describe(entry, definitions.of_function(call, key), name) end
      if constructor and not entry.same_as then describe_class(entry, constructor) end
      if kind == "package" and not entry.same_as then
        entry.text = entry.text:gsub("^%l", string.upper)
        entry.page, packages[#packages + 1] = owner.value == dl and key or entry.page, entry
      end
    end
  end
  for _, entry in ipairs(packages) do add_members(entry) end
end

--- The table of a type's methods, which is a local of its file: what that returns, or an upvalue of its functions.
---@param kind dl.help.Type
---@param user dl.help.Entry
---@return table?
local function methods_of(kind, user)
  if not kind.variable then return nil end
  local ok, module = pcall(require, module_of[kind.path])
  if not ok then return nil end
  local lines = comments.lines(kind.path)
  if lines[#lines - 1] == "return " .. kind.variable then return module end
  local waiting, seen = { module, user.value }, {}
  for _, value in ipairs(waiting) do
    value = select(2, definitions.as_op(value))
    local is_own = type(value) == "function" and debug.getinfo(value, "S").source == "@" .. kind.path
    local held = is_own and definitions.upvalues(value) or type(value) == "table" and value or {}
    if is_own and held[kind.variable] then return held[kind.variable] end
    for _, member in next, held do
      if not seen[member] and member == member then seen[member], waiting[#waiting + 1] = true, member end
    end
  end
end

---@param kind dl.help.Type
---@param user dl.help.Entry
local function add_type(kind, user)
  local entry
  local page = kind.name == "dl.Tensor" and "tensor" or user.page
  for _, other in ipairs(entries) do
    if other.name == kind.name then entry = other end -- its constructor
    if other.kind == "package" and other.name == kind.name:match("^dl%.[%w_]+") then page = other.page end
  end
  local class, short = methods_of(kind, user), last_word(kind.name)
  entry = entry or add(nil, kind.name, "type", class)
  entry.page, entry.path, entry.parent = page, kind.path, kind.parent
  if entry.text == "" then entry.text = kind.comment.text end
  if entry.text == "" and not class then entry.text = ("Used by `%s`."):format(user.name) end
  if kind.alias then entry.usage = { kind.name .. " = " .. kind.alias } end
  if kind.parent and entry.text ~= "" then entry.text = ("%s It has all of `%s`."):format(entry.text, kind.parent) end
  want_types(kind.alias or kind.parent or "", entry)
  for _, field in ipairs(kind.comment.fields) do
    if not INTERNAL[short .. "." .. field.name] and not (field.name:find("^%[%a") and field.text == "" and class) then
      entry.notes[#entry.notes + 1] = field
      want_types(field.type, entry)
    end
  end
  if class then
    by_value[class] = entry
    add_methods(entry, class)
  end
end

--- A tensor's methods are mostly functions of dl, or their forms in place.
---@param by_name table<string, dl.help.Entry>
local function link_tensor_methods(by_name)
  for _, entry in ipairs(by_name["dl.Tensor"].members) do
    local key = last_word(entry.name)
    local twin = by_name["dl." .. key:gsub("_$", "")]
    if by_value[entry.value] ~= entry and not texts[entry.name] then
      entry.same_as = twin and twin.value == entry.value and twin or by_value[entry.value]
    elseif entry.text == "" and twin and key:find("_$") then
      entry.same_as = twin
    end
  end
end

-- A part that this build lacks, such as dl.io without HDF5, is left out.
for _, part in ipairs(getmetatable(dl).__members) do pcall(function() return dl[part] end) end
for _, module in ipairs(errors.names_in(package.loaded)) do
  if module == "dl" or module:find("^dl%.") then read_module(module) end
end

local root = add(nil, "dl", "package", dl)
root.text, by_value[dl] = comments.above(paths[1], 1).text, root
want_types("dl.Tensor dl.Group", root)
add_members(root)
local has_type = {}
for _, use in ipairs(wanted) do
  if types[use.name] and not has_type[use.name] then
    has_type[use.name] = true
    add_type(types[use.name], use.user)
  end
end

local by_name = {}
for _, entry in ipairs(entries) do by_name[entry.name] = entry end
link_tensor_methods(by_name)
for _, entry in ipairs(entries) do
  while entry.same_as and entry.same_as.same_as do entry.same_as = entry.same_as.same_as end
  local written = entry.kind == "method" and entry.name:gsub("%.", ":") or entry.name
  if entry.same_as then table.insert(entry.same_as.also, written) end
end

return { entries = entries, by_name = by_name, by_value = by_value, texts = texts }
