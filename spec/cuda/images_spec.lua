-- The scripts that train on images give on GPUs what they give on the CPU.
local dl = require("dl")
local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")
local support = require("spec.datasets.support")

local function summary_of(line, ...)
  local out, words = files.temporary_folder(), {}
  for word in line:format(...):gmatch("%S+") do words[#words + 1] = word end
  table.move({ "--out", out }, 1, 2, #words + 1, words)
  local result = process.dlrun(words, { env = { DLR_DOUBLE_GPUS = 2 } })
  assert(result.status == 0, result.stderr)
  return dl.train.json.decode(files.read(out .. "/summary.json"), out)
end

local function assert_agree(device, on_gpu, on_cpu)
  assert.same({ device, "cpu" }, { on_gpu.device, on_cpu.device })
  assert.near(on_cpu.test_loss, on_gpu.test_loss, 1e-3)
end

gpu.describe("on a GPU,", function()
  it("cifar_large_batch.lua trains ResNet-20", function()
    local line = "scripts/cifar_large_batch.lua --train_images 2 --test_images 1 --epochs 1 --lr 1e-3 --on_cuda %s"
    assert_agree("cuda:0", summary_of(line, "True"), summary_of(line, "False"))
  end)

  it("mnist.lua trains its network", function()
    local line, data = "scripts/mnist.lua --data %s --epochs 1 --lr 0.1 --device %s", support.mnist(2)
    assert_agree("cuda:0", summary_of(line, data, "cuda"), summary_of(line, data, "cpu"))
  end)
end)

gpu.describe_staged("on two GPUs,", function()
  jobs.it("dlrun", "cifar_large_batch.lua puts the ranks of --blocks on those of --world", function()
    local model = files.write(files.temporary_folder() .. "/model.lua", [[
      local nn = require("dl").nn
      -- A bias before the norm would have only rounding errors for a gradient, which LAMB scales up to whole steps.
      local convolution = nn.Conv2d(3, 8, 2, 16, { bias = false })
      return nn.Sequential { convolution, nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(32, 10) }]])
    local line = "scripts/cifar_large_batch.lua --arch %s --train_images 30 --test_images 4 --batch_size 2 --epochs 1 "
      .. "--blocks 2,1 --world 1,0,1 --optimizer lamb --local_step 2 --block_step 2 --on_cuda %s"
    assert_agree("cuda:1", summary_of(line, model, "True"), summary_of(line, model, "False"))
  end)
end)
