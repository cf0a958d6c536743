-- The 39 samples of record.py. The test set repeats them, so that it has several batches.
local dl = require("dl")

local options = { dtype = "float64", device = "cpu" }
local inputs = (dl.arange(39 * 3, options):square() / 7):sin():float():reshape({ 39, 3 })
local labels = (dl.arange(39, options):square() / 5):floor():long() % 3
return { train = { inputs, labels }, test = { inputs:tile({ 14, 1 }), labels:tile({ 14 }) } }
