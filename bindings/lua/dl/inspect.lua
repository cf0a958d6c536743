--- `dlrun inspect FILE...`: what tensor files hold.
local dl = require("dl")
local errors = require("dl.errors")
local native = require("dl.native")
local printable = require("dl.printable")
local tensor_files = require("dl.io.tensor_files")

local USAGE = [[
Usage: dlrun inspect FILE...

Lists the tensors of data and model files, with their types, shapes and ranges, and the metadata.]]

local MAX_VALUE_LENGTH = 100
--- Larger entries are listed without their range, so that inspecting stays quick and small.
local MAX_SUMMARY_ELEMENTS = 2 ^ 24
--- The same for all entries of a PyTorch checkpoint, whose views may show the same values again and again.
local MAX_CHECKPOINT_BYTES, MAX_CHECKPOINT_ELEMENTS = 2 ^ 30, 2 ^ 28

---@param problem any
---@return string
local function cause_of(problem)
  return printable(tostring(problem):match("load: (.*)") or tostring(problem))
end

---@param count number
---@param singular string
---@param plural string
---@return string
local function counted(count, singular, plural)
  local digits = ("%.0f"):format(count):reverse():gsub("(%d%d%d)", "%1,"):reverse():gsub("^,", "")
  return digits .. " " .. (count == 1 and singular or plural)
end

--- The range and mean of the finite values, and a count of the others.
---@param x dl.Tensor
---@return string
local function summarize(x)
  x = x:to("float64")
  if x:numel() == 1 then return ("%.7g"):format(x:item()) end
  local finite = x:abs():lt(math.huge)
  local count, missing = finite:sum():item(), x:ne(x):sum():item()
  local parts = {}
  if count > 0 then
    parts[1] = ("min %.5g, mean %.5g, max %.5g"):format(dl.where(finite, x, math.huge):min():item(),
      dl.where(finite, x, 0):sum():item() / count, dl.where(finite, x, -math.huge):max():item())
  end
  if missing > 0 then parts[#parts + 1] = counted(missing, "NaN", "NaN") end
  local infinite = x:numel() - count - missing
  if infinite > 0 then parts[#parts + 1] = counted(infinite, "infinite", "infinite") end
  return table.concat(parts, ", ")
end

--- The first and last of some Unix times.
---@param times dl.Tensor
---@return string
local function span(times)
  local known, ends = times:eq(times), {}
  local first, last = dl.where(known, times, math.huge):min(), dl.where(known, times, -math.huge):max()
  for index, time in ipairs({ first:item(), last:item() }) do
    ends[index] = tostring(os.date("!%Y-%m-%d %H:%M:%S", math.floor(time))):gsub(" 00:00:00$", "")
  end
  return ("from %s to %s"):format(ends[1], ends[2])
end

---@param entry dl.io.Entry
---@param remark_on fun(name: string): string
---@return { name: string, kind: string, remark: string, elements: number, damaged?: boolean }
local function describe(entry, remark_on)
  local row = { name = entry.name == "" and "(array)" or printable(entry.name), kind = "-", remark = "", elements = 0 }
  if entry.problem then
    row.remark = "no tensor: " .. printable(entry.problem)
    return row
  end
  local sizes = {}
  row.elements = 1
  for dim, size in ipairs(entry.shape) do sizes[dim], row.elements = ("%.0f"):format(size), row.elements * size end
  row.kind = ("%s [%s]"):format(entry.dtype, table.concat(sizes, ", "))
  if row.elements > 0 and row.elements <= MAX_SUMMARY_ELEMENTS then
    local ok, summary = pcall(dl.scope, function() return remark_on(entry.name) end)
    row.remark, row.damaged = ok and summary or cause_of(summary), not ok
  end
  return row
end

--- Says what load_prices makes of a CSV file, unless it has no prices at all.
---@param path string
---@param lines string[]
local function add_prices(path, lines)
  local ok, bars, warnings = pcall(dl.io.load_prices, path, { device = "cpu", quiet = true })
  if ok then
    lines[#lines + 1] = ("  as prices: %s %s"):format(counted(bars.time:numel(), "bar", "bars"), span(bars.time))
    for _, warning in ipairs(warnings) do lines[#lines + 1] = "    " .. printable(warning:sub(#path + 3)) end
  elseif not tostring(bars):find("has no column of") and not tostring(bars):find("has no header") then
    lines[#lines + 1] = "  as prices: " .. cause_of(bars)
  end
end

---@param metadata table<string, string>
---@param lines string[]
local function add_metadata(metadata, lines)
  local keys = errors.names_in(metadata)
  if #keys > 0 then lines[#lines + 1] = "  metadata:" end
  for _, key in ipairs(keys) do
    local value = metadata[key]
    if #value > MAX_VALUE_LENGTH * (key:find("^warning %d$") and 5 or 1) then
      local start = value:sub(1, MAX_VALUE_LENGTH):gsub("[\192-\255][\128-\191]*$", "")
      value = ("%s... (%s)"):format(start, counted(#value, "byte", "bytes"))
    end
    lines[#lines + 1] = ("    %s = %s"):format(printable(key), printable(value))
  end
end

---@param shape integer[]
---@return number
local function count_of(shape)
  local count = 1
  for _, size in ipairs(shape) do count = count * size end
  return count
end

--- Whether a checkpoint is small enough to be read whole, which reads each storage once.
---@param path string
---@param entries dl.io.Entry[]
---@return boolean
local function is_modest(path, entries)
  local file, elements = assert(io.open(path, "rb")), 0
  local bytes = file:seek("end")
  file:close()
  for _, entry in ipairs(entries) do elements = elements + count_of(entry.shape or {}) end
  return bytes <= MAX_CHECKPOINT_BYTES and elements <= math.min(MAX_CHECKPOINT_ELEMENTS, MAX_SUMMARY_ELEMENTS + bytes)
end

---@param path string
---@return boolean
local function is_exported(path)
  local magic = require("dl.export.file").MAGIC
  local file = native.io().dlr_path_kind_of(path) == native.C.DLR_PATH_FILE and io.open(path, "rb")
  if not file then return false end
  local start = file:read(#magic)
  file:close()
  return start == magic
end

--- A model that dl.export wrote.
---@param path string
---@return string
local function report_exported(path)
  local model, describe_entry = dl.export.load(path), require("dl.export.loaded").describe
  local lines, elements, width, uses, ops = { "" }, 0, 0, {}, {}
  for _, weight in ipairs(model.weights) do
    elements, width = elements + count_of(weight.shape), math.max(width, math.min(#weight.name, 60))
  end
  lines[1] = ("%s: exported model, %s, %s, %s"):format(path, counted(#model.ops, "op", "ops"),
    counted(#model.weights, "weight", "weights"), counted(elements, "value", "values"))
  for _, kind in ipairs({ "inputs", "outputs", "weights" }) do
    if model[kind][1] then lines[#lines + 1] = ("  %s:"):format(kind) end
    for _, entry in ipairs(model[kind]) do
      lines[#lines + 1] = ("    %s%s  %s"):format(entry.name, (" "):rep(width - #entry.name), describe_entry(entry))
    end
  end
  for _, name in ipairs(model.ops) do uses[name] = (uses[name] or 0) + 1 end
  for index, name in ipairs(errors.names_in(uses)) do ops[index] = ("%d %s"):format(uses[name], name) end
  if ops[1] then lines[#lines + 1] = "  ops: " .. table.concat(ops, ", ") end
  add_metadata(model.metadata, lines)
  return table.concat(lines, "\n")
end

---@param path string
---@return string report, boolean sound
local function report(path)
  if is_exported(path) then return report_exported(path), true end
  local rows, name_width, kind_width, elements, sound = {}, 0, 0, 0, true
  local entries, format, metadata = dl.io.list(path), dl.io.format(path), dl.io.metadata(path)
  -- One column of a CSV file costs as much as all.
  local columns = format == "csv" and dl.io.load(path, { device = "cpu", quiet = true })
  local views = format == "pytorch" and is_modest(path, entries) and tensor_files.load_flat(path)
  local function remark_on(name)
    if format == "pytorch" then return views and summarize(views[name]) or "" end
    if not columns then return summarize(dl.io.load(path, name, { device = "cpu" })) end
    return (metadata["unit of " .. name] == "Unix seconds" and span or summarize)(columns[name])
  end
  for index, entry in ipairs(entries) do
    local row = describe(entry, remark_on)
    rows[index], elements, sound = row, elements + row.elements, sound and not row.damaged
    name_width, kind_width = math.max(name_width, #row.name), math.max(kind_width, #row.kind)
  end
  local lines = {
    ("%s: %s, %s, %s"):format(path, format, counted(#rows, "entry", "entries"),
      counted(elements, "value", "values")),
  }
  local layout = ("  %%-%ds  %%-%ds  %%s"):format(math.min(name_width, 60), math.min(kind_width, 60))
  for _, row in ipairs(rows) do lines[#lines + 1] = layout:format(row.name, row.kind, row.remark):match("^.*%S") end
  add_metadata(metadata, lines)
  if columns then add_prices(path, lines) end
  return table.concat(lines, "\n"), sound
end

--- Reports on every file, even after one fails.
---@param paths string[]
---@return integer status 0, or 1 if a file could not be read in full
return function(paths)
  if paths[1] == "--help" or paths[1] == "-h" then
    print(USAGE)
    return 0
  end
  local status = 0
  for _, path in ipairs(paths) do
    local ok, text, sound = pcall(report, path)
    if ok then
      print(text)
    else
      io.stdout:flush()
      io.stderr:write("dlrun inspect: ", cause_of(text), "\n")
    end
    if not sound then status = 1 end
  end
  return status
end
