--- dl.tensorboard: event files for TensorBoard, with the writer of torch.utils.tensorboard.
local catalogue = require("dl.catalogue")
local check = require("dl.io.check")
local dl = require("dl")
local errors = require("dl.errors")
local events = require("dl.tensorboard.events")
local ffi = require("ffi")
local json = require("dl.train.json")
local protobuf = require("dl.io.protobuf")
local summaries = require("dl.tensorboard.summaries")

ffi.cdef([[
  int dl_tensorboard_gethostname(char *name, size_t size) __asm__("gethostname");
  int dl_tensorboard_getpid(void) __asm__("getpid");
  int dl_tensorboard_gettimeofday(long *time, void *zone) __asm__("gettimeofday");
]])

local FILE_VERSION, SUMMARY, SESSION_LOG, SESSION_START = 3, 5, 7, 1 -- from event.proto

local files_made = 0

---@return string
local function host_name()
  local name = ffi.new("char[256]")
  ffi.C.dl_tensorboard_gethostname(name, 255)
  return ffi.string(name)
end

---@return number seconds since 1970
local function now()
  local time = ffi.new("long[2]") ---@type any
  ffi.C.dl_tensorboard_gettimeofday(time, nil)
  return tonumber(time[0]) + tonumber(time[1]) / 1e6
end

--- TensorBoard cannot read a tag that is not UTF-8, nor anything after it.
---@param op string
---@param tag any
---@return string
local function checked_tag(op, tag)
  return check.that(json.is_utf8(check.text(op, "the tag", tag)), op, "the tag", "UTF-8", tag)
end

---@class dl.tensorboard.SummaryWriter
---@field log_dir string
---@field private suffix string
---@field private path string? of the open file
---@field private file file*?
---@field private curves table<string, dl.tensorboard.SummaryWriter> those of add_scalars, by folder
local Writer = {}
Writer.__index = Writer

--- Each event is flushed, so a killed run loses none. One that is cut off ends its file: the next starts another.
---@package
---@param op string
---@param record string
function Writer:write(op, record)
  if not self.file then
    dl.io.make_directories(self.log_dir)
    self.path = ("%s/events.out.tfevents.%010d.%s.%d.%d%s"):format(self.log_dir, os.time(), host_name(),
      ffi.C.dl_tensorboard_getpid(), files_made, self.suffix)
    files_made = files_made + 1
    local mode = "abe" ---@type any with "e", no child inherits the file
    local file, problem = io.open(self.path, mode)
    if not file then return errors.raise("%s: cannot write %s", op, problem) end
    self.file, record = file, events.record(now(), 0, protobuf.text(FILE_VERSION, "brain.Event:2")) .. record
  end
  local problem = select(2, self.file:write(record)) or select(2, self.file:flush())
  if problem then
    self:close()
    errors.raise("%s: cannot write %s: %s", op, self.path, problem)
  end
end

--- The step, and the options with `walltime` among them, from a method's last arguments.
---@param op string
---@param writer any
---@param step any
---@param options any
---@param types table<string, string>? of further options
---@return table options with `global_step` and `walltime` set
local function settings(op, writer, step, options, types)
  if getmetatable(writer) ~= Writer then errors.raise("%s: call it on a writer with a colon", op) end
  if type(step) == "table" and options == nil then step, options = nil, step end
  if type(options) == "number" then options = { walltime = options } end
  types = types or {}
  types.global_step, types.walltime = "number", "number"
  options = check.fields(op, "the options", options, types)
  return setmetatable({ global_step = check.whole(op, "global_step", step or options.global_step or 0, -2 ^ 53),
    walltime = options.walltime or now() }, { __index = options })
end

---@private
---@param op string
---@param tag any
---@param value string from dl.tensorboard.summaries
---@param when { global_step: integer, walltime: number }
function Writer:add(op, tag, value, when)
  local summary = protobuf.text(SUMMARY, protobuf.text(1, protobuf.text(1, checked_tag(op, tag)) .. value))
  self:write(op, events.record(when.walltime, when.global_step, summary))
end

--- Adds a point to the curve `tag`.
---@param tag string
---@param value number|dl.Tensor
---@param global_step integer?
---@param options? { walltime?: number }
function Writer:add_scalar(tag, value, global_step, options)
  local when = settings("add_scalar", self, global_step, options)
  self:add("add_scalar", tag, summaries.scalar("add_scalar", value), when)
end

--- Adds a point to each of several curves in one chart. Each has a subfolder.
---@param main_tag string
---@param values table<string, number|dl.Tensor> by the curve's name
---@param global_step integer?
---@param options? { walltime?: number }
function Writer:add_scalars(main_tag, values, global_step, options)
  local when = settings("add_scalars", self, global_step, options)
  check.that(type(values) == "table" and #values == 0, "add_scalars", "the values", "a table by name", values)
  for _, name in ipairs(errors.names_in(values)) do
    local folder = (checked_tag("add_scalars", main_tag) .. "_" .. checked_tag("add_scalars", name)):gsub("/", "_")
    self.curves[folder] = self.curves[folder]
      or setmetatable({ log_dir = self.log_dir .. "/" .. folder, suffix = self.suffix, curves = {} }, Writer)
    self.curves[folder]:add("add_scalars", main_tag, summaries.scalar("add_scalars", values[name]), when)
  end
end

--- Adds text, which TensorBoard shows as Markdown.
---@param tag string
---@param text string
---@param global_step integer?
---@param options? { walltime?: number }
function Writer:add_text(tag, text, global_step, options)
  local when = settings("add_text", self, global_step, options)
  self:add("add_text", checked_tag("add_text", tag) .. "/text_summary", summaries.text(text), when)
end

--- Adds a histogram of the finite values, in 64 bins of equal width unless `bins` gives their number.
---@param tag string
---@param values dl.Tensor|number[]
---@param global_step integer?
---@param options? { bins?: integer, walltime?: number }
function Writer:add_histogram(tag, values, global_step, options)
  local given = settings("add_histogram", self, global_step, options, { bins = "number" })
  self:add("add_histogram", tag, dl.scope(summaries.histogram, values, given.bins or 64), given)
end

--- Adds an image of 1, 3 or 4 channels: uint8, or else from 0 to 1.
---@param tag string
---@param image dl.Tensor
---@param global_step integer?
---@param options? { dataformats?: "CHW"|"HWC"|"HW", walltime?: number }
function Writer:add_image(tag, image, global_step, options)
  local given = settings("add_image", self, global_step, options, { dataformats = "string" })
  self:add("add_image", tag, dl.scope(summaries.image, image, given.dataformats or "CHW"), given)
end

--- Does nothing, since every event is written at once.
function Writer.flush() end

--- Closes the files. A later event starts a new one.
function Writer:close()
  if self.file then self.file:close() end
  self.file = nil
  for _, curve in pairs(self.curves) do curve:close() end
end

--- A writer of a new event file in `log_dir`, which by default is runs/TIME_HOST and then `comment`. With `purge_step`,
--- TensorBoard drops what earlier files there hold from that step on.
---@param log_dir string?
---@param options? { log_dir?: string, comment?: string, purge_step?: integer, filename_suffix?: string }
---@return dl.tensorboard.SummaryWriter
local function SummaryWriter(log_dir, options)
  local op = "SummaryWriter"
  if type(log_dir) == "table" and options == nil then log_dir, options = nil, log_dir end
  options = check.fields(op, "the options", options, { log_dir = "string", comment = "string", purge_step = "number",
    filename_suffix = "string", max_queue = "number", flush_secs = "number" })
  log_dir = log_dir or options.log_dir or ("runs/%s_%s%s"):format(os.date("%b%d_%H-%M-%S"), host_name(),
    options.comment or "")
  local writer = setmetatable({ log_dir = check.text(op, "log_dir", log_dir), curves = {},
    suffix = check.text(op, "filename_suffix", options.filename_suffix or "") }, Writer)
  local step = options.purge_step and check.whole(op, "purge_step", options.purge_step, 0)
  local start = step and events.record(now(), step, protobuf.text(SESSION_LOG, protobuf.integer(1, SESSION_START)))
  writer:write(op, start or "")
  return writer
end

return catalogue("dl.tensorboard", { SummaryWriter = SummaryWriter })
