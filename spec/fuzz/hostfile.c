/* Hostfiles and the value of -H. */
#include "lua_lines.h"

static const char checks[] =
    "local hosts = dofile('cli/hosts.lua')\n"
    "local function check(list, problem)\n"
    "  assert(list or type(problem) == 'string')\n"
    "  for _, host in ipairs(list or {}) do\n"
    "    assert(host.name:find('^[%w_][%w_.@-]*$') and host.slots >= 1 and host.slots <= 1024)\n"
    "  end\n"
    "end\n"
    "return function(path, text) check(hosts.read(path)); check(hosts.parse(text)) end";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return fuzz_lua(checks, data, size); }
