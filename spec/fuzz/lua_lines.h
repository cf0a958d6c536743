/* What the harnesses of parsers in Lua share. The lines that run guide libFuzzer. */
#ifndef DLR_SPEC_FUZZ_LUA_LINES_H
#define DLR_SPEC_FUZZ_LUA_LINES_H

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

#include "readers.h"

__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t line_counts[1024];

static inline void count_line(lua_State *lua, lua_Debug *event) {
    (void)lua;
    line_counts[(unsigned)event->currentline % sizeof line_counts]++;
}

/* `checks` returns a function of the input's path and its text, which must not raise. */
static inline int fuzz_lua(const char *checks, const uint8_t *data, size_t size) {
    static lua_State *lua;
    if (!lua) {
        lua = luaL_newstate();
        luaL_openlibs(lua);
        REQUIRE(luaL_dostring(lua, "jit.off()") == 0 && luaL_dostring(lua, checks) == 0);
        lua_sethook(lua, count_line, LUA_MASKLINE, 0);
    }
    lua_pushvalue(lua, -1);
    lua_pushstring(lua, fuzz_path(data, size));
    lua_pushlstring(lua, (const char *)data, size);
    if (lua_pcall(lua, 2, 0, 0) == 0) return 0;
    fprintf(stderr, "%s\n", lua_tostring(lua, -1));
    abort();
}

#endif
