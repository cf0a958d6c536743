-- Cloud optical thickness retrieval: scenes, folds, patches, whole-scene errors and their reports. See docs/cot.md.
local folds = require("workloads.cot.folds")
local options = require("workloads.cot.options")
local report = require("workloads.cot.report")

return {
  MODELS = options.MODELS,
  OUTPUTS = report.OUTPUTS,
  settle_flags = options.settle,
  read_scenes = require("workloads.cot.scenes").read,
  generate_scenes = require("workloads.cot.generate"),
  hash = require("workloads.cot.scenes").hash,
  make_folds = folds.make,
  PatchSource = require("workloads.cot.patch_source"),
  Retriever = require("workloads.cot.retriever"),
  test = report.test,
  conclude = report.conclude,
  export = require("workloads.cot.export"),
  predict = require("workloads.cot.predict").run,
}
