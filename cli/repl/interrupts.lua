-- Chooses where Ctrl-C stops the running code. dlrun's own Lua is written for errors that come from the user's code or
-- from a call's start, and not between any two of its lines, so an interrupt waits for such a place.
local interrupts = {}

---@class cli.Interrupts cli/repl/interrupts.c
---@field listen fun(signal: "SIGINT"|"SIGUSR2") makes that signal an interrupt
---@field arm fun(judge: function) after an interrupt, `judge` is called before each line of Lua
---@field disarm fun()
---@field trigger fun() as if the signal had come

-- Seconds for a step to reach its end, and for dlrun's own Lua to reach a good place. A call of C counts for at most
-- LONGEST_LINE, so that a long one does not use up the patience for what follows it.
local STEP_PATIENCE, OWN_PATIENCE, LONGEST_LINE = 0.5, 1.5, 0.1

-- Files that are never stopped in a line of their own, and those that are not while they are on the stack.
local NEVER_IN = { "cli/", "dl/native.lua", "dl/scopes.lua" }
local NEVER_UNDER = { "dl/optim/", "dl/nn/state.lua" }

local STOPPED_LEVEL = 2 -- as the judge counts

---@type cli.Interrupts
local system
local own_folder, clock

---@param source string
---@param paths string[] within dlrun's own Lua
---@return boolean
local function is_among(source, paths)
  for _, path in ipairs(paths) do
    if source:sub(1, #own_folder + #path) == own_folder .. path then return true end
  end
  return false
end

---@param source string
---@return boolean
local function is_own(source) return source == "=dl" or source:sub(1, #own_folder) == own_folder end

---@param frame debuginfo
---@param action function?
---@return boolean
local function is_at_start_of(frame, action)
  if frame.func ~= action then return false end
  for line in pairs(debug.getinfo(frame.func, "L").activelines) do
    if line < frame.currentline then return false end
  end
  return true
end

--- Looks through the stack of the judge that calls it.
---@return string place the user's innermost line, as an error starts with it
---@return boolean is_delicate whether one of dlrun's modules is loading, or changing a model, beneath that line
local function survey()
  local is_delicate = false
  for level = STOPPED_LEVEL + 1, 200 do
    local frame = debug.getinfo(level, "Sl")
    if not frame then break end
    if frame.currentline > 0 and not is_own(frame.source) then
      return ("%s:%d: "):format(frame.short_src, frame.currentline), is_delicate
    end
    is_delicate = is_delicate or frame.what == "main" or is_among(frame.source, NEVER_UNDER)
  end
  return "", is_delicate
end

--- Whether to let the user's code go on to the start of a step. Ranks that train without steps go on to a backward
--- pass, where they meet: elsewhere one might have updated its weights and another not.
---@param native any dl.native, if it is loaded
---@return boolean
local function is_mid_step(native)
  if type(native) ~= "table" then return false end
  return native.in_step() or package.loaded["dl.optim"] ~= nil and package.loaded["dl.namespace"].world.size > 1
end

--- Runs between the lines of an interrupted entry. It raises at every good place, so that no pcall can swallow it.
---@param state { since: number?, waited: number, had_jit: boolean?, raised: boolean? }
---@return function
local function new_judge(state)
  return function()
    local now = clock()
    if not state.since then
      state.since, state.had_jit = now, jit.status()
      jit.off()
      jit.flush()
    end
    state.waited, state.since = state.waited + math.min(now - state.since, LONGEST_LINE), now
    local frame, native = debug.getinfo(STOPPED_LEVEL, "Slf"), package.loaded["dl.native"]
    local is_good, is_forced = false, false
    if not is_own(frame.source) then
      is_good = state.raised or state.waited > STEP_PATIENCE or not is_mid_step(native)
    elseif type(native) == "table" and not native.in_step() then
      is_good = is_at_start_of(frame, native.open) and select(2, debug.getlocal(STOPPED_LEVEL, 1))
        or is_at_start_of(frame, package.loaded["dl.tensor"].backward)
    end
    if not is_good then
      is_forced = state.waited > OWN_PATIENCE and not is_among(frame.source, NEVER_IN)
      if not is_forced then return end
    end
    local place, is_delicate = survey()
    if is_forced and is_delicate then return end
    state.raised, state.waited = true, 0
    error(place .. "interrupted", 0)
  end
end

--- Makes a signal an interrupt from now on.
---@param host cli.Host
---@param signal "SIGINT"|"SIGUSR2"
function interrupts.listen(host, signal)
  system, own_folder, clock = host.interrupts, "@" .. host.modules .. "/", host.clock
  system.listen(signal)
  -- The C library ignores Ctrl-C while a command runs, so only the command's fate tells of it.
  local execute = os.execute
  local function look_at(...)
    local status, how, number = ...
    if status == 2 or how == "signal" and number == 2 then system.trigger() end
    return ...
  end
  rawset(os, "execute", function(...) return look_at(execute(...)) end)
end

--- Calls `action`, which catches its own errors, and lets an interrupt be one of them.
---@generic T
---@param action fun(): T
---@return T
function interrupts.during(action)
  if not system then return action() end
  local state, dl = { waited = 0 }, package.loaded.dl
  local tracked_gradients = type(dl) ~= "table" or dl.is_grad_enabled()
  system.arm(new_judge(state))
  local result = action()
  system.disarm()
  if state.had_jit then jit.on() end
  dl = package.loaded.dl
  if state.raised and type(dl) == "table" then dl.set_grad_enabled(tracked_gradients) end
  return result
end

return interrupts
