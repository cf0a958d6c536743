-- What a search does next. It is a function of the trials and their results alone, so the searcher has no state that
-- a crash could lose.

---@class lab.SearchTrial
---@field bracket integer
---@field rung integer that it trains towards, waits at or ended at
---@field phase "training"|"waiting"|"closed"
---@field invalid any it is replaced, and counts for nothing
---@field results table<integer, { value: number, order: integer }> by rung

---@class lab.Decisions
---@field promote lab.SearchTrial[] to their next rung
---@field close lab.SearchTrial[]
---@field create integer[] a bracket for each new trial

--- The results at a rung, the best first. A trial that ended on its way there has the worst.
---@param trials lab.SearchTrial[]
---@param rung integer
---@param searcher lab.SearcherConfig
---@return { trial: lab.SearchTrial, score: number }[]
local function standings(trials, rung, searcher)
  local list, sign = {}, searcher.smaller_is_better and 1 or -1
  for index, trial in ipairs(trials) do
    local result = trial.results[rung]
    if result then
      -- A tie favours the earlier result under promotion, and the newcomer under stopping.
      list[#list + 1] = { trial = trial, score = sign * result.value,
        tie = result.order * (searcher.stop_once and -1 or 1) }
    elseif trial.rung == rung and trial.phase == "closed" then
      list[#list + 1] = { trial = trial, score = math.huge, tie = index }
    end
  end
  table.sort(list, function(a, b) return a.score < b.score or a.score == b.score and a.tie < b.tie end)
  return list
end

--- Promotes and closes the waiting trials of one bracket.
---@param searcher lab.SearcherConfig
---@param rung_count integer
---@param trials lab.SearchTrial[]
---@param unborn integer trials that it has yet to make
---@param decisions lab.Decisions
---@return integer training how many trials then train
local function judge(searcher, rung_count, trials, unborn, decisions)
  local coming, training = unborn, 0 -- `coming` bounds the results that the rung may still get
  for rung = 1, rung_count do
    for _, trial in ipairs(trials) do
      if trial.rung == rung and trial.phase == "training" then coming, training = coming + 1, training + 1 end
    end
    local list, is_last = standings(trials, rung, searcher), rung == rung_count
    local places = is_last and 0 or math.floor(#list / searcher.divisor)
    local hopes = (is_last or searcher.stop_once) and 0 or math.floor((#list + coming) / searcher.divisor)
    if searcher.stop_once and not is_last then places = math.max(1, places) end
    for place, entry in ipairs(list) do
      if entry.trial.rung == rung and entry.trial.phase == "waiting" then
        if place <= places then
          table.insert(decisions.promote, entry.trial)
          coming, training = coming + 1, training + 1
        elseif place <= hopes then
          coming = coming + 1
        else
          table.insert(decisions.close, entry.trial)
        end
      end
    end
  end
  return training
end

--- The search is over once this decides nothing and all trials are closed.
---@param searcher lab.SearcherConfig
---@param brackets lab.Bracket[]
---@param trials lab.SearchTrial[]
---@return lab.Decisions
return function(searcher, brackets, trials)
  local decisions = { promote = {}, close = {}, create = {} }
  -- A grid has no other point to offer, and a script that takes nothing must not be tried for ever.
  local replacements = (searcher.name == "grid" or searcher.name == "single") and 0 or 10 * searcher.max_trials
  local members = {}
  for index = 1, #brackets do members[index] = {} end
  for _, trial in ipairs(trials) do
    if trial.invalid and replacements > 0 then
      replacements = replacements - 1
    else
      table.insert(members[trial.bracket], trial)
    end
  end
  for index, bracket in ipairs(brackets) do
    local unborn = bracket.trials - #members[index]
    local training = judge(searcher, math.max(1, #bracket.rungs), members[index], unborn, decisions)
    for _ = 1, math.min(unborn, bracket.concurrent - training) do table.insert(decisions.create, index) end
  end
  return decisions
end
