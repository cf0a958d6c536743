--- A profile as text: its totals, a table by op and a table by layer.

local MOST_OPS, MOST_LAYERS, WIDEST_OP = 30, 60, 60
local PASSES = { "forward", "backward", "update" }

--- The sums of some entries.
---@class dl.profiler.Sum
---@field names string[]
---@field first integer the position of its first entry
---@field calls number
---@field seconds number
---@field flops number
---@field bytes number
---@field passes table<string, dl.profiler.Sum>

---@param names string[]
---@param first integer
---@return dl.profiler.Sum
local function new_sum(names, first)
  return { names = names, first = first, calls = 0, seconds = 0, flops = 0, bytes = 0, passes = {} }
end

---@param sum dl.profiler.Sum
---@param entry dl.profiler.Entry
local function add(sum, entry)
  sum.calls, sum.seconds = sum.calls + entry.calls, sum.seconds + entry.seconds
  sum.flops, sum.bytes = sum.flops + entry.flops, sum.bytes + entry.bytes
end

--- Adds up the entries that have the same names. Returns the `most` that took longest, longest first.
---@param entries dl.profiler.Entry[]
---@param most integer
---@param names_of fun(entry: dl.profiler.Entry): string[]
---@return dl.profiler.Sum[] sums
---@return string? rest a line about those that were left out
local function gather(entries, most, names_of)
  local sums, by_key = {}, {}
  for position, entry in ipairs(entries) do
    local names = names_of(entry)
    local key = table.concat(names, "\0")
    if not by_key[key] then
      by_key[key] = new_sum(names, position)
      sums[#sums + 1] = by_key[key]
    end
    local sum = by_key[key]
    sum.passes[entry.pass] = sum.passes[entry.pass] or new_sum(names, position)
    add(sum, entry)
    add(sum.passes[entry.pass], entry)
  end
  table.sort(sums, function(a, b) return a.seconds > b.seconds or a.seconds == b.seconds and a.first < b.first end)
  local count, seconds = #sums - most, 0
  for _ = 1, count do
    seconds = seconds + table.remove(sums).seconds
  end
  return sums, count > 0 and ("and %d more, with %.3f ms"):format(count, 1000 * seconds) or nil
end

--- Billions a second, or nothing where there is no count.
---@param amount number
---@param seconds number
---@return string
local function rate(amount, seconds)
  return amount > 0 and seconds > 0 and ("%.1f"):format(amount / seconds / 1e9) or ""
end

---@param part number
---@param whole number
---@return string
local function share(part, whole) return ("%.1f%%"):format(whole > 0 and 100 * part / whole or 0) end

---@param names string[]
---@param sum dl.profiler.Sum
---@param whole number the seconds of all kernels
---@return string[]
local function cells(names, sum, whole)
  local row = { unpack(names) }
  for _, figure in ipairs({ ("%d"):format(sum.calls), ("%.3f"):format(1000 * sum.seconds), share(sum.seconds, whole),
    rate(sum.flops, sum.seconds), rate(sum.bytes, sum.seconds) }) do
    row[#row + 1] = figure
  end
  return row
end

--- Appends a table whose first columns, `headings`, hold names and whose others hold figures.
---@param lines string[]
---@param headings string[]
---@param rows string[][]
---@param rest string?
local function append_table(lines, headings, rows, rest)
  local name_count, widths = #headings, {}
  table.insert(rows, 1, table.move({ "Kernels", "ms", "Share", "GFLOP/s", "GB/s" }, 1, 5, name_count + 1, headings))
  ---@param cell string
  ---@return integer characters
  local function width(cell) return #cell:gsub("[\128-\191]", "") end
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      widths[column] = math.max(widths[column] or 0, width(cell))
    end
  end
  lines[#lines + 1] = ""
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      local padding = (" "):rep(widths[column] - width(cell))
      row[column] = (column <= name_count and cell .. padding or padding .. cell):gsub("%c", "?")
    end
    lines[#lines + 1] = table.concat(row, "  "):match("^(.-) *$")
  end
  lines[#lines + 1] = rest
end

---@param report dl.profiler.Report
---@return string
return function(report)
  local seconds, whole, planning = report.seconds, report.kernel_seconds, report.planning_seconds
  local outside = math.max(0, seconds - whole - planning)
  local lines = {
    ("Profile of %.1f ms: %.1f in kernels (%s), %.1f planning (%s), %.1f in Lua, the engine and files (%s)"):format(
      1000 * seconds, 1000 * whole, share(whole, seconds), 1000 * planning, share(planning, seconds), 1000 * outside,
      share(outside, seconds)),
  }
  if #report.entries == 0 then return lines[1] end
  local on_gpu = false
  for _, entry in ipairs(report.entries) do
    on_gpu = on_gpu or entry.device ~= "cpu"
  end
  lines[2] = on_gpu and "The GPU ran without graphs and was waited for after each kernel, so small kernels look slow"
    or nil

  local rows = {}
  local sums, rest = gather(report.entries, MOST_OPS, function(entry)
    local op = #entry.op > WIDEST_OP and entry.op:sub(1, WIDEST_OP - 3) .. "..." or entry.op
    return { op, entry.kernel .. (on_gpu and " on " .. entry.device or ""), entry.pass }
  end)
  for index, sum in ipairs(sums) do
    rows[index] = cells(sum.names, sum, whole)
  end
  append_table(lines, { "Op", "Kernel", "Pass" }, rows, rest)

  rows = {}
  sums, rest = gather(report.entries, MOST_LAYERS, function(entry) return { entry.layer } end)
  table.sort(sums, function(a, b)
    if a.names[1] == "" or b.names[1] == "" then return a.names[1] ~= "" end
    return a.first < b.first
  end)
  for _, sum in ipairs(sums) do
    local layer = sum.names[1] == "" and "(no layer)" or sum.names[1]
    for _, pass in ipairs(PASSES) do
      rows[#rows + 1] = sum.passes[pass] and cells({ layer, pass }, sum.passes[pass], whole)
    end
  end
  append_table(lines, { "Layer", "Pass" }, rows, rest)
  return table.concat(lines, "\n")
end
