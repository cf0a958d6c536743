local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")
local samples = require("spec.io.samples")
local assert_close = require("spec.support.tensors").assert_close
local raises = require("spec.support.tensors").assert_raises

local JANUARY_30, DAY = 1706572800, 86400
local HEADER = "Date,Open,High,Low,Close,Volume\n"
local FIRST, SECOND = "2024-01-30,1230,1240,1220,1234.5,1200000\n", "2024-01-31,1235,1250,1225.25,1245,900\n"
local BARS = { time = { JANUARY_30, JANUARY_30 + DAY }, open = { 1230, 1235 }, high = { 1240, 1250 },
  low = { 1220, 1225.25 }, close = { 1234.5, 1245 }, volume = { 1200000, 900 } }

local function load(text)
  local bars, warnings = dl.io.load_prices(samples.file(text), { quiet = true })
  for name, x in pairs(bars) do bars[name] = x:tolist() end
  return bars, table.concat(warnings, "\n")
end

describe("dl.io.load_prices", function()
  it("gives the same bars from every exporter", function()
    for exporter, text in pairs({
      yahoo = "Date,Open,High,Low,Close,Adj Close,Volume\n2024-01-30,1230,1240,1220,1234.5,1,1200000\n"
        .. "2024-01-31,1235,1250,1225.25,1245,2,900",
      yfinance = "Price,Open,High,Low,Close,Volume\nTicker,X,X,X,X,X\nDate,,,,,\n" .. FIRST .. SECOND,
      yfinance_by_ticker = "Ticker,X,X,X,X,X\nPrice,Open,High,Low,Close,Volume\nDate,,,,,\n" .. FIRST .. SECOND,
      nasdaq = 'Date, Close/Last, Volume, Open, High, Low\n01/31/2024, $1245, 900, $1235, $1250, $1225.25\n'
        .. '01/30/2024, "$1,234.50", 1200000, $1230, $1240, $1220\n',
      stooq = "Data,Otwarcie,Najwyższy,Najni\191szy,Zamkniecie,Wolumen\n" .. FIRST .. SECOND,
      german = "Datum,Er\246ffnung,Hoch,Tief,Schlusskurs,St\252ck\n" .. FIRST .. SECOND,
      french = "Date,Ouverture,Plus haut,Plus bas,Clôture,Volume\n" .. FIRST .. SECOND,
      spanish = "Fecha,Apertura,Maximo,Minimo,Cierre,Volumen\n" .. FIRST .. SECOND,
      italian = "Data,Apertura,Massimo,Minimo,Chiusura,Volume\n" .. FIRST .. SECOND,
      portuguese = "Data,Abertura,Máxima,Mínima,Fechamento,Volume\n" .. FIRST .. SECOND,
      stooq_bulk = "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>\n"
        .. "X.US,D,20240130,000000,1230,1240,1220,1234.5,1200000\nX.US,D,20240131,000000,1235,1250,1225.25,1245,900\n",
      investing = '\239\187\191"Datum","Zuletzt","Eröffn.","Hoch","Tief","Vol.","+/- %"\n'
        .. '"31.01.2024","1.245,00","1.235,00","1.250,00","1.225,25","0,9K","0,85%"\n'
        .. '"30.01.2024","1.234,50","1.230,00","1.240,00","1.220,00","1,2M","-0,10%"\n',
      spreadsheet = "My shares;;;;;;\r\n;;;;;;\r\nDATE ;Open (USD);High;Low;Close;Volume;Remarks\r\n"
        .. "30/01/2024;1.230;1.240;1.220;1.234,5;1.200.000;bought\r\n31/01/2024;1.235;1.250;1.225,25;1.245;900\r\n",
    }) do
      assert.same({ BARS, "" }, { load(text) }, exporter)
    end
  end)

  it("reads times that are numbers, or in a column of their own", function()
    local time = JANUARY_30 + 9 * 3600 + 31 * 60
    for _, text in ipairs({ "Date,Time,Close\n2024-01-30,09:31,1", "Time,Date,Close\n931,20240130,1",
      "Date,Time,Close\n20240130,093100,1", "Date,Time,Close\n45321,0.396527778,1", "Date,Close\n45321.396527778,1",
      "timestamp,close\n1706607060,1", "timestamp,close\n1706607060000,1", "time,close\n202401300931,1",
      ",close\n2024-01-30 09:31,1", "Date,Time,Close\n2024-01-30,2024-01-30 09:31,1" }) do
      assert.same({ time }, load(text).time, text)
    end
  end)

  it("sorts, and counts the rows that it drops", function()
    local bars, warnings = load(HEADER .. SECOND .. "2024-01-29,null,null,null,null,null\n" .. FIRST .. SECOND
      .. ",1,1,1,1,1\n")
    assert.same(BARS, bars)
    assert.matches("dropped 2 of 5 rows for a gap in the time or the close; the first is row 3", warnings, 1, true)
    assert.matches("dropped 1 of 5 rows that repeat another; the first is row 5", warnings, 1, true)
    local path = samples.file(HEADER .. FIRST .. "2024-01-31,,,,,\n")
    assert.matches("^WARNING: .*: dropped 1 of 2 rows",
      process.dlrun({ "-e", ("require('dl').io.load_prices(%q)"):format(path) }).stderr)
  end)

  it("keeps a bar that lacks other fields", function()
    local bars, warnings = load("Date,Open,Close\n2024-01-30,,2\n")
    assert_close({ { 0 / 0 }, { 2 }, { 0 / 0 } }, { bars.open, bars.close, bars.volume })
    assert.matches("no column for high, low, volume", warnings)
  end)

  it("names the cause, the row and the column of what it cannot take", function()
    for text, reason in pairs({
      [HEADER .. FIRST:gsub("1240", "about 1240") .. SECOND] = "bad 'High': row 2, column 3 holds 'about 1240'",
      [HEADER .. FIRST .. SECOND:gsub("1245", "inf")] = "row 3, column 5 holds inf",
      [HEADER .. FIRST .. SECOND:gsub("1245", "12.05.2024")] = "row 3, column 5 holds '12.05.2024', which is a date",
      [HEADER .. FIRST .. SECOND:gsub("31", "30")] = "rows 2 and 3 differ in column 2",
      [FIRST .. SECOND] = "has no header",
      ["Date,Value\n2024-01-30,1\n"] = "no column of closing prices: its header, row 1, has 'Date', 'Value'",
      ["Date,Gr\246\223e,\128,Größe €\n2024-01-30,1,2,3\n"] = "has 'Date', 'Gr??e', '?', 'Größe €'",
      ["Open,Close\n1,2\n"] = "no column of dates",
      ["Date,Close\n1,2\n"] = "row 2, column 1 holds 1, which is neither",
      ["Date,Close\n01/02/2024,2\n"] = "set date_order to dmy or mdy",
      ["Date,Close\n2024-01-30,null\n"] = "no row with both a time",
      ["Date,Time,Close\n2024-01-30,975,2\n"] = "row 2, column 2 holds 975, which is not a time of day",
      ["Price,Close,Close\nTicker,A,B\nDate,,\n2024-01-30,1,2\n"] = "close in both column 2 and column 3",
      [files.read(samples.fixture("plain.npy"))] = "format npy, not csv",
      ["\208\207\17\224\161\177\26\225\0\0"] = "Excel workbook",
    }) do
      raises(function() load(text) end, "/sample ", reason)
    end
  end)
end)
