--- dl.io: tensor files, plain files and folders, and datasets. Every write is atomic.
local catalogue = require("dl.catalogue")
local dataset = require("dl.io.dataset")
local files = require("dl.io.files")
local images = require("dl.io.images")
local npy_writer = require("dl.io.npy_writer")
local tensor_files = require("dl.io.tensor_files")

return catalogue("dl.io", {
  load = tensor_files.load,
  load_prices = tensor_files.load_prices,
  save = tensor_files.save,
  list = tensor_files.list,
  metadata = tensor_files.metadata,
  format = tensor_files.format,
  npy_writer = npy_writer,
  load_idx = images.load_idx,
  load_image = images.load_image,
  download = require("dl.io.download"),
  dataset = dataset,
  hash = require("dl.io.hash"),
  write_text = files.write_text,
  read_text = files.read_text,
  append_line = files.append_line,
  make_directories = files.make_directories,
  list_directory = files.list_directory,
  kind = files.kind,
  remove = files.remove,
})
