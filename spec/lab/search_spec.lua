local brackets_of = require("lab.search.brackets")
local decide = require("lab.search.decide")
local json = require("dl.train.json")
local read = require("lab.config.experiment").read
local space = require("lab.search.space")

local function config_of(searcher, hyperparameters, seed)
  searcher.metric = "loss"
  local text = json.encode({ entrypoint = "x.lua", searcher = searcher, hyperparameters = hyperparameters })
  return (read(text, "x.yaml", nil, seed or 1))
end

local function asha(trials, length, more)
  local searcher = { name = "adaptive_asha", max_trials = trials, max_length = { batches = length } }
  for key, value in pairs(more or {}) do searcher[key] = value end
  return config_of(searcher).searcher
end

local function column(list, key)
  local values = {}
  for index, item in ipairs(list) do values[index] = item[key] end
  return values
end

local function generator(seed)
  local state = seed * 7919
  return function(count)
    state = state * 48271 % 2147483647
    return state % count + 1
  end
end

describe("brackets", function()
  it("are those of Determined", function()
    for _, case in ipairs({
      { 16, 937, 4, "standard", "12: 58, 234, 937; 4: 234, 937" },
      { 16, 32, 4, "standard", "12: 2, 8, 32; 4: 8, 32" },
      { 100, 6400, 4, "standard", "70: 100, 400, 1600, 6400; 22: 400, 1600, 6400; 8: 1600, 6400" },
      { 20, 27, 3, "conservative", "12: 3, 9, 27; 5: 9, 27; 3: 27" },
      { 243, 243, 3, "aggressive", "243: 3, 9, 27, 81, 243" },
      { 1000, 1000, 10, "aggressive", "1000: 1, 10, 100, 1000" }, -- log(1000) / log(10) is below 3 in doubles
    }) do
      local parts = {}
      for index, bracket in ipairs(brackets_of(asha(case[1], case[2], { divisor = case[3], mode = case[4] }))) do
        parts[index] = bracket.trials .. ": " .. table.concat(bracket.rungs, ", ")
      end
      assert.equal(case[5], table.concat(parts, "; "))
    end
  end)

  it("share out the trials that run at once", function()
    local function concurrent(limit)
      return column(brackets_of(asha(100, 6400, { max_concurrent_trials = limit })), "concurrent")
    end
    assert.same({ 8, 8, 8 }, concurrent(0))
    assert.same({ 1, 1, 1 }, concurrent(2))
    assert.same({ 3, 3, 2 }, concurrent(8))
  end)

  it("can be given directly", function()
    assert.same({ { 4, 16, 64 }, { 64 } }, column(brackets_of(asha(8, 64, { bracket_rungs = { 1, 3 } })), "rungs"))
  end)
end)

describe("hyperparameters", function()
  local function grid(entry)
    local config, values = config_of({ name = "grid" }, { x = entry }), {}
    for number = 1, config.searcher.max_trials do values[number] = space.trial(config, number).x end
    return values
  end

  it("lie on a grid", function()
    assert.same({ 0, 0.25, 0.5, 0.75, 1 }, grid({ type = "double", minval = 0, maxval = 1, count = 5 }))
    assert.same({ 2 }, grid({ type = "double", minval = 1, maxval = 3, count = 1 }))
    assert.same({ -5, -3, 0 }, grid({ type = "int", minval = -5, maxval = 0, count = 3 }))
    assert.same({ 0, 3, 5 }, grid({ type = "int", minval = 0, maxval = 5, count = 3 }))
    assert.same({ 1, 2, 3 }, grid({ type = "int", minval = 1, maxval = 3, count = 100 }))
    assert.same({ 0.25, 1, 4 }, grid({ type = "log", base = 2, minval = -2, maxval = 2, count = 3 }))
    assert.same({ true, false }, grid({ type = "categorical", vals = { true, false } }))
  end)

  it("cover a grid's product once", function()
    local config, seen = config_of({ name = "grid" }, { a = { type = "int", minval = 1, maxval = 3, count = 3 }, k = 7,
      nested = { b = { type = "categorical", vals = { "x", "y" } } } }), {}
    for number = 1, config.searcher.max_trials do
      local values = space.trial(config, number)
      seen[number] = values.a .. values["nested.b"] .. values.k
    end
    assert.same({ "1x7", "1y7", "2x7", "2y7", "3x7", "3y7" }, seen)
  end)

  it("are drawn evenly, independently and from the seed alone", function()
    local ranges = { a = { type = "int", minval = 0, maxval = 3 },
      b = { type = "log", base = 2, minval = 0, maxval = 4 } }
    local config, counts = config_of({ name = "random", max_trials = 1 }, ranges), {}
    for number = 1, 8000 do
      local values = space.trial(config, number)
      local cell = 4 * values.a + math.floor(math.log(values.b, 2)) + 1
      counts[cell] = (counts[cell] or 0) + 1
    end
    assert.equal(16, table.maxn(counts))
    for cell = 1, 16 do assert.near(500, counts[cell], 90) end
    ranges.added = { type = "double", minval = 0, maxval = 1 }
    assert.equal(space.trial(config, 5).b, space.trial(config_of({ name = "random", max_trials = 9 }, ranges), 5).b)
    assert.not_equal(space.trial(config, 5).b,
      space.trial(config_of({ name = "random", max_trials = 9 }, ranges, 2), 5).b)
  end)
end)

--- Runs a search in which trials report in a random order, and checks each decision against the rules as a searcher
--- with state would apply them: a list of results for each rung, kept sorted.
local function simulate(searcher, pick)
  local brackets, trials, order, boards, sign = brackets_of(searcher), {}, 0, {}, searcher.smaller_is_better and 1 or -1
  local expected
  while true do
    local decisions, training, counts = decide(searcher, brackets, trials), {}, {}
    assert.same({ expected }, decisions.promote)
    for _, trial in ipairs(decisions.promote) do trial.rung, trial.phase = trial.rung + 1, "training" end
    for _, trial in ipairs(decisions.close) do trial.phase = "closed" end
    for _, bracket in ipairs(decisions.create) do
      trials[#trials + 1] = { bracket = bracket, rung = 1, phase = "training", results = {} }
    end
    for _, trial in ipairs(trials) do
      if trial.phase == "training" then
        training[#training + 1], counts[trial.bracket] = trial, (counts[trial.bracket] or 0) + 1
        assert(counts[trial.bracket] <= brackets[trial.bracket].concurrent)
      end
    end
    if not training[1] then return trials, brackets end

    local trial, fate = training[pick(#training)], pick(12)
    local key, score = trial.bracket .. " " .. trial.rung, fate == 1 and math.huge or pick(6)
    boards[key], order, expected = boards[key] or {}, order + 1, nil
    if fate == 2 and trial.rung == 1 then
      trial.phase, trial.invalid = "closed", true
    else
      local board, place = boards[key], 1
      while board[place] and (board[place].score < score or board[place].score == score and not searcher.stop_once) do
        place = place + 1
      end
      table.insert(board, place, { trial = trial, score = score, rung = trial.rung })
      trial.phase = fate == 1 and "closed" or "waiting"
      trial.results[trial.rung] = fate ~= 1 and { value = sign * score, order = order } or nil
      local places = math.floor(#board / searcher.divisor)
      if searcher.stop_once then
        expected = place <= math.max(1, places) and fate ~= 1 and trial or nil
      else
        for index = 1, places do
          local entry = board[index]
          if entry.score < math.huge and entry.trial.rung == entry.rung then expected = entry.trial end
        end
      end
      if trial.rung == #brackets[trial.bracket].rungs then expected = nil end
    end
  end
end

describe("ASHA", function()
  it("promotes and stops by the rules, makes all its trials, and closes none that could still go on", function()
    for seed = 1, 150 do
      local pick = generator(seed)
      local searcher = asha(pick(50), pick(300), { divisor = ({ 1.5, 2, 3, 4 })[pick(4)], stop_once = pick(2) == 1,
        mode = ({ "aggressive", "standard", "conservative" })[pick(3)], smaller_is_better = pick(2) == 1,
        max_concurrent_trials = pick(8) - 1 })
      local trials, brackets = simulate(searcher, pick)
      local counts, total = {}, 0
      for _, trial in ipairs(trials) do
        assert.equal("closed", trial.phase)
        if not trial.invalid then counts[trial.bracket], total = (counts[trial.bracket] or 0) + 1, total + 1 end
      end
      assert.same(column(brackets, "trials"), counts)
      assert.equal(searcher.max_trials, total)
    end
  end)

  it("does not replace invalid trials for ever", function()
    local searcher, trials = asha(2, 8), {}
    repeat
      local created = decide(searcher, brackets_of(searcher), trials).create
      for _, bracket in ipairs(created) do
        trials[#trials + 1] = { bracket = bracket, rung = 1, phase = "closed", invalid = true, results = {} }
      end
    until not created[1]
    assert.equal(22, #trials)
  end)
end)
