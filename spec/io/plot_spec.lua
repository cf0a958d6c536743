local dl = require("dl")
local ffi = require("ffi")
local files = require("spec.support.files")
local samples = require("spec.io.samples")
local ticks = require("dl.plot.ticks")
local raises = require("spec.support.tensors").assert_raises

local NAN = 0 / 0

local function svg_of(options)
  local path = samples.path("plot.svg")
  dl.plot.lines(path, options)
  return files.read(path)
end

local function all(text, pattern)
  local found = {}
  for match in text:gmatch(pattern) do found[#found + 1] = match end
  return found
end

local function labels(svg, class)
  return all(svg, 'class="' .. class:gsub("-", "%%-") .. '"[^>]*>([^<]*)<')
end

describe("dl.plot.lines", function()
  it("draws each series where the ticks say, with a legend and marks", function()
    local svg = svg_of({
      series = { { name = "train", y = dl.tensor({ 1, 0.5, 0 }) }, { name = "validation", x = { 2 }, y = { 1 } } },
      marks = { { x = 2, label = "best" } },
    })
    assert.same({ "1", "2", "3" }, labels(svg, "x-tick"))
    assert.same({ "0.0", "0.2", "0.4", "0.6", "0.8", "1.0" }, labels(svg, "y-tick"))
    assert.same({ "train", "validation" }, labels(svg, "legend"))
    local x, y = all(svg, 'd="M(%S+) 0V%d+" stroke="#e'), all(svg, 'd="M0 (%S+)H')
    assert.same({
      ("M%s %s\nL%s 170.0\nL%s %s"):format(x[1], y[6], x[2], x[3], y[1]), ("M%s %s"):format(x[2], y[6]),
    }, all(svg, 'class="series" d="([^"]*)"'))
    assert.same({ x[2] }, all(svg, 'class="mark" d="M(%S+)'))
  end)

  it("leaves gaps at values that it cannot place", function()
    local svg = svg_of({ log_y = true, series = { { y = { 100, 10, NAN, 1, 0, -1, math.huge, 0.1, 0.01 } } } })
    assert.equal("MLMML", table.concat(all(svg:match('class="series" d="([^"]*)"'), "[ML]")))
    assert.same({ "0.01", "0.1", "1", "10", "100" }, labels(svg, "y-tick"))
    svg = svg_of({ log_x = true, series = { { x = { 0, 100, 200, 1000 }, y = { 1, 2, 3, 4 } } } })
    assert.equal("MLL", table.concat(all(svg:match('class="series" d="([^"]*)"'), "[ML]")))
    assert.same({ "100", "200", "500", "1000" }, labels(svg, "x-tick"))
  end)

  it("escapes text, and replaces what XML forbids", function()
    local svg = svg_of({ title = "<b> & 100%s τ\0\255", series = {} })
    assert.matches(">&lt;b&gt; &amp; 100%s τ \239\191\189<", svg, 1, true)
  end)

  it("copes with empty, flat, tiny and huge ranges", function()
    for _, y in ipairs({ {}, { NAN }, { 0 }, { 5, 5 }, { 1, 1 + 1e-15 }, { 1e-320, 2e-320 }, { -1e300, 1e300 },
      { 1e-300, 1e300 }, { 1e300 }, { -1e308, 1e308 }, { 2 ^ 53, 2 ^ 53 + 2 }, { 1, 1 + 2e-9 } }) do
      for _, log_y in ipairs({ false, true }) do
        local svg = svg_of({ log_x = log_y, log_y = log_y, series = { { x = y, y = y } } })
        assert.is_nil(svg:find("nan") or svg:find("inf"))
        assert.is_true(#labels(svg, "y-tick") >= 2 and #labels(svg, "x-tick") >= 1)
      end
    end
  end)

  it("has distinct, truthful tick labels at any scale", function()
    math.randomseed(1)
    for _ = 1, 500 do
      local low = (math.random() - 0.5) * 10 ^ math.random(-12, 12)
      local high = low + math.abs(low) * 10 ^ (math.random() * 8 - 6)
      local list = ticks.linear(low, high, 8)
      assert.is_true(#list >= 3 and #list <= 9)
      for _, tick in ipairs(list) do assert.near(tick.value, tonumber(tick.label), (high - low) * 1e-6) end
    end
  end)

  it("refuses bad arguments", function()
    raises(function() dl.plot.lines("loss.png", { series = {} }) end, ".svg")
    raises(function() svg_of({}) end, "series must be a list")
    raises(function() svg_of({ series = { { x = { 1 }, y = { 1, 2 } } } }) end, "1 values of x, but 2 of y")
    raises(function() svg_of({ series = { { y = { "1" } } } }) end, "must be a number")
    raises(function() svg_of({ series = { { y = dl.ones({ 2, 2 }) } } }) end, "one-dimensional", "[2, 2]")
    raises(function() svg_of({ series = {}, xlabel = "x" }) end, "xlabel", "x_label")
    raises(function() svg_of({ series = {}, marks = { { x = NAN } } }) end, "finite")
  end)
end)

ffi.cdef([[
  typedef struct { void *opaque; uint32_t version, width, height, format, flags, colours, status; char message[64]; }
    spec_png_image;
  int png_image_begin_read_from_file(spec_png_image *image, const char *path);
  int png_image_finish_read(spec_png_image *image, void *background, void *buffer, int32_t stride, void *colours);
]])

--- Decodes with libpng's reader, which is found through the library that links it.
local function picture_of(path)
  local libpng, image = require("dl.native").io(), ffi.new("spec_png_image", { version = 1 })
  assert.equal(1, libpng.png_image_begin_read_from_file(image, path))
  image.format = 2 -- RGB
  local pixels = ffi.new("uint8_t[?]", 3 * image.width * image.height)
  assert.equal(1, libpng.png_image_finish_read(image, nil, pixels, 0, nil))
  local picture = { width = image.width, height = image.height }
  function picture.at(x, y)
    local start = 3 * (y * image.width + x)
    return { pixels[start], pixels[start + 1], pixels[start + 2] }
  end
  return picture
end

--- The colours of a 2 x 2 map from the top left, row by row.
local function cells_of(values, options)
  local path = samples.path("map.png")
  dl.plot.heatmap(path, dl.tensor(values), options)
  local at = picture_of(path).at
  return { at(96, 96), at(256, 96), at(96, 256), at(256, 256) }
end

describe("dl.plot.heatmaps", function()
  local black, grey, white, missing = { 0, 0, 0 }, { 128, 128, 128 }, { 255, 255, 255 }, { 255, 0, 255 }

  it("puts row 0 at the top, or at the bottom if asked, and marks NaN", function()
    assert.same({ black, grey, white, missing }, cells_of({ { 1, 2 }, { 3, NAN } }, { palette = "gray" }))
    assert.same({ white, missing, black, grey },
      cells_of({ { 1, 2 }, { 3, NAN } }, { palette = "gray", origin = "lower" }))
  end)

  it("clamps to its limits", function()
    assert.same({ black, black, grey, white },
      cells_of({ { -math.huge, -5 }, { 5, 99 } }, { palette = "gray", min = 0, max = 10 }))
    assert.same({ grey, grey, grey, grey }, cells_of({ { 7, 7 }, { 7, 7 } }, { palette = "gray" }))
    assert.same({ black, black, black, black }, cells_of({ { 1, 2 }, { 3, 4 } }, { palette = "gray", min = 9 }))
  end)

  it("has the usual ends of viridis and jet, and centres a diverging scale on zero", function()
    local values = { { 0, 4 }, { -1, 4 } }
    assert.same({ { 68, 1, 84 }, { 253, 231, 37 } }, { unpack(cells_of(values), 3) })
    assert.same({ { 0, 0, 128 }, { 128, 0, 0 } }, { unpack(cells_of(values, { palette = "jet" }), 3) })
    assert.same({ 250, 250, 250 }, cells_of(values, { palette = "diverging" })[1])
  end)

  it("lays out panels of any shape and palette in rows, with any text", function()
    local path, panels = samples.path("maps.PNG"), {}
    for index, shape in ipairs({ { 1, 1 }, { 1, 500 }, { 500, 1 }, { 72, 72 } }) do
      panels[index] = { values = dl.full(shape, NAN), palette = require("dl.plot.palettes").names[index],
        title = ("τ\255?"):rep(index * 30), label = ("long"):rep(index * 30) }
    end
    dl.plot.heatmaps(path, { title = "", panels = panels })
    local row = picture_of(path)
    dl.plot.heatmaps(path, { panels = panels, columns = 2 })
    local square = picture_of(path)
    assert.is_true(square.width < 0.6 * row.width and square.height > 1.8 * row.height)
  end)

  it("refuses bad arguments", function()
    local path, x = samples.path("map.png"), dl.ones({ 2, 2 })
    raises(function() dl.plot.heatmap(path, dl.ones({ 4 })) end, "[rows, columns]", "[4]")
    raises(function() dl.plot.heatmap(path, dl.ones({ 0, 4 })) end, "sides from 1")
    raises(function() dl.plot.heatmap(path, dl.ones({ 1, 1 }):expand({ 1e5, 1e5 })) end, "sides from 1")
    raises(function() dl.plot.heatmap(path, x, { palette = "grey" }) end, "grey", "gray")
    raises(function() dl.plot.heatmap(path, x, { min = 2, max = 1 }) end, "must not exceed")
    raises(function() dl.plot.heatmap(path, x, { max = NAN }) end, "finite")
    raises(function() dl.plot.heatmap(path, x, { origin = "top" }) end, "upper, lower")
    raises(function() dl.plot.heatmaps(path, { panels = {} }) end, "at least 1")
    assert.is_false(files.exists(path))
  end)
end)
