-- A run's metrics for TensorBoard: a curve for each number in its records, by epoch or round.
local dl = require("dl")
local errors = require("dl.errors")

local board = { FOLDER = "tensorboard" }

local SUFFIX = ".metrics"

--- A function to call with the history whenever that has grown. The first call writes all of it, in place of what the
--- run wrote before it was resumed, which may have gone past the checkpoint.
---@param run_path string
---@return fun(history: table[])
function board.follower(run_path)
  local folder, written = run_path .. "/" .. board.FOLDER, 0
  local earlier = dl.io.kind(folder) == "directory" and dl.io.list_directory(folder) or {}
  for _, name in ipairs(earlier) do
    if name:sub(-#SUFFIX) == SUFFIX then dl.io.remove(folder .. "/" .. name) end
  end
  local writer = dl.tensorboard.SummaryWriter(folder, { filename_suffix = SUFFIX })
  return function(history)
    for index = written + 1, #history do
      local record = history[index]
      local unit = record.round and "round" or "epoch"
      for _, name in ipairs(errors.names_in(record)) do
        if type(record[name]) == "number" and name ~= unit then
          writer:add_scalar(name, record[name], record[unit] or index)
        end
      end
      written = index
    end
  end
end

return board
