local dl = require("dl")
local process = require("spec.support.process")
local samples = require("spec.io.samples")
local assert_close = require("spec.support.tensors").assert_close
local raises = require("spec.support.tensors").assert_raises

local NAN = 0 / 0

local function load(text, options)
  options = options or {}
  options.quiet = true
  return dl.io.load(samples.file(text), options)
end

--- Asserts that the file has just these columns.
local function gives(expected, text, options)
  local columns = load(text, options)
  for name, values in pairs(expected) do assert_close(values, assert(columns[name], name .. " of " .. text), 0) end
  for name in pairs(columns) do assert(expected[name], "a column " .. name .. " in " .. text) end
end

local function column(cells, options)
  return load("x;i\n" .. table.concat(cells, ";1\n") .. ";1\n", options).x:tolist()
end

describe("a CSV file's table", function()
  local table_of = { a = { 1, 3 }, b = { 2.5, 4 } }

  it("is found whatever separates its cells and rows", function()
    for _, text in ipairs({ "a,b\n1,2.5\n3,4\n", "a,b\r\n1,2.5\r\n3,4", "a,b\r1,2.5\r3,4\r", "a;b\n1;2,5\n3;4\n",
      "a\tb\n1\t2.5\n3\t4\n", "a|b\n1|2.5\n3|4\n", " a   b\n 1 2.5\n 3   4 \n", "a , b\n1 , 2.5\n3 , 4\n",
      '"a", "b"\n"1", "2.5"\n"3"," 4 "\n', "a,b,\n1,2.5,\n\n  \n3,4,\n,,\n", "\239\187\191a,b\n1,2.5\n3,4\r\n\26",
      "sep=;\na;b\n1;2.5\n3;4\n", 'a,b\n1,"2,5"\n3,4\n' }) do
      gives(table_of, text)
    end
    local wide = ("a\tb\r\n1\t2.5\r\n3\t4\r\n"):gsub(".", "%0\0")
    gives(table_of, "\255\254" .. wide)
    gives(table_of, "\254\255\0" .. wide:sub(1, -2))
    gives(table_of, "a:b\n1:2.5\n3:4\n", { delimiter = ":" })
  end)

  it("is found among titles, units, comments and totals", function()
    for _, text in ipairs({ "Report,\n,\na,b\n1,2.5\n3,4\n", "# Made: 2024-01-31\n# By, me\na,b\n1,2.5\n# 7,7\n3,4\n",
      "Rows,2\na,b\n1,2.5\n3,4\n", "a,b\nm,m\n1,2.5\n3,4\n", "a,b\n-,-\n1,2.5\n3,4\n", "Values,\na,b\n1,2.5\n3,4\n",
      "```csv\na,b\n1,2.5\n3,4\n```\n", "a,b\n1,2.5\n3,4\nTotal,6.5\n", "# a b\n1 2.5\n3 4\n",
      'a,b\n1,2.5\n3,4\n"Downloaded as of 03-11-2020"\n' }) do
      gives(table_of, text)
    end
    gives(table_of, "x,y\na,b\n1,2.5\n3,4\n", { header = 2 })
  end)

  it("goes on past a repeat of its header, unless that could be data", function()
    gives(table_of, "a,b\n1,2.5\na,b\r\n3,4\na,b")
    gives(table_of, ("\239\187\191a,b\n%s\n"):rep(2):format("1,2.5", "3,4"))
    gives({ ["1"] = { 1 }, ["2"] = { 2 } }, "1,2\n1,2\n", { header = true })
  end)

  it("has columns named as pandas names them", function()
    gives({ ["0"] = { 1, 3 }, ["1"] = { 2, 4 } }, "1,2\n3,4\n")
    gives({ x = { 1 }, ["x.1"] = { 2 }, ['a "b",\nc'] = { 3 } }, 'x,x,"a ""b"",\nc"\n1,2,3\n')
    gives({ ["0"] = { 0 }, ["0.1"] = { 5 }, ["1"] = { 6 } }, ",0,1\n0,5,6\n")
    gives({ ["2019"] = { 5 }, ["2020"] = { 6 } }, "2019,2020\n5,6\n", { header = true })
    gives({ x = { 1, 2 } }, "x\n1\n2\n")
  end)

  it("keeps gaps as NaN, in the first row too", function()
    gives({ a = { NAN, 1, NAN }, b = { NAN, NAN, 2 } }, "a,b\nNaN,null\n1,\n#N/A,2\n")
  end)

  it("loads beside columns of text, which say why they are no tensors", function()
    local columns = load("x,kind\n1,sum\n2\n3,mean\n")
    assert.same({ 1, 2, 3 }, columns.x:tolist())
    raises(function() return columns.kind end, "'kind' in ", "row 2, column 2 holds 'sum'")
  end)

  it("says aloud what it leaves out", function()
    local path = samples.file("a,b\n1,2\n3,about 4\n5,6\nTotal,8\n")
    local result = process.dlrun({ "-e", ("require('dl').io.load(%q)"):format(path) })
    assert.equal(("WARNING: %s: 1 row is left out from row 5 on, as totals or remarks\nWARNING: %s: 'b' is left out: "
      .. "row 3, column 2 holds 'about 4', which is not a number\n"):format(path, path), result.stderr)
  end)

  it("is refused, with the row, where its values may have shifted", function()
    for text, reason in pairs({
      ["a,b\n1,2\n1,234,5\n6,7\n"] = "3 cells in row 3, but 2 in its header, row 1, so they differ from column 3",
      ["a,b,\n1,234,5,\n6,7,\n8,9,\n"] = "4 cells in row 2",
      ["a,b\n1,5,2,5\n3,5,4,5\n"] = "needs quotes",
      ["a,b,c\n1,2,3\n4,5"] = "may be cut off",
      ["a,b\n1,2\nsome words\n3,4\n"] = "1 cell in row 3",
      ['"a\nb",c\n1,2\n3,"4\n5,6\n'] = "row 4 opens a quote",
      ["a,b\n" .. ("1,2\n"):rep(100) .. "\0\0"] = "row 102 holds a zero byte",
      ['"a,b"\n"1,2.5,x"\n"3,4,y"\n'] = 'whole rows in quotes, such as "a,b"',
      ["first,second\n"] = "no row of numbers below 'first,second'",
      ["\255\254a\0\0\216"] = "UTF-16",
    }) do
      raises(function() load(text) end, "/sample ", reason)
    end
  end)

  it("is refused quickly past the limits", function()
    raises(function() load(("1,"):rep(200000) .. "1\n") end, "row 1 has more than 200,000 cells")
    raises(function() load(("a,"):rep(5000) .. "b\n" .. ("1\n"):rep(5000)) end, "few cells")
    local path = samples.file(("1,2\n"):rep(100))
    assert.equal(0, process.run({ "truncate", "-s", "5G", path }).status)
    raises(function() dl.io.load(path) end, "larger than 4 GiB")
  end)

  it("checks its options", function()
    for name, value in pairs({ delimiter = "::", decimal = "comma", date_order = "DMY", header = 0 }) do
      raises(function() load("a\n1\n", { [name] = value }) end, name .. " must be")
    end
    raises(function() load("a\n\n1\n", { header = 2 }) end, "no names in row 2")
    raises(function() dl.io.load(samples.fixture("plain.npy"), { decimal = "," }) end, "format npy, not csv")
  end)
end)

describe("a CSV file's numbers", function()
  it("may have signs, currencies, groups and multiples", function()
    assert.same({ 1234.5, -5, -5, -1234, -7, 1.2e6, 32940, 2e9, 1.5, 6.8e-5, 1234567.5, .5, 12, 3, -math.huge, 1, 1e3 },
      column({ "$1,234.50", "-$5", "$-5", "($1,234)", "−7", "1.2M", "32.94K", "2 B", "1.5%", "6.80E-05", "12,34,567.5",
        ".5", "12.", "+3", "-inf", "True", "1'000" }))
    assert.same({ 1234.5, 1234.5, 1.2e6, 3, 1234 }, column({ "1.234,5", "1\194\160234,5", "1,2M", "3 €", "1.234" }))
    assert.same({ 1234.5, 3 }, column({ "1.234,5 \128", "\1633" })) -- Windows-1252
  end)

  it("are the nearest doubles", function()
    dl.manual_seed(1)
    local texts, expected = {}, {}
    for index, value in ipairs(dl.randn({ 3000 }, { dtype = "float64" }):tolist()) do
      texts[index] = ("%." .. index % 20 .. (index % 3 == 0 and "f" or "e")):format(value * 10 ^ (index % 61 - 30))
      expected[index] = tonumber(texts[index])
    end
    assert.same(expected, column(texts))
  end)

  it("take their decimal mark from the column, the file or the option", function()
    assert.same({ 1.234, 1.5 }, column({ "1,234", "1,5" }))
    assert.same({ 1234, 1234567 }, column({ "1.234", "1.234.567" }))
    gives({ a = { 1234 }, b = { 0.5 } }, "a;b\n1.234;0,5\n")
    gives({ a = { 1.234 }, b = { 1234 } }, 'a,b\n1.234,"1,234"\n')
    raises(function() column({ "7", "1.234" }) end, "row 3, column 1 holds '1.234'", "set decimal to")
    assert.same({ 1234 }, column({ "1.234" }, { decimal = "," }))
    raises(function() column({ "1.5", "2,5" }) end, "row 3, column 1", "another decimal mark than '1.5' in row 2")
    raises(function() column({ "1.5" }, { decimal = "," }) end, "that was asked for")
  end)

  it("are never read from a part of a cell", function()
    for _, cell in ipairs({ "1.2.3", "12abc", "1e", "1,23,4", "0x10", "1 2", "--1", "$", "1\160000",
      ("9"):rep(500) }) do
      raises(function() column({ "1", "2", cell, "3" }) end, "row 4, column 1", "not a number")
    end
    raises(function() column({ "#DIV/0!", "1", "2" }) end, "row 2, column 1", "a spreadsheet's error")
  end)
end)

describe("a CSV file's dates", function()
  local JANUARY_31, DAY = 1706659200, 86400

  it("are Unix seconds", function()
    for _, text in ipairs({ "2024-01-31", "2024/1/31", "1/31/2024", "31/01/2024", "31.01.24", "31 Jan 2024",
      "31-JAN-24", "January 31, 2024", "2024-01-31T00:00:00Z", "2024-01-31 01:00:00+01:00",
      "2024-01-30 18:30 -0530", "1/31/2024 12:00 AM", "2024.01.31 00:00", "Wednesday, January 31, 2024",
      "Wed 1/31/24" }) do
      assert.same({ JANUARY_31 }, column({ text }), text)
    end
    assert.same({ JANUARY_31 + 13 * 3600 + 62.25 }, column({ "1/31/2024 1:01:02.25 pm" }))
    assert.same({ 34260 }, column({ "09:31" }))
  end)

  it("agree with the C library over four centuries", function()
    local texts, expected = {}, {}
    for time = -5e9, 8e9, 7654321 do
      texts[#texts + 1], expected[#texts + 1] = os.date("!%d/%m/%Y %H:%M:%S", time), time
    end
    assert.same(expected, column(texts))
  end)

  it("take their order from the whole column, or from the option", function()
    assert.same({ JANUARY_31 + DAY, JANUARY_31 }, column({ "01/02/2024", "31/01/2024" }))
    assert.same({ JANUARY_31 - 29 * DAY, JANUARY_31 }, column({ "01/02/2024", "01/31/2024" }))
    assert.equal(JANUARY_31 + DAY, column({ "1/11/2024", "1/12/2024", "2/1/2024" })[3])
    raises(function() column({ "1/1/2024", "1/2/2024", "1/3/2024" }) end, "row 3, column 1 holds '1/2/2024'",
      "set date_order to dmy or mdy")
    assert.same({ JANUARY_31 + DAY }, column({ "01/02/2024" }, { date_order = "dmy" }))
    assert.same({ JANUARY_31 }, column({ "24-01-31" }, { date_order = "ymd" }))
    raises(function() column({ "13/1/2024", "1/14/2024" }) end, "row 3", "another order", "'13/1/2024' in row 2")
    raises(function() column({ "2023-02-28", "2023-02-29" }) end, "row 3", "not a date of the calendar")
    raises(function() column({ "2023-02-28", "44986" }) end, "row 3", "is a number, whereas")
  end)
end)
