-- The REPL in a process that runs entries; docs/repl.md describes it. With -np, front.lua is what the user talks to.
local Session = require("cli.repl.session")
local interrupts = require("cli.repl.interrupts")

---@param host cli.Host
---@param is_rank boolean
---@param prelude fun(session: cli.repl.Session)? runs the script or the code of the command line
---@return integer status
return function(host, is_rank, prelude)
  local session = Session.new(host.modules)
  local function start()
    return session:attempt(function()
      if prelude then prelude(session) end
    end)
  end
  if is_rank then return require("cli.repl.ranks")(host, session, start) end
  if host.interactive then interrupts.listen(host, "SIGINT") end
  local function run(action) return { results = { interrupts.during(action) } } end
  return require("cli.repl.console")(host, {
    start = function() return run(start) end,
    execute = function(source, width)
      return run(function() return session:execute(source, width) end)
    end,
    complete = function(text) return session:complete(text) end,
  }, host.interactive)
end
