local Lab = require("lab")
local base64 = require("lab.base64")
local curves = require("lab.store.curves")
local disk = require("lab.disk")
local files = require("spec.support.files")
local metrics = require("lab.experiments.metrics")
local mounts = require("lab.store.mounts")
local process = require("spec.support.process")
local schema = require("lab.store.schema")
local sqlite = require("lab.store.sqlite")
local support = require("spec.lab.support")

describe("the schema", function()
  local function steps(...) return { table.concat(schema.STEPS), ... } end
  local function database_with_a_user()
    local database = sqlite.open(files.temporary_folder() .. "/lab.sqlite")
    schema.migrate(database, steps())
    database:insert("users", { name = "x'); DROP TABLE users; --", created = 1.5, admin = true, active = false })
    return database
  end

  it("migrates step by step, once, and keeps the data", function()
    local database = database_with_a_user()
    local newer = steps("ALTER TABLE users ADD COLUMN logins INTEGER DEFAULT 1", "UPDATE users SET logins = logins + 1")
    for _ = 1, 2 do schema.migrate(database, newer) end
    assert.same({ id = 1, name = "x'); DROP TABLE users; --", created = 1.5, admin = 1, logins = 2 },
      database:row("SELECT * FROM users"))
    assert.error_matches(function() schema.migrate(database, steps()) end, "has version 3, .* use a newer dlrun")
  end)

  it("stays as it was if a step fails", function()
    local database = database_with_a_user()
    assert.error_matches(function() schema.migrate(database, steps("DELETE FROM users", "NONSENSE")) end,
      "syntax error")
    assert.same({ 1, 1 }, { database:value("PRAGMA user_version"), database:value("SELECT count(*) FROM users") })
  end)

  it("leaves others' files alone", function()
    local folder = files.temporary_folder()
    sqlite.open(folder .. "/lab.sqlite"):script("CREATE TABLE other (x)")
    assert.error_matches(function() Lab.open(folder) end, "is not a lab's database")
    files.write(folder .. "/lab.sqlite", ("text"):rep(1000))
    assert.error_matches(function() Lab.open(folder) end, "lab.sqlite: file is not a database")
  end)
end)

describe("a lab's folder", function()
  it("is private, has no write-ahead log, and can be made by several processes at once", function()
    local folder = files.temporary_folder() .. "/new/lab"
    local result = process.shell('for i in 1 2 3 4; do echo "$i"; done | xargs -P 4 -I @ "$DLRUN" job list --csv',
      { env = { DLR_LAB = folder } })
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.equal("700\n600\n", process.run({ "stat", "-c", "%a", folder, folder .. "/lab.sqlite" }).stdout)
    assert.equal("delete", Lab.open(folder).database:value("PRAGMA journal_mode"))
  end)

  it("is known to lack locks between hosts by its mount", function()
    local info = [[
1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 0:5 / /home rw - nfs4 server:/home rw,vers=4.2,local_lock=none
3 2 0:6 / /home/old\040share rw shared:2 - nfs server:/old rw,vers=3,nolock,local_lock=all
4 1 0:7 / /scratch rw - lustre mds:/fs rw,localflock
5 1 0:8 / /mnt rw - fuse.sshfs far:/ rw
]]
    for folder, reason in pairs({ ["/tmp/lab"] = false, ["/home/ada/lab"] = false, ["/scratch2"] = false,
      ["/home/old share/lab"] = "nfs with nolock", ["/scratch"] = "lustre with localflock",
      ["/mnt/x"] = "fuse.sshfs" }) do
      assert.equal(reason, mounts.local_locks(folder, info) or false)
    end
  end)

  it("has locks that a look neither takes nor mistakes", function()
    local path = files.write(files.temporary_folder() .. "/lock", "")
    local function look(kind) return process.run({ "flock", "--nonblock", kind, path, process.program, "-e",
      "print(require('lab.disk').is_locked(...))", path }).stdout end
    assert.same({ "false\n", "true\n" }, { look("--shared"), look("--exclusive") })
    local lock = assert(disk.lock(path))
    assert.same({ true, false }, { disk.is_locked(path), disk.lock(path) or false })
    lock:close()
  end)

  it("is refused to other hosts once one has kept it", function()
    local folder = files.temporary_folder()
    disk.write(folder .. "/only-host/name", "login7")
    assert.error_matches(function() Lab.open(folder) end, "only login7 may open it")
    assert.is_false(files.exists(folder .. "/lab.sqlite"))
  end)
end)

describe("metrics", function()
  local fixture, database, experiment, trial, path
  before_each(function()
    fixture = support.open()
    fixture:fill(1, 0)
    database, path = fixture.lab.database, fixture.folder .. "/metrics.jsonl"
    experiment, trial = database:row("SELECT * FROM experiments"), database:row("SELECT * FROM trials")
  end)

  local function take(text, is_final)
    files.write(path, text)
    return (database:transaction(metrics.take, database, experiment, trial, path, is_final))
  end
  local function line(epoch, loss, more)
    return ('{"epoch":%d,"validation_loss":%s%s}\n'):format(epoch, loss, more or "")
  end
  local function since(cursor)
    return fixture:call("GET", "/trials/1/curves", { since = cursor, metric = "validation_loss" })
  end

  it("follow a file that grows, and wait for the end of a line", function()
    take(line(1, 3) .. '{"epoch":2,"valid')
    local first = since()
    take(line(1, 3) .. line(2, 1) .. "not JSON\n[1]\n\n" .. line(3, 2):sub(1, -2), true)
    local second = since(first.cursor)
    assert.same({ true, { 3 }, false, { 2, 3 }, { 1, 2 } },
      { first.is_whole, first.series[1].y, second.is_whole, second.series[1].x, second.series[1].y })
    assert.same({}, since(second.cursor).series)
    assert.same({ 1, 2, 2, 3 }, { trial.best_value, trial.best_length, trial.latest_value, trial.length })
  end)

  it("start again when lines are taken back", function()
    take(line(1, 3) .. line(2, 1))
    local cursor = since().cursor
    take(line(1, 3) .. line(2, 2))
    assert.same({ true, { 3, 2 }, 2 }, { since(cursor).is_whole, since(cursor).series[1].y, trial.best_value })
  end)

  it("let a repeated epoch replace the first try, and average folds", function()
    assert.same({ x = { 1, 2 }, y = { 5, 4 } }, take(line(1, 5) .. line(2, 1) .. line(3, 1) .. line(2, 4)))
    assert.same({ x = { 1, 2 }, y = { 6, 5 } },
      take(line(1, 4, ',"fold":0') .. line(1, 8, ',"fold":1') .. line(2, 6, ',"fold":1')))
    assert.equal("fold 1", since().series[2].part)
  end)

  it("read NaN however it is spelt, and bound what a line may bring", function()
    local names = {}
    for index = 1, 1000 do names[index] = (',"m%d":1'):format(index) end
    local course = take(line(1, "NaN") .. line(2, "null") .. line(3, "-Infinity") .. line(4, "1e999")
      .. line(5, 1, table.concat(names)) .. ("["):rep(3e6) .. "\n" .. line(6, 2), true)
    assert.equal("nan nan nan nan 1 2", table.concat(course.y, " "):gsub("-", ""), nil)
    assert.equal(256, database:value("SELECT count(DISTINCT name) FROM curves"))
  end)

  it("are thinned to their ends and extremes", function()
    for start = 0, 2999, 300 do
      local numbers = {}
      for index = start + 1, start + 300 do
        table.move({ index, index, index == 777 and 9 or index == 2000 and -9 or math.sin(index) }, 1, 3, #numbers + 1,
          numbers)
      end
      database:transaction(curves.append, database, 1, "y", "", numbers)
    end
    local thinned = curves.read(database, 1, { most = 11 })[1]
    local text = " " .. table.concat(thinned.x, " ") .. " "
    assert.is_true(#thinned.x <= 11)
    assert.matches("^ 1 .*777 .*2000 .*3000 $", text)
    local rest = curves.read(database, 1, { after_line = 1000 })[1]
    assert.same({ 2000, 1001, math.sin(3000) }, { #rest.x, rest.x[1], rest.y[2000] })
  end)
end)

it("Base64 agrees with coreutils", function()
  local bytes = ""
  for value = 0, 255 do bytes = bytes .. string.char(value * 37 % 256) end
  for _, length in ipairs({ 0, 1, 2, 3, 256 }) do
    local text = process.run({ "base64", "-w0" }, { stdin = bytes:sub(1, length) }).stdout
    assert.same({ text, bytes:sub(1, length) }, { base64.encode(bytes:sub(1, length)), base64.decode(text) })
  end
  for _, text in ipairs({ "A", "A===", "AA=A", "AA\n=" }) do assert.is_nil(base64.decode(text)) end
end)
