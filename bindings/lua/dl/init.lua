--- The dl package: all of torch.* and torch.nn.functional.* that we have. Its larger parts load on first use.
local dl = require("dl.namespace")
local errors = require("dl.errors")

require("dl.runtime")
require("dl.devices")
require("dl.scopes")
for name in
  ([[properties factories views conversions pointwise reductions autograd operators indexing random products
     network recurrent attention composed statistics dlpack]]):gmatch("%S+")
do
  require("dl.ops." .. name)
end

dl.concat, dl.inference_mode = dl.cat, dl.no_grad

local PARTS = { "nn", "optim", "models", "io", "plot", "flags", "progress", "train", "summary", "cuda", "parallel",
  "datasets", "transforms", "profiler", "config", "export", "tensorboard", "help", "autograd" }

return setmetatable(dl, {
  __members = PARTS, -- for the REPL's completion
  __index = function(_, name)
    if name == "save" or name == "load" then errors.raise("dl has no '%s'; did you mean 'dl.io.%s'?", name, name) end
    local names = errors.names_in(dl)
    for _, part in ipairs(PARTS) do
      if part == name then
        dl[name] = require("dl." .. name)
        return dl[name]
      end
      names[#names + 1] = part
    end
    errors.raise("dl has no '%s'%s", tostring(name), errors.suggest_member(tostring(name), names))
  end,
})
