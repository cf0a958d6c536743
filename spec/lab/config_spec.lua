local command = require("lab.experiments.command")
local files = require("spec.support.files")
local read = require("lab.config.experiment").read
local space = require("lab.search.space")
local split = require("lab.config.job").split
local support = require("spec.lab.support")

local BASE = "entrypoint: x.lua\nsearcher:\n  name: single\n  metric: loss\n"
local ASHA = BASE:gsub("single", "adaptive_asha") .. "  max_trials: 4\n"

local function problem_of(text, ...)
  local ok, refusal = pcall(read, text, "c.yaml", { ... }, 1)
  assert.is_false(ok)
  assert.equal(400, refusal.status, tostring(refusal))
  return refusal.message
end

describe("a configuration", function()
  it("gives the line and key of a fault", function()
    for _, case in ipairs({
      { "", "c.yaml:1: needs the key entrypoint" },
      { "- 1", "c.yaml:1: expected keys with their values, got a list" },
      { BASE .. "  max_trails: 3", "c.yaml:5: searcher.max_trails: unknown key; did you mean 'max_trials'?" },
      { BASE .. "max_restarts: -1", "c.yaml:5: max_restarts: expected a whole number from 0 to 1000, got -1" },
      { BASE .. "  max_length: 5", "c.yaml:5: searcher.max_length: expected one unit" },
      { BASE .. "  max_length: {records: 5}", "c.yaml:5: searcher.max_length: a length in records needs" },
      { BASE .. "data: " .. ("x"):rep(1e5), "c.yaml:5: data: goes into a variable" },
      { BASE .. "\tname: x", "c.yaml:5: not valid YAML" },
      { BASE:gsub("single", "random"), "c.yaml:2: searcher: needs the key max_trials" },
      { ASHA, "c.yaml:2: searcher: adaptive_asha needs either max_length" },
      { ASHA .. "  divisor: 1", "c.yaml:6: searcher.divisor: expected a number above 1" },
      { BASE .. "hyperparameters:\n  lr: {type: log, minval: 1, maxval: 400}",
        ":6: hyperparameters.lr.maxval: is an exponent" },
      { BASE .. "hyperparameters:\n  lr: {type: int, minval: 2, maxval: 1}",
        ":6: hyperparameters.lr.minval: is above maxval" },
      { BASE .. "hyperparameters:\n  lr: {type: float}", ":6: hyperparameters.lr.type: expected one of const," },
      { BASE .. "hyperparameters:\n  lr: .nan", ":6: hyperparameters.lr: expected a finite number" },
      { BASE .. "hyperparameters:\n  x: {type: categorical, vals: []}",
        ":6: hyperparameters.x.vals: needs at least one" },
      { BASE .. "hyperparameters:\n  out: /", ":6: hyperparameters.out: the lab sets --out itself" },
      { BASE .. "hyperparameters:\n  'a b': 1", ":6: hyperparameters.a b: a name becomes a flag" },
      { BASE .. "hyperparameters:\n  global_batch_size: 2\nresources: {slots_per_trial: 4}",
        "whole numbers of at least 4" },
      { BASE:gsub("single", "grid") .. "hyperparameters:\n  x: {type: int, minval: 1, maxval: 2}",
        ":6: hyperparameters.x: needs the key count" },
      { BASE .. "bind_mounts:\n- host_path: /a:b\n  container_path: /c",
        ":6: bind_mounts.host_path: expected an absolute path" },
      { BASE .. "environment:\n  image: --privileged", ":6: environment.image: expected an image's name" },
      { BASE .. "environment:\n  environment_variables:\n  - A B",
        ":7: environment.environment_variables: expected NAME=value" },
      { BASE .. "slurm:\n  sbatch_args: [--job=x]", ":6: slurm.sbatch_args: the lab sets --job itself" },
      { BASE .. "slurm:\n  sbatch_args: [-p a other.sh]", ":6: slurm.sbatch_args: expected options only" },
      { BASE:gsub("x.lua", "x.lua --data ~/scenes"), ":1: entrypoint: no shell reads this line" },
    }) do
      assert.matches(case[2], problem_of(case[1]), 1, true)
    end
  end)

  it("names the feature that it lacks", function()
    assert.matches("the searcher pbt is not supported", problem_of(BASE:gsub("single", "pbt") .. "  num_rounds: 3"))
    assert.matches("another trial's weights is not supported", problem_of(BASE .. "  source_trial_id: 3"))
    assert.matches("other than shared_fs is not", problem_of(BASE .. "checkpoint_storage: {bucket: b, type: s3}"))
    assert.matches("Kubernetes is not supported", problem_of(BASE .. "environment: {pod_spec: {}}"))
  end)

  it("notes where a trial will differ from what is written", function()
    local function notes(text) return table.concat(select(2, read(BASE .. text, "c.yaml", nil, 1)), "\n") end
    local split_batch = "hyperparameters: {global_batch_size: %d}\nresources: {slots_per_trial: 2}"
    assert.equal("", notes(split_batch:format(64)))
    assert.matches("^c.yaml:5: .* is rounded down to a multiple of the 2 slots$", notes(split_batch:format(63)))
    assert.matches("^c.yaml:5: .* default number of epochs", notes("  max_length: {batches: 9}"))
    assert.equal("", notes("  max_length: {batches: 9}\nhyperparameters: {epochs: 2}"))
  end)

  it("takes overrides", function()
    local config = read(BASE, "c.yaml", { "searcher.max_length={epochs: 2}", "hyperparameters.a.b=1e-3",
      "name=a: b: c" }, 1)
    assert.same({ unit = "epochs", count = 2 }, config.searcher.max_length)
    assert.same({ { name = "a.b", type = "const", val = 0.001 } }, config.hyperparameters)
    assert.equal("a: b: c", config.name)
    assert.matches("^%-%-config resources.slots: unknown key", problem_of(BASE, "resources.slots=2"))
    assert.matches("expected KEY=VALUE", problem_of(BASE, "name"))
  end)

  it("splits a command line as sh does", function()
    assert.same({ { "a", "b c", "d e", "", "f g'" }, true }, { split([[a 'b c' d\ e "" "f "g\']]) })
    assert.is_false((select(2, split("a $B"))))
    assert.is_nil(split("a 'b"))
  end)
end)

describe("a trial's command", function()
  local function words(text, length, resume)
    local config = read(text, "c.yaml", nil, 1)
    return table.concat(command.words(config, { values = space.trial(config, 1), seed = 7, length = length, out = "O",
      resume = resume }), " ")
  end

  it("has the full length, and stops at the rung", function()
    local text = BASE .. "  max_length: {epochs: 8}\n"
      .. "hyperparameters: {global_batch_size: 64, lr: 1.0e-6, on: no, l: [1, 2]}\n"
    assert.equal("dlrun x.lua --batch_size=64 --l=1,2 --lr=1e-06 --on=false --epochs=8 --stop_after=2 --seed=7 --out=O",
      words(text, 2))
    assert.equal("dlrun -np 4 x.lua --batch_size=16 --l=1,2 --lr=1e-06 --on=false --epochs=8 --seed=7 --out=O --resume",
      words(text .. "resources: {slots_per_trial: 4}", 8, true))
  end)

  it("writes whole numbers in full, unless they are beyond counting", function()
    assert.equal("1000000000000000,1e+30,0.1", command.text_of({ 1e15, 1e30, 0.1 }))
  end)

  it("keeps a federated client's batch whole on several slots", function()
    assert.matches("^dlrun %-np 2 x.lua %-%-batch_size=9 ", words(BASE
      .. "  max_length: {rounds: 3}\nhyperparameters: {global_batch_size: 9}\nresources: {slots_per_trial: 2}", 3))
  end)

  it("turns records into batches, and gives enough epochs for them", function()
    assert.equal("dlrun x.lua --batch_size=30 --seed=1 --epochs=9 --stop_after_batches=9 --out=O", words(BASE
      .. "  max_length: {records: 1000}\nrecords_per_epoch: 100\nhyperparameters: {global_batch_size: 30, seed: 1}",
      250))
  end)

  it("passes nested names as KEY=VALUE, and leaves other programs' lines to sh", function()
    assert.equal("dlrun x.lua --set=trainer.epochs=2 --rounds=3 --seed=7 --out=O",
      words(BASE .. "  max_length: {rounds: 3}\nhyperparameters: {set: {trainer: {epochs: 2}}}", 3))
    assert.equal('sh -c cd $X && ./t "$@" sh --seed=7 --out=O', words((BASE:gsub("x.lua", "cd $X && ./t"))))
  end)
end)

describe("a dry run", function()
  it("shows the shipped search", function()
    local result = support.open():dlrun("experiment", "create", "scripts/configs/search_cot.yaml", "--dry_run")
    assert.equal(0, result.status, result.stderr)
    assert.matches("12 trial%(s%), 4 at once, rungs at 1, 4, 16 epochs\n.*4 trial%(s%), 4 at once, rungs at 4, 16",
      result.stdout)
    assert.not_matches("Before it can run", result.stdout)
  end)

  it("takes the manual's examples", function()
    local example, settings = files.read("docs/lab.md"):match("```yaml\n(.-)```.-```yaml\n(.-)```")
    local fixture = support.open()
    files.write(fixture.folder .. "/settings.yaml", settings)
    assert.equal("slurm", fixture:call("POST", "/experiments", { config = example, dry_run = true }).pool)
  end)

  local folder = files.shared_data("experiment-configs")
  if not folder then return pending("needs the experiment-configs data") end
  it("passes Determined's own files, which can be made once they name a script", function()
    local fixture, count = support.open(), 0
    for _, name in ipairs(files.list(folder)) do
      if name:find("%.yaml$") then
        local parameters = { config = files.read(folder .. "/" .. name), config_name = name, dry_run = true }
        local plan = fixture:call("POST", "/experiments", parameters)
        assert.equal(plan.searcher.max_trials, #plan.trials)
        parameters.dry_run, parameters.paused, parameters.files, count = nil, true, support.code(), count + 1
        if name ~= "mnist_adaptive_2025.yaml" then
          assert.matches("^" .. name .. ":%d+: entrypoint: .* Python harness .* %-%-config entrypoint=",
            (select(2, fixture:refusal("POST", "/experiments", parameters))))
        end
        parameters.overrides = { "entrypoint=trial.lua", "resources.slots_per_trial=1" }
        fixture:call("POST", "/experiments", parameters)
      end
    end
    assert.equal(7, count)
  end)
end)
