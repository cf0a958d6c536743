-- The REPL in a rank. Rank 0 gets the entries, from a front end or from its own input, and hands them to the others.
local dl = require("dl")
local ffi = require("ffi")
local interrupts = require("cli.repl.interrupts")
local native = require("dl.native")
local wire = require("cli.repl.wire")

-- From parallel/entries.h.
ffi.cdef([[
void dlr_entry_begin(void);
dlr_status dlr_entry_end(dlr_context *ctx);
]])

local library, world = native.parallel(), dl.world
local rank, size = world.rank, world.size
local has_front = os.getenv(wire.VARIABLE) == "1"

--- Meets the other ranks after an entry. If any of them has called os.exit(), the session ends.
---@param result cli.repl.Result|{ status: integer }
---@return cli.repl.Outcome
local function conclude(result)
  if has_front then wire.mark("ended", rank) end
  native.run(library.dlr_entry_end)
  local outcome = { results = world:all_gather_object(result) }
  for _, other in ipairs(outcome.results) do
    if other.status then outcome.status = math.max(outcome.status or 0, other.status) end
  end
  if has_front and rank == 0 then wire.reply(outcome) end
  return outcome
end

---@param action fun(): cli.repl.Result
---@return cli.repl.Outcome
local function run(action)
  local exit = os.exit
  rawset(os, "exit", function(status)
    status = (status == nil or status == true) and 0 or math.floor(tonumber(status) or 1) % 256
    local agreed = conclude({ status = status }).status
    exit(has_front and 0 or agreed) -- the front end has the status
  end)
  library.dlr_entry_begin()
  local result = interrupts.during(function()
    if has_front then wire.mark("began", rank, tostring(size)) end
    return action()
  end)
  rawset(os, "exit", exit)
  return conclude(result)
end

--- Carries out rank 0's request on all ranks: an entry, or the end.
---@param session cli.repl.Session
---@param request { source: string, width: integer? }|{ status: integer }
---@return cli.repl.Outcome
local function obey(session, request)
  request = world:broadcast_object(request)
  if request.status then return { results = {}, status = request.status } end
  return run(function() return session:execute(request.source, request.width) end)
end

--- Rank 0 without a front end. It cannot tell whether a person is typing, so failed entries leave the status at 0.
---@param host cli.Host
---@param session cli.repl.Session
---@param start fun(): cli.repl.Result
---@return integer status
local function lead(host, session, start)
  local outcome
  io.stderr:write(("dlrun: reading entries for %d ranks. For prompts, editing and a Ctrl-C that keeps the variables, "
    .. "leave out srun or mpirun and type `dlrun -np %d`\n"):format(size, size))
  require("cli.repl.console")(host, {
    is_labelled = true,
    start = function()
      outcome = run(start)
      return outcome
    end,
    execute = function(source)
      outcome = obey(session, { source = source })
      return outcome
    end,
    complete = function(text) return session:complete(text) end,
  }, false)
  return outcome.status or assert(obey(session, { status = 0 }).status)
end

--- A function that gives the front end's next request.
---@param job cli.Job
---@return fun(): table
local function requests_from(job)
  local waiting = {}
  local split = wire.splitter(function(line) waiting[#waiting + 1] = wire.decode(line) end)
  return function()
    while not waiting[1] do
      local text = job.receive(1)
      if not text then return { status = 0 } end
      split(text)
    end
    return table.remove(waiting, 1)
  end
end

--- Without a front end nobody merges what is printed, but it can say where it comes from.
local function label_prints()
  local print_plainly = print
  rawset(_G, "print", function(...)
    io.stdout:write("[", rank, "] ")
    print_plainly(...)
  end)
end

---@param host cli.Host
---@param session cli.repl.Session
---@param start fun(): cli.repl.Result
---@return integer status
return function(host, session, start)
  interrupts.listen(host, "SIGUSR2")
  if has_front then
    host.launcher.set_variable(wire.VARIABLE, "")
    host.job.take_streams()
  else
    label_prints()
  end
  if rank == 0 and not has_front then return lead(host, session, start) end
  local outcome, next_request = run(start), requests_from(host.job)
  while not outcome.status do
    local request = rank == 0 and next_request() or {}
    if request.complete then
      wire.reply(session:complete(request.complete))
    else
      outcome = obey(session, request)
    end
  end
  return not has_front and outcome.status or 0
end
