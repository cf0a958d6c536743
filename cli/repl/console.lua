-- The user's side of the REPL: prompts, editing, history and printing. A back end runs the entries.
local Session = require("cli.repl.session")
local labels = require("cli.repl.labels")

---@class cli.Editor cli/repl/editor.c
---@field open fun(history_size: integer): boolean? whether there is line editing; reading works without
---@field read fun(prompt: string, on_tab: fun(text: string): string?, string?): string?, boolean the line with its end,
---or nil at the end of the input, and whether Ctrl-C dropped it; `on_tab` gives text to insert and a listing to show
---@field remember fun(entry: string)
---@field width fun(): integer

---@class cli.repl.Outcome
---@field results cli.repl.Result[] by rank, from 1
---@field status integer? set if the session has ended

---@class cli.repl.Backend
---@field is_labelled boolean?
---@field start fun(): cli.repl.Outcome runs what the command line gave
---@field execute fun(source: string, width: integer?): cli.repl.Outcome
---@field complete fun(text: string): cli.repl.Completions

local MAX_CHOICES_SHOWN = 400

---@param choices string[]
---@param width integer
---@return string
local function in_columns(choices, width)
  if #choices > MAX_CHOICES_SHOWN then return ("%d choices; type more"):format(#choices) end
  local widest, lines = 0, {}
  for _, choice in ipairs(choices) do widest = math.max(widest, #choice + 2) end
  local rows = math.ceil(#choices / math.max(1, math.floor(width / widest)))
  for index, choice in ipairs(choices) do
    local row = (index - 1) % rows + 1
    lines[row] = (lines[row] or "") .. choice .. (" "):rep(index + rows > #choices and 0 or widest - #choice)
  end
  return table.concat(lines, "\n")
end

--- Tab indents an empty line. Else it adds what all choices have in common, or lists them if that is nothing.
---@param backend cli.repl.Backend
---@param editor cli.Editor
---@param text string
---@return string? addition
---@return string? listing
local function press_tab(backend, editor, text)
  if ("\n" .. text):reverse():find("^[ \t]*\n") then return "  " end
  local found = backend.complete(text)
  local first, last, length = found.choices[1], found.choices[#found.choices], #found.word
  if not first then return nil end
  while length < #first and first:byte(length + 1) == last:byte(length + 1) do length = length + 1 end
  if length > #found.word or first == last then return first:sub(#found.word + 1, length) end
  return nil, in_columns(found.choices, editor.width())
end

---@alias cli.repl.Reader fun(goes_on: boolean): string?, boolean? a line, and whether the entry is dropped instead

---@param editor cli.Editor
---@param backend cli.repl.Backend
---@return cli.repl.Reader
---@return fun(entry: string) remember
local function open_terminal(editor, backend)
  local history = require("cli.repl.history")
  local can_edit = os.getenv("TERM") ~= "dumb" and editor.open(history.SIZE)
  local latest
  for _, entry in ipairs(can_edit and history.load() or {}) do
    editor.remember(entry)
    latest = entry
  end
  local function on_tab(text) return press_tab(backend, editor, text) end
  return function(goes_on)
    local line, is_dropped = editor.read(goes_on and ">> " or "> ", on_tab)
    if is_dropped or not line then io.stdout:write("\n") end
    return line and line:gsub("\n$", ""), is_dropped
  end, function(entry)
    if not can_edit or entry == latest or not entry:find("%S") then return end
    latest = entry
    editor.remember(entry)
    history.add(entry)
  end
end

--- Returns nothing at the end of the input.
---@param read cli.repl.Reader
---@return string?
local function read_entry(read)
  local source
  repeat
    local line, is_dropped = read(source ~= nil)
    if is_dropped then return "" end
    if not line then return source end
    source = source and source .. "\n" .. line or line
  until not Session.is_unfinished(source)
  return source
end

--- Whether `source` is `exit` or `quit`, with or without brackets, and the user has not given that name a meaning.
---@param source string
---@param backend cli.repl.Backend
---@return boolean
local function asks_to_leave(source, backend)
  local word = source:match("^%s*(%l+)%s*$") or source:match("^%s*(%l+)%s*%(%s*%)%s*$")
  if word ~= "exit" and word ~= "quit" then return false end
  return backend.complete(word).choices[1] ~= word
end

---@param results cli.repl.Result[]
---@param is_labelled boolean?
---@return boolean failed
local function show(results, is_labelled)
  local answers, problems = labels.group(results, "text"), labels.group(results, "error")
  for _, group in ipairs(answers) do
    io.stdout:write(is_labelled and labels.attach(group.ranks, group.text) or group.text, "\n")
  end
  io.stdout:flush()
  local follows_control_c = problems[1] and problems[1].text:find("^[^\n]*: interrupted%f[\n%z]")
  if follows_control_c then io.stderr:write("\n") end -- the terminal has echoed it
  for _, group in ipairs(problems) do
    local text = is_labelled and labels.attach(group.ranks, "error: " .. group.text) or "dlrun: " .. group.text
    io.stderr:write(text, "\n")
  end
  return #problems > 0
end

--- Converses until the input or the back end ends.
---@param host cli.Host
---@param backend cli.repl.Backend
---@param on_terminal boolean
---@return integer status 1 if an entry failed and no person was there to see it
return function(host, backend, on_terminal)
  local outcome = backend.start()
  local failed = show(outcome.results, backend.is_labelled)
  local read, remember = function() return io.stdin:read("*l") end, nil
  if on_terminal and not outcome.status then
    local ranks = #outcome.results > 1 and (" on %d ranks"):format(#outcome.results) or ""
    io.stdout:write(("dlrun %s%s. `dl` is defined; help(dl.conv2d) explains; Ctrl-D leaves.\n"):format(
      require("dl_build").version, ranks))
    read, remember = open_terminal(host.editor, backend)
  end
  while not outcome.status do
    local source = read_entry(read)
    if not source or asks_to_leave(source, backend) then break end
    if remember then remember(source) end
    if source:find("%S") then
      outcome = backend.execute(source, on_terminal and host.editor.width() or nil)
      failed = show(outcome.results, backend.is_labelled) or failed
    end
  end
  return outcome.status or failed and not on_terminal and 1 or 0
end
