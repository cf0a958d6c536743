-- The kernel's process that talks to Jupyter. It takes the shell's requests one by one, and attends to everything else
-- while the worker is busy with one.
local Channels = require("cli.kernel.channels")
local Streams = require("cli.kernel.streams")
local base64 = require("lab.base64")
local disk = require("lab.disk")
local json = require("dl.train.json")
local pipes = require("cli.kernel.pipes")
local processes = require("lab.processes")
local system = require("lab.system")
local zmq = require("dl.zmq")

---@class cli.kernel.Front
---@field channels cli.kernel.Channels
---@field streams cli.kernel.Streams
---@field links cli.kernel.Links
---@field worker integer its process
---@field jupyter integer? the process whose end is the kernel's too
---@field count integer of the cells so far
---@field cell cli.kernel.Message? the latest, to which output belongs
---@field pictures { ids: table<string, string>, count: integer } of that cell, by path
---@field doomed cli.kernel.Message[] requests that waited behind a cell that failed
---@field is_busy boolean? the worker owes an answer
---@field is_over boolean?
local Front = {}
Front.__index = Front

local MOST_PICTURES = 100 -- of a cell
-- Seconds.
local RUN_ALL_PAUSE = 0.05 -- for the rest of a "run all" to arrive
local EXIT_PATIENCE = 2

--- Jupyter counts a cursor in characters.
---@param text string
---@return integer
local function characters_in(text) return select(2, text:gsub("[^\128-\191]", "")) end

---@param content table of a request
---@return string code
---@return integer cursor in bytes
local function code_of(content)
  local code, left = content.code, tonumber(content.cursor_pos) or math.huge
  if type(code) ~= "string" then error("the request has no code", 0) end
  for start in (left < #code and code or ""):gmatch("()[^\128-\191]") do
    if left <= 0 then return code, start - 1 end
    left = left - 1
  end
  return code, #code
end

--- Programs that a cell has started are interrupted too, as under Jupyter's own signal.
function Front:interrupt()
  system.signal(processes.leads_group(self.worker) and -self.worker or self.worker, processes.SIGINT)
end

--- A picture that a cell writes again changes in place.
---@param event { picture: string, path: string, media_type: string }
function Front:show(event)
  local pictures, known = self.pictures, self.pictures.ids[event.path]
  pictures.count = pictures.count + (known and 0 or 1)
  if known or pictures.count <= MOST_PICTURES then
    pictures.ids[event.path] = known or disk.random_name()
    local data = event.media_type == "image/png" and base64.encode(event.picture) or event.picture
    self:output(known and "update_display_data" or "display_data", { metadata = json.map({}),
      data = { [event.media_type] = data, ["text/plain"] = event.path },
      transient = { display_id = pictures.ids[event.path] } })
  elseif pictures.count == MOST_PICTURES + 1 then
    self:output("stream", { name = "stderr",
      text = ("A cell shows %d pictures; the others are only in their files.\n"):format(MOST_PICTURES) })
  end
end

---@param kind string
---@param content table
function Front:output(kind, content)
  if not (self.cell and self.cell.content.silent) then self.channels:publish(kind, content, self.cell) end
end

--- Waits for something to happen, and deals with all but the shell's requests.
---@param is_idle boolean whether one of those ends the wait
---@return table? answer of the worker
function Front:attend(is_idle)
  local sockets, answers = self.channels.sockets, self.links.answers.reader
  local sources = { sockets.hb, sockets.control, answers, is_idle and sockets.shell or nil }
  zmq.poll(sources, self.streams:waits(sources) or 1)
  self.channels:answer_heartbeat()
  local request = self.channels:receive("control")
  if request then self:handle(request) end
  if self.jupyter and not processes.is_alive(self.jupyter) then self.is_over = true end
  local has_news = pipes.is_ready(answers)
  self.streams:pump(has_news)
  if not has_news then return nil end
  local event = pipes.receive(answers)
  self.is_over = self.is_over or not event
  if not event or not event.picture then return event end
  self:show(event)
  pipes.send(self.links.jobs.writer, {})
end

--- Has the worker do something.
---@param job table
---@return table answer
function Front:ask(job)
  pipes.send(self.links.jobs.writer, job)
  self.is_busy = true
  while not self.is_over do
    local answer = self:attend(false)
    self.is_busy = not answer
    if answer then return answer end
  end
  error("the kernel has ended, and its variables are lost", 0)
end

---@param problem string
---@return table content
local function failure_of(problem)
  local message, lines = problem:match("^[^\n]*"), {}
  for line in problem:gmatch("[^\n]+") do lines[#lines + 1] = line end
  return { status = "error", ename = message:find("interrupted$") and "Interrupted" or "Error", evalue = message,
    traceback = lines }
end

---@param request cli.kernel.Message
---@return table reply
function Front:execute(request)
  local content, code = request.content, code_of(request.content)
  if not content.silent and content.store_history ~= false then self.count = self.count + 1 end
  self.streams:pump(true)
  self.cell, self.pictures = request, { ids = {}, count = 0 }
  self:output("execute_input", { code = code, execution_count = self.count })
  local ok, result = pcall(self.ask, self, { kind = "execute", code = code, name = "cell " .. self.count })
  local problem = not ok and result or result.error
  if problem then
    if content.stop_on_error ~= false and not content.silent then
      system.sleep(RUN_ALL_PAUSE)
      for waiting in self.channels.receive, self.channels, "shell" do table.insert(self.doomed, waiting) end
    end
    local reply = failure_of(tostring(problem))
    self:output("error", { ename = reply.ename, evalue = reply.evalue, traceback = reply.traceback })
    reply.execution_count = self.count
    return reply
  end
  if result.text then
    self:output("execute_result", { execution_count = self.count, data = { ["text/plain"] = result.text },
      metadata = json.map({}) })
  end
  return { execution_count = self.count, payload = {}, user_expressions = json.map({}) }
end

---@alias cli.kernel.Handler fun(self: cli.kernel.Front, request: cli.kernel.Message): table? gives the reply

--- Those that need no worker, and so may come on the control channel.
---@type table<string, cli.kernel.Handler>
local AT_ANY_TIME = {
  kernel_info_request = function()
    local version = require("dl_build").version
    return { protocol_version = Channels.PROTOCOL, implementation = "dlrun", implementation_version = version,
      language_info = { name = "lua", version = "5.1", mimetype = "text/x-lua", file_extension = ".lua" },
      banner = ("dlrun %s. `dl` is defined; help(dl.conv2d) explains."):format(version), help_links = {} }
  end,
  interrupt_request = function(self)
    self:interrupt()
    return {}
  end,
  shutdown_request = function(self, request)
    self.is_over = true
    return { restart = request.content.restart == true }
  end,
}

---@type table<string, cli.kernel.Handler>
local ON_THE_SHELL = {
  execute_request = Front.execute,
  complete_request = function(self, request)
    local code, cursor = code_of(request.content)
    local found = self:ask({ kind = "complete", code = code, cursor = cursor })
    local last = characters_in(code:sub(1, cursor))
    return { matches = found.choices, cursor_start = last - characters_in(found.word), cursor_end = last,
      metadata = json.map({}) }
  end,
  inspect_request = function(self, request)
    local code, cursor = code_of(request.content)
    local text = self:ask({ kind = "inspect", code = code, cursor = cursor }).text
    return { found = text ~= nil, data = json.map({ ["text/plain"] = text }), metadata = json.map({}) }
  end,
  is_complete_request = function(self, request)
    local status = self:ask({ kind = "is_complete", code = (code_of(request.content)) }).status
    return { status = status, indent = status == "incomplete" and "  " or nil }
  end,
  history_request = function() return { history = {} } end,
  comm_info_request = function() return { comms = json.map({}) } end,
  comm_open = function(self, request)
    self.channels:publish("comm_close", { comm_id = request.content.comm_id, data = json.map({}) }, request)
  end,
}

---@param request cli.kernel.Message
---@param is_doomed boolean?
function Front:handle(request, is_doomed)
  local handler = AT_ANY_TIME[request.kind] or request.channel == "shell" and ON_THE_SHELL[request.kind]
  local ok, reply = true, nil
  self.channels:publish("status", { execution_state = "busy" }, request)
  if is_doomed and request.kind == "execute_request" then
    reply = { status = "aborted", execution_count = self.count }
  elseif handler then
    ok, reply = pcall(handler, self, request)
  elseif request.kind:find("_request$") then
    reply = failure_of(("the kernel takes no %s on its %s channel"):format(request.kind:sub(1, 60), request.channel))
  end
  if reply then self.channels:reply(request, ok and reply or failure_of(tostring(reply))) end
  self.channels:publish("status", { execution_state = "idle" }, request)
end

--- Frees the ports before the worker ends, since a restart takes them again at once.
function Front:finish()
  self.channels:close()
  pipes.close(self.links.jobs.writer)
  if not self.is_busy then return end
  self:interrupt()
  local deadline = system.clock() + EXIT_PATIENCE
  while processes.is_alive(self.worker) and not pipes.is_ready(self.links.answers.reader) do
    if system.clock() > deadline then return system.signal(self.worker, system.SIGKILL) end
    system.sleep(0.02)
  end
end

---@param connection table
---@param links cli.kernel.Links
---@param worker integer
return function(connection, links, worker)
  processes.ignore(processes.SIGPIPE)
  local jupyter = tonumber(os.getenv("JPY_PARENT_PID") or "") --[[@as integer?]]
  local self = setmetatable({ channels = Channels.open(connection), links = links, worker = worker, count = 0,
    doomed = {}, jupyter = jupyter and processes.is_alive(jupyter) and jupyter or nil }, Front)
  self.streams = Streams.new(links.stdout.reader, links.stderr.reader, function(name, text)
    self:output("stream", { name = name, text = text })
  end)
  self.channels:publish("status", { execution_state = "starting" })
  while not self.is_over do
    self:attend(true)
    local request = not self.is_over and self.channels:receive("shell")
    if request then self:handle(request) end
    while self.doomed[1] and not self.is_over do self:handle(table.remove(self.doomed, 1), true) end
  end
  self:finish()
end
