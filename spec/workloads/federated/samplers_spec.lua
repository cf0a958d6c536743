local experiments = require("workloads.federated.experiment")
local random = require("workloads.federated.random")
local samplers = require("workloads.federated.samplers")
local tensors = require("spec.support.tensors")

local LABELS = {}
for index = 1, 1000 do LABELS[index] = (index - 1) % 10 end

--- Each client's indices, its counts by class, and how often each sample is held.
local function split(name, clients, options, silos)
  local values = { ["clients.total_clients"] = clients, ["algorithm.total_silos"] = silos }
  for key, value in pairs(options or {}) do values["data." .. key] = value end
  local partition, lists, counts, held = samplers.new(name, assert(experiments.new(values)), LABELS, 10), {}, {}, {}
  for index = 1, 1000 do held[index] = 0 end
  for client = 1, clients do
    lists[client], counts[client] = partition.indices(client), { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
    assert.equal(#lists[client], partition.size(client))
    for _, index in ipairs(lists[client]) do
      held[index + 1], counts[client][index % 10 + 1] = held[index + 1] + 1, counts[client][index % 10 + 1] + 1
    end
  end
  return lists, counts, held
end

local function range(list) return { math.min(unpack(list)), math.max(unpack(list)) } end

local function classes_in(counts)
  local classes = {}
  for class, count in ipairs(counts) do
    if count > 0 then classes[#classes + 1] = class - 1 end
  end
  return classes
end

local function sizes(lists)
  local result = {}
  for client, list in ipairs(lists) do result[client] = #list end
  return result
end

describe("samplers", function()
  it("repeat for a seed and differ between seeds", function()
    for _, name in ipairs(samplers.NAMES) do
      local first = table.concat((split(name, 5))[2], " ")
      assert.equal(first, table.concat((split(name, 5))[2], " "))
      assert.equal(name == "all_inclusive", first == table.concat((split(name, 5, { random_seed = 2 }))[2], " "), name)
    end
  end)

  it("iid deals the shuffled set in turn, and repeats it if it is short", function()
    local lists, _, held = split("iid", 4, { partition_size = 200 })
    assert.same({ { 200, 200 }, { 0, 1 } }, { range(sizes(lists)), range(held) })
    assert.equal(split("iid", 1)[1][7], lists[3][2])
    assert.same({ 2, 3 }, range(select(3, split("iid", 3, { partition_size = 700 }))))
  end)

  it("noniid draws without replacement, by skewed shares, and clients overlap", function()
    local lists, counts, held = split("noniid", 8, { partition_size = 50, concentration = 1e-4 })
    assert.same({ 50, 50 }, range(sizes(lists)))
    for _, row in ipairs(counts) do assert.equal(1, #classes_in(row)) end
    assert.is_true(range(held)[2] > 1)
    assert.same({ 1, 1 }, range(select(3, split("noniid", 1, { partition_size = 5000, concentration = 1e-9 }))))
    assert.is_true(range(select(2, split("noniid", 1, { partition_size = 500, concentration = 1e4 }))[1])[1] > 30)
  end)

  it("mixed skews only the named clients", function()
    for named, expected in pairs({ [2] = { 1, 1, 10 }, ["1,3"] = { 1, 10, 1 }, [{ 2 }] = { 10, 1, 10 } }) do
      local _, counts = split("mixed", 3, { non_iid_clients = named, partition_size = 90, concentration = 1e-4 })
      assert.same(expected, { #classes_in(counts[1]), #classes_in(counts[2]), #classes_in(counts[3]) })
    end
  end)

  it("label_quantity_noniid gives each client its own class and others, split evenly", function()
    local _, counts, held = split("label_quantity_noniid", 12, { per_client_classes_size = 3 })
    assert.same({ 1, 1 }, range(held))
    for client, row in ipairs(counts) do
      assert.is_true(#classes_in(row) == 3 and row[(client - 1) % 10 + 1] > 0)
    end
    local lists = split("label_quantity_noniid", 11, { per_client_classes_size = 1 })
    assert.same({ 50, 0, 50, 500 }, { #lists[1], lists[1][1], #lists[11], lists[11][1] })
  end)

  it("the quantity samplers vary sizes above a least one", function()
    local lists, _, held = split("sample_quantity_noniid", 6)
    assert.same({ 0, 1 }, range(held))
    assert.is_true(range(sizes(lists))[2] > 2 * range(sizes(lists))[1])
    assert.equal(150, range(sizes(split("sample_quantity_noniid", 6, { min_partition_size = 150 })))[1])
    local least, most = unpack(range(sizes(split("distribution_noniid", 10))))
    assert.is_true(least == 100 and most > 100)
  end)

  it("orthogonal keeps silos to their classes", function()
    local _, counts = split("orthogonal", 4, { partition_size = 100 }, 3)
    assert.same({ { 0, 1, 2, 3 }, { 7, 8, 9 }, { 0, 1, 2, 3 } },
      { classes_in(counts[1]), classes_in(counts[3]), classes_in(counts[4]) })
    _, counts = split("orthogonal", 2, { institution_class_ids = "0,9; 2" }, 2)
    assert.same({ { 0, 9 }, { 2 } }, { classes_in(counts[1]), classes_in(counts[2]) })
  end)

  it("NIID-Bench's splits are disjoint and whole, with at least ten samples each", function()
    for _, name in ipairs({ "label_dirichlet", "size_dirichlet" }) do
      local lists, counts, held = split(name, 10, { concentration = 0.5 })
      assert.same({ 1, 1 }, range(held))
      assert.is_true(range(sizes(lists))[1] >= 10)
      for _, row in ipairs(name == "label_dirichlet" and counts or {}) do
        local so_far = 0
        for _, count in ipairs(row) do
          assert.is_true(so_far < 100 or count == 0)
          so_far = so_far + count
        end
      end
      tensors.assert_raises(function() split(name, 101) end, "lower data.min_partition_size")
    end
  end)

  it("draw Dirichlet shares with the right variance", function()
    for _, concentration in ipairs({ 0.1, 0.5, 5 }) do
      local draw, sum = random.stream(1, "test"), 0
      for _ = 1, 2000 do sum = sum + (random.dirichlet(draw, concentration, 4)[1] - 0.25) ^ 2 end
      assert.near(1, sum / 2000 / (0.25 * 0.75 / (4 * concentration + 1)), 0.12)
    end
  end)
end)
