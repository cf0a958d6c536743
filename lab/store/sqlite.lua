-- SQLite through the FFI. The library is opened on first use. Values reach it only as bound parameters: true is 1,
-- and false and nil are NULL, so a flag reads back as 1 or nil.
local errors = require("dl.errors")
local ffi = require("ffi")
local open_library = require("lab.libraries")

ffi.cdef([[
  int lab_sql_open(const char *path, void **database, int flags, const char *vfs) __asm__("sqlite3_open_v2");
  int lab_sql_close(void *database) __asm__("sqlite3_close_v2");
  int lab_sql_busy_timeout(void *database, int milliseconds) __asm__("sqlite3_busy_timeout");
  int lab_sql_exec(void *database, const char *sql, void *callback, void *data, char **error) __asm__("sqlite3_exec");
  const char *lab_sql_errmsg(void *database) __asm__("sqlite3_errmsg");
  int lab_sql_autocommit(void *database) __asm__("sqlite3_get_autocommit");
  int lab_sql_changes(void *database) __asm__("sqlite3_changes");
  int64_t lab_sql_last_id(void *database) __asm__("sqlite3_last_insert_rowid");
  int lab_sql_prepare(void *database, const char *sql, int bytes, void **statement, const char **rest)
    __asm__("sqlite3_prepare_v2");
  int lab_sql_step(void *statement) __asm__("sqlite3_step");
  int lab_sql_reset(void *statement) __asm__("sqlite3_reset");
  int lab_sql_finalize(void *statement) __asm__("sqlite3_finalize");
  int lab_sql_parameter_count(void *statement) __asm__("sqlite3_bind_parameter_count");
  int lab_sql_bind_null(void *statement, int place) __asm__("sqlite3_bind_null");
  int lab_sql_bind_integer(void *statement, int place, int64_t value) __asm__("sqlite3_bind_int64");
  int lab_sql_bind_double(void *statement, int place, double value) __asm__("sqlite3_bind_double");
  int lab_sql_bind_text(void *statement, int place, const char *text, int bytes, intptr_t free)
    __asm__("sqlite3_bind_text");
  int lab_sql_bind_blob(void *statement, int place, const char *data, int bytes, intptr_t free)
    __asm__("sqlite3_bind_blob");
  int lab_sql_column_count(void *statement) __asm__("sqlite3_column_count");
  const char *lab_sql_column_name(void *statement, int column) __asm__("sqlite3_column_name");
  int lab_sql_column_type(void *statement, int column) __asm__("sqlite3_column_type");
  double lab_sql_column_double(void *statement, int column) __asm__("sqlite3_column_double");
  const char *lab_sql_column_blob(void *statement, int column) __asm__("sqlite3_column_blob");
  int lab_sql_column_bytes(void *statement, int column) __asm__("sqlite3_column_bytes");
]])

local OK, ROW, DONE, FLOAT, NULL = 0, 100, 101, 2, 5
local READ_WRITE_CREATE, COPY = 6, -1
local PATIENCE = 60000 -- milliseconds to wait for another process's lock

local sqlite = {}
local C ---@type any

---@class lab.Database
---@field path string
---@field package handle any
---@field private statements table<string, any>
local Database = {}
Database.__index = Database

--- Marks a string as bytes, for a parameter.
---@param bytes string
---@return table
function sqlite.blob(bytes) return { bytes = bytes } end

---@param path string
---@return lab.Database
function sqlite.open(path)
  C = C or open_library("sqlite")
  local handle = ffi.new("void *[1]")
  local status = C.lab_sql_open(path, handle, READ_WRITE_CREATE, nil)
  local self = setmetatable({ path = path, handle = handle[0], statements = {} }, Database)
  if status ~= OK then self:fail() end
  C.lab_sql_busy_timeout(self.handle, PATIENCE)
  return self
end

---@package
---@param statement any to reset
function Database:fail(statement)
  local message = ("%s: %s"):format(self.path, ffi.string(C.lab_sql_errmsg(self.handle)))
  if statement then C.lab_sql_reset(statement) end
  error(message, 0)
end

--- Runs statements that take no parameters.
---@param sql string
function Database:script(sql)
  if C.lab_sql_exec(self.handle, sql, nil, nil, nil) ~= OK then self:fail() end
end

---@param statement any
---@param place integer
---@param value any
---@return integer status
local function bind(statement, place, value)
  if not value then return C.lab_sql_bind_null(statement, place) end
  if type(value) == "string" then return C.lab_sql_bind_text(statement, place, value, #value, COPY) end
  if type(value) == "table" then return C.lab_sql_bind_blob(statement, place, value.bytes, #value.bytes, COPY) end
  if value == true then value = 1 end
  if value % 1 == 0 and math.abs(value) <= 2 ^ 53 then return C.lab_sql_bind_integer(statement, place, value) end
  return C.lab_sql_bind_double(statement, place, value)
end

--- All rows, each a table by column name.
---@param sql string with a ? for each value
---@param ... any
---@return any rows a list
function Database:rows(sql, ...)
  local statement, values = self.statements[sql], { ... }
  if not statement then
    local made = ffi.new("void *[1]")
    if C.lab_sql_prepare(assert(self.handle, "the database is closed"), sql, #sql, made, nil) ~= OK then self:fail() end
    statement, self.statements[sql] = made[0], made[0]
  end
  for place = 1, C.lab_sql_parameter_count(statement) do
    if bind(statement, place, values[place]) ~= OK then self:fail(statement) end
  end
  local rows, names, status = {}, {}, C.lab_sql_step(statement)
  for column = 1, status == ROW and C.lab_sql_column_count(statement) or 0 do
    names[column] = ffi.string(C.lab_sql_column_name(statement, column - 1))
  end
  while status == ROW do
    local row = {}
    for column = 0, #names - 1 do
      local kind = C.lab_sql_column_type(statement, column)
      if kind <= FLOAT then
        row[names[column + 1]] = C.lab_sql_column_double(statement, column)
      elseif kind ~= NULL then
        local data = C.lab_sql_column_blob(statement, column)
        row[names[column + 1]] = data == nil and "" or ffi.string(data, C.lab_sql_column_bytes(statement, column))
      end
    end
    rows[#rows + 1], status = row, C.lab_sql_step(statement)
  end
  if status ~= DONE then self:fail(statement) end
  C.lab_sql_reset(statement)
  return rows
end

--- The first row, or nil.
---@param sql string
---@param ... any
---@return any
function Database:row(sql, ...) return self:rows(sql, ...)[1] end

--- The first row's value, of a query with one column.
---@param sql string
---@param ... any
---@return any
function Database:value(sql, ...) return (select(2, next(self:row(sql, ...) or {}))) end

---@param sql string
---@param ... any
---@return integer changed rows
function Database:run(sql, ...)
  self:rows(sql, ...)
  return C.lab_sql_changes(self.handle)
end

---@param fields table<string, any>
---@return string[] columns
---@return any[] values
local function split(fields)
  local columns, values = errors.names_in(fields), {}
  for index, column in ipairs(columns) do values[index] = fields[assert(column:match("^[%l_]+$"))] end
  return columns, values
end

---@param name string of the table; like the keys of `fields`, it is never a user's text
---@param fields table<string, any>
---@return integer id
function Database:insert(name, fields)
  local columns, values = split(fields)
  self:rows(("INSERT INTO %s (%s) VALUES (?%s)"):format(name, table.concat(columns, ", "), (", ?"):rep(#columns - 1)),
    unpack(values))
  return tonumber(C.lab_sql_last_id(self.handle)) --[[@as integer]]
end

--- Changes a row, both in its table and in `row`. A field that is false is cleared.
---@param name string of the table
---@param row { id: integer }
---@param fields table<string, any>
function Database:update(name, row, fields)
  local columns, values = split(fields)
  values[#values + 1] = row.id
  self:rows(("UPDATE %s SET %s = ? WHERE id = ?"):format(name, table.concat(columns, " = ?, ")), unpack(values))
  for column, value in pairs(fields) do row[column] = value or nil end
end

---@private
---@param begin string
---@param action function
---@param ... any
---@return any
function Database:enclose(begin, action, ...)
  if C.lab_sql_autocommit(self.handle) == 0 then return (action(...)) end
  self:rows(begin)
  local ok, result = pcall(action, ...)
  if ok then
    local committed, problem = pcall(self.rows, self, "COMMIT")
    if committed then return result end
    result = problem
  end
  if C.lab_sql_autocommit(self.handle) == 0 then self:rows("ROLLBACK") end
  error(result, 0)
end

--- Calls `action` as the only writer. Its changes all last, or none does if it raises. A call inside another joins it.
---@param action function
---@param ... any
---@return any result its first
function Database:transaction(action, ...) return self:enclose("BEGIN IMMEDIATE", action, ...) end

--- Calls `action`, which only reads, with a view that does not change meanwhile. Writers wait for it.
---@param action function
---@param ... any
---@return any result its first
function Database:snapshot(action, ...) return self:enclose("BEGIN", action, ...) end

function Database:close()
  for _, statement in pairs(self.statements) do C.lab_sql_finalize(statement) end
  C.lab_sql_close(self.handle)
  self.handle, self.statements = nil, {}
end

return sqlite
