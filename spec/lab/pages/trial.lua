-- A trial for the browser to watch. It has an epoch for each line of the file --gate, and ends only when it is stopped.
-- Its validation_loss is --quality + 1 / epoch, and it puts --note into its log, a metric's name and a picture.
local disk = require("lab.disk")
local json = require("dl.train.json")
local system = require("lab.system")

local flags = {}
for _, word in ipairs(arg) do
  local name, value = word:match("^%-%-([^=]+)=?(.*)$")
  flags[name] = tonumber(value) or value
end

local shown = 0
for _ = 1, 6000 do
  local epochs, lines = select(2, disk.read(flags.gate):gsub("\n", "")), {}
  for epoch = 1, epochs > shown and epochs or 0 do
    lines[epoch] = json.encode({ epoch = epoch, validation_loss = flags.quality + 1 / epoch, [flags.note] = epoch })
  end
  if lines[1] then
    disk.write(flags.out .. "/a #1?.svg", ([[<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="9">
      <script>console.error("the picture ran")</script></svg>]]):format(epochs))
    disk.write(flags.out .. "/metrics.jsonl", table.concat(lines, "\n") .. "\n")
    io.write(("50%%\r\27[1mepoch %d\27[0m %s\n"):format(epochs, flags.note))
    io.flush()
    shown = epochs
  end
  system.sleep(0.1)
end
