-- What training scripts share: the loop, the run folder, checkpoints, model files and tables of results.
local loop = require("dl.train.loop")
local model_file = require("dl.train.model_file")

return {
  fit = loop.fit,
  evaluate = loop.evaluate,
  open_run = require("dl.train.run").open,
  model_maker = require("dl.train.model_maker"),
  save_model = model_file.save,
  load_model = model_file.load,
  checkpoint = require("dl.train.checkpoint"),
  csv = require("dl.train.csv"),
  json = require("dl.train.json"),
}
