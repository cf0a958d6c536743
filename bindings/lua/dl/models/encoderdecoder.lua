local layer = require("dl.nn.layer")
local nn = require("dl.nn")

--- Reflectances [n, 2, 10, 10] to log thickness [n, 1, 10, 10], through a code of 64 numbers.
local EncoderDecoder = layer.define("encoderdecoder()")

function EncoderDecoder:build()
  local same = { padding = 1 }
  self.encoder_cnn = nn.Sequential {
    nn.Conv2d(2, 8, 3, same), nn.ReLU(),
    nn.Conv2d(8, 16, 3, same), nn.BatchNorm2d(16), nn.ReLU(),
    nn.Conv2d(16, 32, 3, same), nn.BatchNorm2d(32), nn.ReLU(),
  }
  self.encoder_lin = nn.Sequential { nn.Linear(3200, 128), nn.ReLU(), nn.Linear(128, 64) }
  self.decoder_lin = nn.Sequential { nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 3200), nn.ReLU() }
  self.decoder_conv = nn.Sequential {
    nn.ConvTranspose2d(32, 16, 3, same), nn.BatchNorm2d(16), nn.ReLU(),
    nn.ConvTranspose2d(16, 8, 3, same), nn.BatchNorm2d(8), nn.ReLU(),
    nn.ConvTranspose2d(8, 1, 3, same),
  }
end

---@param x dl.Tensor
---@return dl.Tensor
function EncoderDecoder:forward(x)
  local code = self.encoder_lin(self.encoder_cnn(x):flatten(1))
  return self.decoder_conv(self.decoder_lin(code):reshape({ x:size(0), 32, 10, 10 }))
end

return EncoderDecoder
