-- Who holds which samples: Plato's samplers, and NIID-Bench's disjoint splits. A client's list is worked out when it is
-- needed, and is the same each time, so most samplers take no memory for each client.
local errors = require("dl.errors")
local random = require("workloads.federated.random")

---@class federated.Partition
---@field size fun(client: integer): integer
---@field indices fun(client: integer): integer[] from 0

---@class federated.Pool what a sampler divides
---@field options table<string, any> the experiment's `data`
---@field clients integer
---@field silos integer
---@field count integer of the samples
---@field each integer Plato's partition size
---@field classes integer[][] the indices of each label's samples, in file order
---@field stream fun(purpose: string, client: integer?): federated.Draw

local samplers = {}

local MOST_DRAWS = 2e6 -- of Dirichlet shares, in the search for a split that leaves no client too few samples

--- Where part `part` of `parts`, from 0, starts in `count` things, and its length. The first parts get the spare ones.
---@param count integer
---@param parts integer
---@param part integer
---@return integer start
---@return integer length
function samplers.even_part(count, parts, part)
  local each, spare = math.floor(count / parts), count % parts
  return part * each + math.min(part, spare), part < spare and each + 1 or each
end

---@param draw federated.Draw
---@param count integer
---@return integer[]
local function permutation(draw, count)
  local list = {}
  for index in random.shuffled(draw, count) do list[#list + 1] = index end
  return list
end

--- Each client takes `size` entries from the shuffled set, which repeats if it is short.
---@param pool federated.Pool
---@param size fun(client: integer): integer
---@param start fun(client: integer): integer
---@param stride integer
---@return federated.Partition
local function from_shuffled(pool, size, start, stride)
  local order = permutation(pool.stream("order"), pool.count)
  local function indices(client)
    local list, first = {}, start(client)
    for index = 1, size(client) do list[index] = order[(first + (index - 1) * stride) % pool.count + 1] end
    return list
  end
  return { size = size, indices = indices }
end

---@param pool federated.Pool
---@param sizes integer[]
---@return federated.Partition
local function consecutive_runs(pool, sizes)
  local starts = { 0 }
  for client = 1, pool.clients do starts[client + 1] = starts[client] + sizes[client] end
  return from_shuffled(pool, function(client) return sizes[client] end, function(client) return starts[client] end, 1)
end

--- Each client draws without replacement, and a sample weighs as much as its class's share.
---@param pool federated.Pool
---@param wanted fun(client: integer): integer
---@param concentration fun(client: integer): number? of its Dirichlet shares; they are equal without one
---@param classes_of (fun(client: integer): integer[][])? by default all
---@return federated.Partition
local function by_class_shares(pool, wanted, concentration, classes_of)
  classes_of = classes_of or function() return pool.classes end
  local function size(client)
    local available = 0
    for _, class in ipairs(classes_of(client)) do available = available + #class end
    return math.min(wanted(client), available)
  end
  local function indices(client)
    local draw, classes, left, next_in, list = pool.stream("samples", client), classes_of(client), {}, {}, {}
    local shares = concentration(client) and random.dirichlet(draw, concentration(client) --[[@as number]], #classes)
    for index, class in ipairs(classes) do left[index], next_in[index] = #class, random.shuffled(draw, #class) end
    for position = 1, size(client) do
      local total, chosen = 0, 0
      for index = 1, #classes do total = total + left[index] * (shares and shares[index] or 1) end
      total = total * draw()
      for index = 1, #classes do
        if left[index] > 0 then chosen, total = index, total - left[index] * (shares and shares[index] or 1) end
        if total < 0 then break end
      end
      list[position], left[chosen] = classes[chosen][next_in[chosen]() + 1], left[chosen] - 1
    end
    return list
  end
  return { size = size, indices = indices }
end

---@param lists integer[][]
---@return federated.Partition
local function from_lists(lists)
  return { size = function(client) return #lists[client] end, indices = function(client) return lists[client] end }
end

---@param list integer[]
---@param source integer[]
---@param start integer from 0
---@param length integer
local function append(list, source, start, length)
  table.move(source, start + 1, start + length, #list + 1, list)
end

---@param value any
---@return fun(): any
local function always(value)
  return function() return value end
end

--- The numbers in "1,3" or in a list, if all are whole and not negative.
---@param value any
---@return integer[]?
local function whole_numbers(value)
  local words, numbers = type(value) == "table" and value or {}, {}
  for word in (type(value) == "table" and "" or tostring(value)):gmatch("[^,%s]+") do words[#words + 1] = word end
  for index, word in ipairs(words) do
    numbers[index] = tonumber(tostring(word):match("^%d+$") or "")
    if not numbers[index] then return nil end
  end
  return numbers
end

--- The lists in "0,1; 2,3".
---@param text string
---@return integer[][]?
local function lists_in(text)
  local lists = {}
  for part in text:gmatch("[^;]+") do
    local list = whole_numbers(part)
    if not list then return nil end
    lists[#lists + 1] = list
  end
  return lists
end

---@type table<string, fun(pool: federated.Pool): federated.Partition>
local kinds = {}

function kinds.iid(pool)
  return from_shuffled(pool, always(pool.each), function(client) return client - 1 end, pool.clients)
end

function kinds.noniid(pool)
  return by_class_shares(pool, always(pool.each), always(pool.options.concentration))
end

function kinds.mixed(pool)
  local named, skewed = pool.options.non_iid_clients, {}
  local count = type(named) ~= "table" and tonumber(named)
  for _, client in ipairs(not count and whole_numbers(named) or {}) do skewed[client] = true end
  return by_class_shares(pool, always(pool.each), function(client)
    return (skewed[client] or client <= (count or 0)) and pool.options.concentration or nil
  end)
end

function kinds.distribution_noniid(pool)
  local options = pool.options
  local shares = random.dirichlet(pool.stream("sizes"), options.client_quantity_concentration, pool.clients)
  local least = options.min_partition_size or 100
  local function wanted(client) return math.max(math.floor(shares[client] * pool.count), least) end
  return by_class_shares(pool, wanted, always(options.label_concentration))
end

function kinds.orthogonal(pool)
  local options, owned = pool.options, {}
  local named = options.institution_class_ids and lists_in(options.institution_class_ids)
  for silo = 1, pool.silos do
    local seen = {}
    owned[silo] = {}
    if not named then append(owned[silo], pool.classes, samplers.even_part(#pool.classes, pool.silos, silo - 1)) end
    for _, label in ipairs(named and named[silo] or {}) do
      if label >= #pool.classes then
        errors.raise("data.institution_class_ids names class %d, but the classes are 0 to %d", label, #pool.classes - 1)
      end
      if not seen[label] then table.insert(owned[silo], pool.classes[label + 1]) end
      seen[label] = true
    end
  end
  local concentration = options.label_distribution == "noniid" and options.concentration or nil
  return by_class_shares(pool, always(pool.each), always(concentration),
    function(client) return owned[(client - 1) % pool.silos + 1] end)
end

function kinds.label_quantity_noniid(pool)
  local count, wanted, draw, holders, lists = #pool.classes, pool.options.per_client_classes_size,
    pool.stream("classes"), {}, {}
  if wanted > count then
    errors.raise("data.per_client_classes_size is %d, but the data have %d classes", wanted, count)
  end
  for class = 1, count do holders[class] = {} end
  for client = 1, pool.clients do
    local next_other = random.shuffled(draw, count - 1)
    lists[client] = {}
    for held = 1, wanted do
      table.insert(holders[(held == 1 and client - 1 or client + next_other()) % count + 1], client)
    end
  end
  for class, samples in ipairs(pool.classes) do
    for place, client in ipairs(holders[class]) do
      append(lists[client], samples, samplers.even_part(#samples, #holders[class], place - 1))
    end
  end
  return from_lists(lists)
end

function kinds.sample_quantity_noniid(pool)
  local sizes = random.dirichlet(pool.stream("sizes"), pool.options.client_quantity_concentration, pool.clients + 1)
  for client, share in ipairs(sizes) do
    sizes[client] = math.max(math.floor(share * pool.count), pool.options.min_partition_size or 0)
  end
  return consecutive_runs(pool, sizes)
end

function kinds.all_inclusive(pool)
  local all = {}
  for index = 1, pool.count do all[index] = index - 1 end
  return { size = always(pool.count), indices = always(all) }
end

--- Whole sizes that add up to `count`, in proportion to the shares.
---@param shares number[]
---@param count integer
---@return integer[]
local function cut(shares, count)
  local total, sum, taken, sizes = 0, 0, 0, {}
  for _, share in ipairs(shares) do total = total + share end
  for index, share in ipairs(shares) do
    sum = sum + share
    sizes[index] = math.floor(sum / total * count) - taken
    taken = taken + sizes[index]
  end
  return sizes
end

--- Repeats `attempt` until it gives every client enough samples.
---@param pool federated.Pool
---@param draws_each integer
---@param attempt fun(): integer[] the clients' sizes
---@return integer[]
local function until_none_is_short(pool, draws_each, attempt)
  local least = pool.options.min_partition_size or 10
  for _ = 1, least * pool.clients <= pool.count and math.ceil(MOST_DRAWS / draws_each) or 0 do
    local sizes, smallest = attempt(), math.huge
    for _, size in ipairs(sizes) do smallest = math.min(smallest, size) end
    if smallest >= least then return sizes end
  end
  return errors.raise("found no split of %d samples that gives each of %d clients %d; lower data.min_partition_size, "
    .. "or raise data.concentration", pool.count, pool.clients, least)
end

function kinds.size_dirichlet(pool)
  local draw = pool.stream("sizes")
  return consecutive_runs(pool, until_none_is_short(pool, pool.clients, function()
    return cut(random.dirichlet(draw, pool.options.concentration, pool.clients), pool.count)
  end))
end

function kinds.label_dirichlet(pool)
  local draw, parts, lists = pool.stream("shares"), {}, {}
  until_none_is_short(pool, pool.clients * #pool.classes, function()
    local held = {}
    for client = 1, pool.clients do held[client] = 0 end
    for class, samples in ipairs(pool.classes) do
      local shares = random.dirichlet(draw, pool.options.concentration, pool.clients)
      for client = 1, #samples > 0 and pool.clients or 0 do
        if held[client] >= pool.count / pool.clients then shares[client] = 0 end
      end
      parts[class] = cut(shares, #samples)
      for client, size in ipairs(parts[class]) do held[client] = held[client] + size end
    end
    return held
  end)
  for client = 1, pool.clients do lists[client] = {} end
  for class, samples in ipairs(pool.classes) do
    local next_place = random.shuffled(draw, #samples)
    for client, size in ipairs(parts[class]) do
      for _ = 1, size do table.insert(lists[client], samples[next_place() + 1]) end
    end
  end
  return from_lists(lists)
end

samplers.NAMES = errors.names_in(kinds)

---@param experiment federated.Experiment
---@param refuse federated.Refuse
function samplers.check(experiment, refuse)
  local options, silos = experiment.data, experiment.algorithm.total_silos
  if not whole_numbers(options.non_iid_clients) then
    refuse("data.non_iid_clients", "must be a count of clients, or a list of them such as 1,3")
  end
  if options.institution_class_ids and #(lists_in(options.institution_class_ids) or {}) ~= silos then
    refuse("data.institution_class_ids", "must list classes for each of the %d silo(s), as in '0,1; 2,3'", silos)
  end
end

---@param name string one of NAMES
---@param experiment federated.Experiment
---@param labels integer[] from 0
---@param class_count integer
---@return federated.Partition
function samplers.new(name, experiment, labels, class_count)
  local options, clients, classes = experiment.data, experiment.clients.total_clients, {}
  for class = 1, class_count do classes[class] = {} end
  for index, label in ipairs(labels) do table.insert(classes[label + 1], index - 1) end
  return kinds[name]({ options = options, clients = clients, silos = experiment.algorithm.total_silos, count = #labels,
    each = options.partition_size or math.max(math.floor(#labels / clients), 1), classes = classes,
    stream = function(purpose, client) return random.stream(options.random_seed, purpose, client) end })
end

return samplers
