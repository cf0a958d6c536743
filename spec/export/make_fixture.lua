-- Made the files of fixtures/, with which every later release must give the same results. Do not run it again: for a
-- new version of the format, add files beside those. Usage: dlrun spec/export/make_fixture.lua VERSION
local dl = require("dl")
local calls = require("dl.export.calls")
local errors = require("dl.errors")

local nn, stem = dl.nn, "spec/export/fixtures/version" .. assert(arg[1])

dl.manual_seed(1)
local features = nn.Sequential { nn.Conv2d(2, 3, 3, { padding = 1, stride = 2 }), nn.BatchNorm2d(3), nn.ReLU(),
  nn.MaxPool2d(2), nn.Flatten(2) }
local memory, table_of_tokens = nn.LSTM(4, 4, { batch_first = true }), nn.Embedding(5, 4)
features(dl.randn({ 8, 2, 8, 8 }))

local function model(images, tokens)
  local steps = memory(features(images))
  local words = table_of_tokens(tokens)
  local seen = dl.scaled_dot_product_attention(words, steps, steps, { scale = 0.7, is_causal = true })
  seen:narrow(2, 0, 2):mul_(dl.tensor({ 2, -1 }))
  local scores = dl.einsum("bij,bkj->bik", seen, words):reshape({ images:size(0), 4 }):softmax(1)
  return dl.cat({ scores, scores:sum(0, true) / images:size(0) }), (scores:max(1))
end

local values = { images = dl.randn({ 4, 2, 8, 8 }), tokens = dl.randint(0, 5, { 4, 2 }) }
dl.export(model, { values.images, values.tokens }, stem .. ".dlr",
  { input_names = { "images", "tokens" }, output_names = { "scores", "best" }, metadata = { units = "none" } })
features:eval()
values.scores, values.best = dl.no_grad(model, values.images, values.tokens)
dl.io.save(stem .. ".npz", values)

local lines = {}
for _, name in ipairs(errors.names_in(calls.ops)) do
  local is_internal = name:find("_grad") or name:find("^cube") or name:find("^safe_sqrt") -- no Lua call reaches these
  if not is_internal then lines[#lines + 1] = name .. " " .. calls.ops[name].letters .. "\n" end
end
dl.io.write_text(stem .. "_ops.txt", table.concat(lines))
