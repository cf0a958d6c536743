-- The kernel's process that runs the cells, in a session of the REPL. Each job of the front gets one answer.
local Session = require("cli.repl.session")
local disk = require("lab.disk")
local display = require("cli.repl.display")
local interrupts = require("cli.repl.interrupts")
local pipes = require("cli.kernel.pipes")
local processes = require("lab.processes")
local system = require("lab.system")

---@class cli.kernel.Links
---@field jobs cli.kernel.Pipe to the worker
---@field answers cli.kernel.Pipe from it, like the next two
---@field stdout cli.kernel.Pipe
---@field stderr cli.kernel.Pipe

local LONGEST_LOOK_BACK = 2000 -- bytes before the cursor

--- The texts that end with what the cursor may ask about: the name that it is in, and the call whose brackets are open.
---@param code string
---@param cursor integer bytes
---@return string[]
local function subjects_at(code, cursor)
  local text = code:sub(math.max(1, cursor - LONGEST_LOOK_BACK), cursor) .. code:match("^[%w_]*", cursor + 1)
  local call = text:gsub("%b()", "[]"):match("^(.*)%(")
  return { text:match("[^\n]*$"), call and call:match("[^\n]*$") }
end

--- What help says of a value, after the value itself if that is data.
---@param value any
---@return string?
local function explain(value)
  local parts = { type(value) ~= "function" and display.values(nil, value) or nil }
  if type(value) == "function" or type(value) == "table" or display.is_tensor(value) then
    require("dl.help")(value, function(text)
      if not text:find("which has no help%.$") then parts[#parts + 1] = text end
    end)
  end
  return parts[1] and table.concat(parts, "\n\n")
end

---@type table<string, fun(session: cli.repl.Session, job: table): table>
local JOBS = {
  execute = function(session, job)
    return interrupts.during(function() return session:execute(job.code, nil, job.name) end)
  end,
  complete = function(session, job) return session:complete(job.code:sub(1, job.cursor)) end,
  inspect = function(session, job)
    return { text = interrupts.during(function()
      return session:attempt(function()
        for _, subject in ipairs(subjects_at(job.code, job.cursor)) do
          local value = session:look_up(subject)
          if type(value) ~= "nil" then return explain(value) end
        end
      end)
    end).text }
  end,
  is_complete = function(_, job)
    local chunk = require("cli.repl.chunks").compile(job.code, "=cell")
    return { status = chunk.run and "complete" or chunk.unfinished and "incomplete" or "invalid" }
  end,
}

---@param host cli.Host
---@param connection table
---@return integer status
return function(host, connection)
  ---@type cli.kernel.Links
  local links = { jobs = pipes.open(), answers = pipes.open(), stdout = pipes.open(), stderr = pipes.open() }
  local worker = system.pid()
  processes.ignore(processes.SIGINT)
  local front = processes.fork(function()
    pipes.close(links.jobs.reader, links.answers.writer, links.stdout.writer, links.stderr.writer)
    require("cli.kernel.front")(connection, links, worker)
  end)
  pipes.close(links.jobs.writer, links.answers.reader, links.stdout.reader, links.stderr.reader)
  local no_input = pipes.open()
  pipes.close(no_input.writer)
  for stream, descriptor in ipairs({ no_input.reader, links.stdout.writer, links.stderr.writer }) do
    pipes.move(descriptor, stream - 1)
  end
  io.stdout:setvbuf("no")
  interrupts.listen(host, "SIGINT")
  require("dl.plot.viewer").open(function(path, media_type)
    pipes.send(links.answers.writer, { picture = disk.read(path) or "", path = path, media_type = media_type })
    pipes.receive(links.jobs.reader) -- so that nothing written later overtakes it
  end)
  local session = Session.new(host.modules)
  for job in pipes.receive, links.jobs.reader do pipes.send(links.answers.writer, JOBS[job.kind](session, job)) end
  return system.reap(front, true) or 1
end
