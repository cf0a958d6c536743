-- The REPL of `dlrun -np N`. This process keeps the terminal, and runs the same command again as a job behind it.
local Printed = require("cli.repl.printed")
local wire = require("cli.repl.wire")

---@class cli.Job cli/repl/job.c
---@field start fun(...: string)
---@field send fun(text: string)
---@field receive fun(seconds: number): string?, boolean? what came by then, nil at the end; and whether Ctrl-C did
---@field interrupt fun()
---@field finish fun(at_once?: boolean): integer closes the job's input, and gives its exit status
---@field take_streams fun() in a rank, after which receive() gives the requests

-- How long a line waits for its like from the other ranks, and how many lines may wait.
local HOLD_ON_TERMINAL, HOLD_OTHERWISE, MAX_HELD = 0.3, 5, 20000

---@class cli.repl.Front
---@field host cli.Host
---@field printed cli.repl.Printed
---@field split fun(text: string)
---@field marks { began: integer, ended: integer, pieces: string[], reply: any, size: integer? } of the current request
---@field is_started boolean?
---@field status integer? once the job has ended
local Front = {}
Front.__index = Front

---@param time number
function Front:show_printed(time)
  io.stdout:write(self.printed:take(time))
  io.stdout:flush()
end

---@param line string
function Front:take_line(line)
  local text, kind, marker, data = wire.read_mark(line)
  local rank, printed = text:match("^%[(%d%d?%d?%d?%d?%d?)%] (.*)")
  if rank then
    self.printed:add(assert(tonumber(rank)), printed, self.host.clock())
  elseif text ~= "" and not text:find("^%w+: Forwarding signal %d+ to job") then
    self:show_printed(math.huge)
    io.stderr:write(text, "\n")
  end
  if not marker then return end
  local marks = self.marks
  self.printed:drop_blank(marker)
  if kind == "began" then marks.began, marks.size = marks.began + 1, tonumber(data) end
  if kind == "ended" then marks.ended = marks.ended + 1 end
  if kind == "piece" then table.insert(marks.pieces, data) end
  if kind == "reply" then marks.reply = wire.decode(table.concat(marks.pieces)) end
end

--- Passes on output and Ctrl-C until `is_over` says so, or the job ends.
---@param is_over fun(): any
function Front:attend(is_over)
  local host, marks = self.host, self.marks
  local hold, must_interrupt = host.interactive and HOLD_ON_TERMINAL or HOLD_OTHERWISE, false
  while not self.status and not is_over() do
    local text, is_interrupted = host.job.receive(self.printed.count > 0 and hold / 4 or 60)
    self.split(text or "\n")
    must_interrupt = must_interrupt or is_interrupted == true
    if must_interrupt and marks.began == marks.size then
      must_interrupt = false
      host.job.interrupt()
    end
    -- Ranks that have not begun their first entry cannot be interrupted, but only ended.
    if not text or must_interrupt and not self.is_started then self.status = host.job.finish(text ~= nil) end
    self:show_printed(self.printed.count > MAX_HELD and math.huge or host.clock() - hold)
  end
  self:show_printed(math.huge)
end

---@param request table? nil for the entry with which the ranks start
---@return any reply nil if the job has ended
function Front:ask(request)
  local marks = { began = 0, ended = 0, pieces = {} }
  self.marks = marks
  if request and not self.status then self.host.job.send(wire.encode(request) .. "\n") end
  self:attend(function() return marks.reply and marks.ended == #(marks.reply.results or {}) end)
  self.is_started = true
  return marks.reply
end

---@param host cli.Host
---@return integer status
return function(host)
  local self = setmetatable({ host = host, printed = Printed.new() }, Front)
  self.split = wire.splitter(function(line) self:take_line(line) end)
  local function run(request) return self:ask(request) or { results = {}, status = self.status } end
  if host.interactive then host.interrupts.listen("SIGINT") end
  host.launcher.set_variable(wire.VARIABLE, "1")
  host.job.start(host.program, unpack(host.arguments))
  local status = require("cli.repl.console")(host, {
    is_labelled = true,
    start = run,
    execute = function(source, width) return run({ source = source, width = width }) end,
    complete = function(text) return self:ask({ complete = text }) or { word = "", choices = {} } end,
  }, host.interactive)
  self.is_started = false
  if not self.status then host.job.send(wire.encode({ status = 0 }) .. "\n") end
  self.marks = { began = 0, ended = 0, pieces = {} }
  self:attend(function() return false end)
  return self.status ~= 0 and self.status or status
end
