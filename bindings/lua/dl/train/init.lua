--- dl.train: What training scripts share: the loop, the run folder, checkpoints, model files and tables of results. See
--- docs/training.md.
local loop = require("dl.train.loop")
local model_file = require("dl.train.model_file")
local ranks = require("dl.train.ranks")

return {
  fit = loop.fit,
  evaluate = loop.evaluate,
  open_run = require("dl.train.run").open,
  checkpointer = require("dl.train.checkpointer").new,
  describe_hardware = ranks.describe,
  warn = ranks.warn,
  model_maker = require("dl.train.model_maker"),
  save_model = model_file.save,
  load_model = model_file.load,
  predictions_folder = require("dl.train.predictions_folder"),
  checkpoint = require("dl.train.checkpoint"),
  csv = require("dl.train.csv"),
  json = require("dl.train.json"),
}
