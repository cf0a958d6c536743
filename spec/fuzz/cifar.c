/* CIFAR's records and its file of class names. Records are too long for an input, so that has three parts with the byte
 * 255 between them: pairs of label bytes, which each become a record; what follows the last record; and the names. */
#include "lua_lines.h"

/* The leak checker cannot see into the heap of LuaJIT, which holds the live tensors. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) { return 1; }

static const char checks[] =
    "package.path = 'build/share/dlrun/lua/?.lua;build/share/dlrun/lua/?/init.lua'\n"
    "local dl, folder = require('dl'), 'build/fuzz/cifar-files'\n"
    "dl.io.make_directories(folder)\n"
    "local function write(name, text)\n"
    "  os.remove(folder .. '/' .. name) -- truncating it would wait for the disk\n"
    "  local file = assert(io.open(folder .. '/' .. name, 'wb'))\n"
    "  assert(file:write(text) and file:close())\n"
    "end\n"
    "local function check(open, classes, count)\n"
    "  local ok, set = pcall(open, folder, { train = false })\n"
    "  if not ok then return assert(set:find(folder, 1, true), set) end\n"
    "  assert(set:size() == count and #set.classes == classes and set.targets:max():item() < classes)\n"
    "end\n"
    "return function(_, text)\n"
    "  local labels, rest, names = text:match('^([^\\255]*)\\255?([^\\255]*)\\255?(.*)$')\n"
    "  local ten, count = labels:sub(1, 16):gsub('.(.)', '%1' .. ('x'):rep(3072))\n"
    "  write('test_batch.bin', ten .. rest)\n"
    "  write('test.bin', labels:sub(1, 16):gsub('..', '%0' .. ('x'):rep(3072)) .. rest)\n"
    "  write('batches.meta.txt', names)\n"
    "  write('fine_label_names.txt', names)\n"
    "  count = count + math.floor((#rest + 1) / 3073)\n"
    "  dl.scope(check, dl.datasets.CIFAR10, 10, count)\n"
    "  dl.scope(check, dl.datasets.CIFAR100, 100, count)\n"
    "end";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return fuzz_lua(checks, data, size); }
