-- Trains the transformer of model.lua to predict the next character of a text, and samples. See docs/attention.md.
local dl = require("dl")

local here = arg[0]:match("^(.-)[^/]*$")
local readme = here .. "../../README.md"
if not dl.io.kind(readme) then readme = here .. "../../../doc/dlrun/README.md" end -- in an installed copy
local flags = dl.flags.parse({
  description = "Trains a character-level transformer on a text, and samples from it.",
  { "text", value_name = "FILE", default = readme, help = "The text to learn." },
  { "steps", "int", default = 500, min = 10, help = "Training steps." },
  { "batch_size", "int", default = 16, min = 1, help = "Passages in a step." },
  { "context", "int", default = 64, min = 1, help = "Characters in a passage." },
  { "width", "int", default = 64, min = 1, help = "Features of a character; a multiple of --heads." },
  { "heads", "int", default = 4, min = 1, help = "Attention heads." },
  { "layers", "int", default = 2, min = 1, help = "Transformer layers." },
  { "dropout", "number", default = 0, min = 0, max = 1, help = "The probability of dropout." },
  { "lr", "number", default = 0.01, above = 0, help = "The highest learning rate." },
  { "prompt", help = "What the sample starts with. By default, the start of the text." },
  { "length", "int", default = 400, min = 0, help = "Characters to sample." },
  { "temperature", "number", default = 0.8, above = 0, help = "Lower values give a more cautious sample." },
  { "seed", "int", default = 0, min = 0, help = "Seeds everything random." },
})
if flags.width % flags.heads ~= 0 then dl.flags.fail("--width must be a multiple of --heads") end
dl.manual_seed(flags.seed)

-- Data: characters are numbered as they first appear. The last tenth of the text is held out.
local CHARACTER = ".[\128-\191]*" -- of UTF-8
local alphabet, number_of, numbers = {}, {}, {}
for character in dl.io.read_text(flags.text):gmatch(CHARACTER) do
  if not number_of[character] then number_of[character], alphabet[#alphabet + 1] = #alphabet, character end
  numbers[#numbers + 1] = number_of[character]
end
local held_out = math.floor(#numbers / 10)
if held_out <= flags.context then
  dl.flags.fail("%s has %d characters, and --context %d needs %d", flags.text, #numbers, flags.context,
    10 * (flags.context + 1))
end
local text = dl.tensor(numbers, { dtype = "int64" })
local training, validation = text:narrow(0, 0, #numbers - held_out), text:narrow(0, -held_out, held_out)

local written = { not flags.prompt and numbers[1] or nil }
for character in (flags.prompt or ""):gmatch(CHARACTER) do
  written[#written + 1] = number_of[character] or dl.flags.fail("--prompt has '%s', which the text lacks", character)
end
if #written == 0 then dl.flags.fail("--prompt needs at least one character") end

-- Model
local model = dofile(here .. "model.lua")({ symbols = #alphabet, context = flags.context, width = flags.width,
  heads = flags.heads, layers = flags.layers, dropout = flags.dropout })
dl.printf("%d characters of %d kinds; %d parameters", #numbers, #alphabet, model:num_parameters())

--- The mean loss on random passages of `part`, in nats a character.
---@param part dl.Tensor
---@return dl.Tensor
local function loss_on(part)
  local starts = dl.randint(0, part:size(0) - flags.context, { flags.batch_size, 1 })
  local positions = starts + dl.arange(flags.context)
  return dl.cross_entropy(model(part:take(positions)):flatten(0, 1), part:take(positions + 1):flatten())
end

-- Training
local optimizer = dl.optim.AdamW(model, { lr = flags.lr })
local schedule = dl.optim.lr_scheduler.OneCycleLR(optimizer, flags.lr, flags.steps)
local train = dl.step(function()
  optimizer:zero_grad()
  local loss = loss_on(training)
  loss:backward()
  dl.nn.utils.clip_grad_norm_(model, 1)
  optimizer:step()
  return loss
end)

for step = 1, flags.steps do
  local loss = train()
  schedule:step()
  if step % math.floor(flags.steps / 10) == 0 then
    model:eval()
    dl.printf("step %d: loss %.3f, held out %.3f", step, loss:item(), dl.no_grad(loss_on, validation):item())
    model:train()
  end
end

-- Sampling
model:eval()
for _ = 1, flags.length do
  local recent = dl.tensor({ { unpack(written, math.max(1, #written - flags.context + 1)) } }, { dtype = "int64" })
  local logits = dl.no_grad(model, recent):select(1, -1)
  written[#written + 1] = dl.multinomial((logits / flags.temperature):softmax(-1), 1):item()
end
for index, number in ipairs(written) do written[index] = alphabet[number + 1] end
dl.printf("\n%s", table.concat(written))
