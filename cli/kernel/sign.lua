-- HMAC-SHA256, through libsodium.
local ffi = require("ffi")

ffi.cdef([[
  int kernel_hmac_init(void *state, const char *key, size_t size) __asm__("crypto_auth_hmacsha256_init");
  int kernel_hmac_update(void *state, const char *data, uint64_t size) __asm__("crypto_auth_hmacsha256_update");
  int kernel_hmac_final(void *state, uint8_t *digest) __asm__("crypto_auth_hmacsha256_final");
]])

local C = require("lab.libraries")("sodium")
local BYTES = 32

---@param key string
---@param text string
---@return string signature in hexadecimal
return function(key, text)
  local state, digest = ffi.new("uint64_t[64]"), ffi.new("uint8_t[?]", BYTES)
  C.kernel_hmac_init(state, key, #key)
  C.kernel_hmac_update(state, text, #text)
  C.kernel_hmac_final(state, digest)
  return ("%02x"):rep(BYTES):format(ffi.string(digest, BYTES):byte(1, BYTES))
end
