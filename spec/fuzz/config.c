/* dl.config: the TOML reader, and what is built from libyaml's events. Each input is read as both. */
#include "lua_lines.h"

/* The leak checker cannot see into the heap of LuaJIT, which holds the parsers until they are collected. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) { return 1; }

static const char checks[] =
    "package.path = 'build/share/dlrun/lua/?.lua;build/share/dlrun/lua/?/init.lua'\n"
    "local config = require('dl.config')\n"
    "local function check(node, depth)\n"
    "  assert(depth <= 64 and node.line >= 1 and (node.kind == 'map' or node.kind == 'list' or node.kind == "
    "'scalar'))\n"
    "  for _, child in ipairs(node) do\n"
    "    assert(node.kind == 'list' or node.by_key[child.key] == child)\n"
    "    check(child, depth + 1)\n"
    "  end\n"
    "end\n"
    "return function(_, text)\n"
    "  for _, name in ipairs({ 'f.toml', 'f.yml' }) do\n"
    "    local root, problem = config.parse(text, name)\n"
    "    if root then check(root, 0) else assert(problem:find('^f%.%a+:%d+: %C+$'), problem) end\n"
    "  end\n"
    "end";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return fuzz_lua(checks, data, size); }
