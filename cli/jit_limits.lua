-- The defaults (1,000 traces, 512 KB of code) suit small programs: past either, LuaJIT discards all compiled code.
if jit.status() then
  jit.opt.start("maxtrace=16000", "maxrecord=16000", "maxside=400", "maxsnap=2000", "sizemcode=512", "maxmcode=65536")
  jit.opt.start("-fuse") -- with it, a script's comparisons could meet the fault told of at is_open() in dl/native.lua
end
