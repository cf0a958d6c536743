-- Turns the value of --model, a built-in name or the user's Lua file, into a function that builds the model.
local dl = require("dl")
local errors = require("dl.errors")

---@class dl.ModelSource
---@field name string a built-in model's name, or the file's without its folder
---@field hash string? of the file's text; built-in models have none

---@param path string
---@param text string
---@return fun(...): dl.nn.Module
local function from_text(path, text)
  local chunk, problem = load(text, "@" .. path, "t")
  if not chunk then errors.raise("the model file %s is not valid Lua: %s", path, problem) end
  ---@cast chunk -nil
  -- The file runs for each model, so that one which returns a finished model still gives fresh weights.
  return function(...)
    local model = chunk()
    if not dl.nn.is_module(model) and (type(model) == "function" or (getmetatable(model) or {}).__call) then
      model = model(...)
    end
    if not dl.nn.is_module(model) then
      errors.raise("the model file %s must return a module, or a class or function that makes one; it gave %s", path,
        model == nil and "nothing" or "a " .. type(model))
    end
    return model
  end
end

--- Resolves --model, which is one of `names` from dl.models or a Lua file, to a function that makes a fresh model
--- with each call. An unknown name is a usage error, and exits.
---@param choice string one of `names`, or a path
---@param names string[] those of `dl.models` that suit the script
---@return fun(...): dl.nn.Module make passes its arguments to the constructor
---@return dl.ModelSource source
return function(choice, names)
  for _, name in ipairs(names) do
    if name == choice:lower():gsub("-", "_") then return dl.models[name], { name = name } end
  end
  if not choice:find("[./]") and dl.io.kind(choice) ~= "file" then
    local nearest = errors.nearest(choice, names)
    dl.flags.fail("--model needs a Lua file or one of %s, got '%s'%s", table.concat(names, ", "), choice,
      nearest and ("; did you mean %s?"):format(nearest) or "")
  end
  if choice:lower():find("%.safetensors$") then
    dl.flags.fail("--model needs the Lua file that defines a model, and %s holds trained weights", choice)
  end
  local text = dl.io.read_text(choice)
  return from_text(choice, text), { name = choice:match("[^/]*$"), hash = dl.io.hash(text) }
end
