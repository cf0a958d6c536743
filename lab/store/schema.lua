-- The tables of lab.sqlite. Step N leads from version N - 1 to version N; a released step never changes.
-- Times are Unix seconds, flags are 1 or NULL, and paths start at the lab's folder.
local schema = {}

local APPLICATION_ID = 0x646c6162 -- "dlab"

---@type string[]
schema.STEPS = {
  [[
  CREATE TABLE lab (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,        -- random; tells this lab's Slurm jobs and containers from another's
    folder TEXT,               -- its absolute path and this file's inode, as the last manager saw them
    inode TEXT,
    manager_token TEXT,        -- of the one manager that may write
    manager_host TEXT,
    manager_pid INTEGER,
    manager_slots TEXT         -- JSON: the slots of its host
  );
  INSERT INTO lab (id, name) VALUES (1, lower(hex(randomblob(4))));

  CREATE TABLE users (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    password_hash TEXT,
    admin INTEGER,
    active INTEGER,
    created REAL NOT NULL
  );

  CREATE TABLE tokens (
    id INTEGER PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
    created REAL NOT NULL,
    expires REAL NOT NULL
  );

  CREATE TABLE guesses (       -- recent wrong passwords
    id INTEGER PRIMARY KEY,
    name_hash TEXT NOT NULL,   -- since a password may have been typed in the name's place
    address TEXT NOT NULL,
    time REAL NOT NULL
  );

  CREATE TABLE experiments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    description TEXT NOT NULL,
    labels TEXT NOT NULL,      -- JSON
    notes TEXT,
    state TEXT NOT NULL,
    archived INTEGER,
    stirred INTEGER,           -- the manager has to look at it
    searcher TEXT NOT NULL,
    metric TEXT NOT NULL,
    smaller_is_better INTEGER,
    counter TEXT NOT NULL,     -- the field of metrics.jsonl that measures a trial's length
    max_trials INTEGER NOT NULL,
    pool TEXT NOT NULL,
    created REAL NOT NULL,
    ended REAL,
    config TEXT NOT NULL,      -- JSON, checked and with its defaults
    config_text TEXT NOT NULL,
    base_environment TEXT      -- JSON: the variables of the shell that made it
  );

  CREATE TABLE trials (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    experiment_id INTEGER NOT NULL REFERENCES experiments ON DELETE CASCADE,
    number INTEGER NOT NULL,   -- within the experiment, from 1; it decides the hyperparameters
    state TEXT NOT NULL,
    bracket INTEGER NOT NULL,
    rung INTEGER NOT NULL,     -- that it trains towards or waits at, from 1
    invalid INTEGER,           -- it declared its hyperparameters so
    seed INTEGER NOT NULL,
    hyperparameters TEXT NOT NULL, -- JSON
    job_id INTEGER,            -- until that job has ended
    restarts INTEGER NOT NULL DEFAULT 0,
    seconds REAL NOT NULL DEFAULT 0, -- of its ended jobs
    problem TEXT,
    created REAL NOT NULL,
    started REAL,
    ended REAL,
    length REAL,               -- the counter's latest value
    batches REAL,
    best_value REAL,
    best_length REAL,
    latest_value REAL,
    latest TEXT,               -- JSON: the last value of every metric
    metrics_generation INTEGER NOT NULL DEFAULT 0, -- grows when metrics.jsonl has to be read anew
    metrics_lines INTEGER NOT NULL DEFAULT 0,
    metrics_offset INTEGER NOT NULL DEFAULT 0,
    metrics_tail BLOB,         -- the bytes before that offset
    UNIQUE (experiment_id, number)
  );

  CREATE TABLE results (       -- at rungs; the id gives their order
    id INTEGER PRIMARY KEY,
    trial_id INTEGER NOT NULL REFERENCES trials ON DELETE CASCADE,
    rung INTEGER NOT NULL,
    value REAL NOT NULL,
    UNIQUE (trial_id, rung)
  );

  CREATE TABLE curves (        -- in pieces, so that a million points are a few thousand rows
    id INTEGER PRIMARY KEY,
    trial_id INTEGER NOT NULL REFERENCES trials ON DELETE CASCADE,
    name TEXT NOT NULL,
    part TEXT NOT NULL,        -- such as 'fold 2', or ''
    last_line INTEGER NOT NULL,
    points BLOB NOT NULL       -- for each: its line, x and y, as little-endian doubles
  );
  CREATE INDEX curves_in_order ON curves (trial_id, name, part, last_line);

  CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    trial_id INTEGER NOT NULL REFERENCES trials ON DELETE CASCADE,
    length REAL,
    value REAL,                -- of the searcher's metric, if it was validated there
    size INTEGER NOT NULL,
    modified REAL NOT NULL,    -- of its newest file
    created REAL NOT NULL
  );
  CREATE INDEX checkpoints_of_trial ON checkpoints (trial_id);

  CREATE TABLE litter (        -- files and folders that the manager has yet to remove
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path TEXT NOT NULL
  );

  CREATE TABLE tasks (         -- a task's state is its job's
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,        -- command, shell or notebook
    owner TEXT NOT NULL,
    description TEXT NOT NULL,
    command TEXT,              -- JSON: its words
    working_folder TEXT,       -- absolute; NULL for its own, tasks/ID
    config TEXT NOT NULL,      -- JSON
    config_text TEXT NOT NULL,
    created REAL NOT NULL
  );

  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    experiment_id INTEGER REFERENCES experiments ON DELETE CASCADE,
    trial_id INTEGER,
    task_id INTEGER REFERENCES tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    description TEXT NOT NULL,
    pool TEXT NOT NULL,
    slots INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    weight REAL NOT NULL,
    state TEXT NOT NULL,       -- PENDING, ASSIGNED, RUNNING or TERMINATED
    wish TEXT,                 -- 'stop' or 'kill'
    host TEXT,
    slot_numbers TEXT,         -- JSON, in the local pool
    slurm_id TEXT,
    reason TEXT,               -- why it waits
    exit_status INTEGER,
    problem TEXT,
    created REAL NOT NULL,
    started REAL,
    ended REAL,
    plan TEXT NOT NULL,        -- JSON: a lab.JobPlan
    base_environment TEXT      -- JSON; dropped when the job ends
  );
  CREATE INDEX jobs_by_state ON jobs (state);
  CREATE INDEX jobs_of_experiment ON jobs (experiment_id);
  CREATE INDEX jobs_of_task ON jobs (task_id);
  ]],
}

--- Brings a database to the newest version, in one transaction. An empty one has version 0.
---@param database lab.Database
---@param steps string[]?
function schema.migrate(database, steps)
  steps = steps or schema.STEPS
  local function version()
    local found = database:value("PRAGMA user_version")
    local is_ours = database:value("PRAGMA application_id") == APPLICATION_ID
    if not is_ours and database:value("SELECT count(*) FROM sqlite_master") > 0 then
      error(database.path .. " is not a lab's database; move it away, or choose another folder with --lab", 0)
    elseif found > #steps then
      error(("%s has version %d, and this dlrun reads up to version %d; use a newer dlrun"):format(database.path, found,
        #steps), 0)
    end
    return found
  end
  if database:snapshot(version) == #steps then return end
  database:transaction(function()
    for step = version() + 1, #steps do database:script(steps[step]) end
    database:script(("PRAGMA application_id = %d; PRAGMA user_version = %d"):format(APPLICATION_ID, #steps))
  end)
end

return schema
