-- Holds back what ranks print, so that it can be shown once where they print the same. It compares passages: a line
-- with the indented ones and the closing bracket that follow it, as in a tensor or a model.
local labels = require("cli.repl.labels")

---@class cli.repl.Passage
---@field lines string[]
---@field time number of its first line
---@field text string?

---@class cli.repl.Printed
---@field queues cli.repl.Passage[][] by rank, from 1
---@field count integer of the lines that are held
---@field private blanks table<integer, boolean> by rank, whether its last line was empty and has been set aside
local Printed = {}
Printed.__index = Printed

---@return cli.repl.Printed
function Printed.new() return setmetatable({ queues = {}, count = 0, blanks = {} }, Printed) end

---@private
---@param rank integer
---@param line string
---@param time number
function Printed:append(rank, line, time)
  for index = #self.queues + 1, rank + 1 do self.queues[index] = {} end
  local queue = self.queues[rank + 1]
  if not queue[1] or line:find("^[^%s)}]") then queue[#queue + 1] = { lines = {}, time = time } end
  table.insert(queue[#queue].lines, line)
  self.count = self.count + 1
end

--- An empty line waits for the rank's next, however late that comes: it may only be the start of a mark.
---@param rank integer
---@param line string
---@param time number
function Printed:add(rank, line, time)
  if self.blanks[rank] then self:append(rank, "", time) end
  self.blanks[rank] = line == ""
  if line ~= "" then self:append(rank, line, time) end
end

--- Takes back a rank's last line, if that is empty.
---@param rank integer
function Printed:drop_blank(rank) self.blanks[rank] = false end

--- For each text, how many ranks hold it, and how often each does.
---@param queues cli.repl.Passage[][]
---@return table<string, table>
local function count_holders(queues)
  local holders = {}
  for index, queue in ipairs(queues) do
    for _, passage in ipairs(queue) do
      passage.text = table.concat(passage.lines, "\n")
      local counts = holders[passage.text] or { ranks = 0 }
      holders[passage.text] = counts
      counts.ranks, counts[index] = counts.ranks + (counts[index] and 0 or 1), (counts[index] or 0) + 1
    end
  end
  return holders
end

--- Gives up all that came before `time`, as labelled lines. Each rank's passages keep their order, and one waits for
--- the ranks that have the same further on.
---@param time number
---@return string
function Printed:take(time)
  local queues, taken, output = self.queues, {}, {}
  local holders
  while true do
    local heads, is_due = {}, false
    for index, queue in ipairs(queues) do
      heads[index] = queue[(taken[index] or 0) + 1] or {}
      is_due = is_due or (heads[index].time or math.huge) < time
    end
    if not is_due then break end
    holders = holders or count_holders(queues)
    local groups, ready = labels.group(heads, "text"), {}
    for _, group in ipairs(groups) do
      if #group.ranks == holders[group.text].ranks then ready[#ready + 1] = group end
    end
    for _, group in ipairs(ready[1] and ready or { groups[1] }) do
      output[#output + 1] = labels.attach(group.ranks, group.text) .. "\n"
      local counts = holders[group.text]
      for _, rank in ipairs(group.ranks) do
        local index = rank + 1
        taken[index], counts[index] = (taken[index] or 0) + 1, counts[index] - 1
        counts.ranks = counts.ranks - (counts[index] == 0 and 1 or 0)
        self.count = self.count - #heads[index].lines
      end
    end
  end
  for index, count in pairs(taken) do queues[index] = table.move(queues[index], count + 1, #queues[index], 1, {}) end
  return table.concat(output)
end

return Printed
