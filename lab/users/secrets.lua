-- Passwords and tokens, through libsodium.
local ffi = require("ffi")
local open_library = require("lab.libraries")

ffi.cdef([[
  int lab_sodium_init(void) __asm__("sodium_init");
  int lab_argon2id(char *hash, const char *password, uint64_t bytes, uint64_t passes, size_t memory)
    __asm__("crypto_pwhash_argon2id_str");
  int lab_argon2id_verify(const char *hash, const char *password, uint64_t bytes)
    __asm__("crypto_pwhash_argon2id_str_verify");
  int lab_sha256(uint8_t *hash, const char *text, uint64_t bytes) __asm__("crypto_hash_sha256");
  void lab_random_bytes(uint8_t *bytes, size_t count) __asm__("randombytes_buf");
]])

local PASSES, MEMORY = 2, 2 ^ 26 -- libsodium's limits for interactive use
local HASH_BYTES, KEY_BYTES = 128, 32

local secrets = {}
local library ---@type any

---@return any
local function sodium()
  if library then return library end
  local opened = open_library("sodium")
  library = opened.lab_sodium_init() >= 0 and opened or error("libsodium cannot start", 0)
  return library
end

---@param bytes any KEY_BYTES of them
---@return string
local function hexadecimal(bytes) return ("%02x"):rep(KEY_BYTES):format(ffi.string(bytes, KEY_BYTES):byte(1, -1)) end

--- Argon2id, in the usual text form that holds the salt and the costs.
---@param password string
---@return string
function secrets.hash_password(password)
  local hash = ffi.new("char[?]", HASH_BYTES)
  if sodium().lab_argon2id(hash, password, #password, PASSES, MEMORY) ~= 0 then
    error("there is not enough memory to hash a password", 0)
  end
  return ffi.string(hash)
end

--- It takes as long without a hash, so that the time does not tell which names exist.
---@param hash string?
---@param password string
---@return boolean
function secrets.is_password(hash, password)
  if hash then return sodium().lab_argon2id_verify(hash, password, #password) == 0 end
  secrets.hash_password(password)
  return false
end

--- 256 random bits, in hexadecimal.
---@return string
function secrets.new_token()
  local bytes = ffi.new("uint8_t[?]", KEY_BYTES)
  sodium().lab_random_bytes(bytes, KEY_BYTES)
  return hexadecimal(bytes)
end

--- SHA-256, in hexadecimal.
---@param text string
---@return string
function secrets.digest(text)
  local hash = ffi.new("uint8_t[?]", KEY_BYTES)
  sodium().lab_sha256(hash, text, #text)
  return hexadecimal(hash)
end

return secrets
