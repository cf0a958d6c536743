-- A trial that trains nothing, and so takes milliseconds. It keeps to the contract of docs/lab.md. Its validation_loss
-- is `quality` + 1 / epoch, and it notes each start and epoch in OUT/ledger. Further flags:
--   --fate FATE       in epoch 2: crash, crash_once, killed, nan, usage, invalid or early (status 0)
--                     throughout: silent
--                     on SIGTERM: deaf, content (status 0) or slow (it saves once OUT/may-save exists)
--   --gate PATH       epoch 2 waits until this exists
--   --pause SECONDS   for each epoch
local disk = require("lab.disk")
local ffi = require("ffi")
local system = require("lab.system")

ffi.cdef([[
  int sigprocmask(int how, const uint64_t *signals, void *before);
  int sigpending(uint64_t *signals);
]])
local SIGTERM_BIT, STATUSES = 2 ^ 14, { early = 0, usage = 2, invalid = 65 }
ffi.C.sigprocmask(0, ffi.new("uint64_t[16]", { SIGTERM_BIT, 0 }), nil)

local flags = {}
for _, word in ipairs(arg) do
  local name, value = word:match("^%-%-([^=]+)=?(.*)$")
  flags[name] = value:find("^%d") and tonumber(value) or value
end
local out, fate = flags.out, flags.fate

local function stop_if_asked()
  local pending = ffi.new("uint64_t[16]")
  ffi.C.sigpending(pending)
  if pending[0] ~= SIGTERM_BIT or fate == "deaf" then return end
  if fate == "slow" then
    while not disk.kind(out .. "/may-save") do system.sleep(0.02) end
    disk.append_line(out .. "/ledger", "saved")
  end
  os.exit(fate == "content" and 0 or 75)
end

--- The lab tells by their dates which checkpoint goes with which metrics, and the clock of files ticks slowly. So this
--- waits for a later date than that of the file `after`.
local function put(name, text, after)
  local earlier = after and disk.status(out .. "/" .. after)
  while true do
    local file = assert(io.open(out .. "/.new", "w"))
    file:write(text)
    file:close()
    if not earlier or disk.status(out .. "/.new").modified > earlier.modified then break end
    system.sleep(0.001)
  end
  assert(os.rename(out .. "/.new", out .. "/" .. name))
end

local done = flags.resume and tonumber(disk.read(out .. "/checkpoint.safetensors") or "") or 0
disk.append_line(out .. "/ledger", "start")
put("process.json", require("dl.train.json").encode({ pid = system.pid(), cores = system.cores(), flags = flags,
  environment = system.environment() }))
for epoch = done + 1, flags.stop_after or flags.epochs or 2 do
  if epoch == 2 then
    while flags.gate and not disk.kind(flags.gate) do
      system.sleep(0.02)
      stop_if_asked()
    end
    if fate == "crash" or fate == "crash_once" and not flags.resume then error("the trial broke", 0) end
    if fate == "killed" then system.signal(system.pid(), system.SIGKILL) end
    if STATUSES[fate] then os.exit(STATUSES[fate]) end
  end
  system.sleep(flags.pause or 0)
  local lines = {}
  for index = 1, fate == "silent" and 0 or epoch do
    lines[index] = ('{"epoch":%d,"step":%d,"train_loss":%.17g,"validation_loss":%s}\n'):format(index, 10 * index,
      1 / index, fate == "nan" and index == 2 and "NaN" or ("%.17g"):format((flags.quality or 0) + 1 / index))
  end
  put("checkpoint.safetensors", epoch, "metrics.jsonl")
  disk.append_line(out .. "/ledger", epoch)
  put("metrics.jsonl", table.concat(lines)) -- last of the files, since specs kill or move a trial on seeing it
  print("epoch " .. epoch)
  stop_if_asked()
end
