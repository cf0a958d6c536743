--- dl.plot: line plots as SVG and heat maps as PNG.
local heatmaps = require("dl.plot.heatmaps")

return { lines = require("dl.plot.lines"), heatmaps = heatmaps.several, heatmap = heatmaps.one }
