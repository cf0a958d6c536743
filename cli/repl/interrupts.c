/* Ctrl-C in the REPL: from the signal to a Lua function, which chooses where the running code stops.
 *
 * Compiled code never looks at hooks. But while LuaJIT's profiler is on in its mode for lines, each line of a trace
 * tests a flag, and returns to the interpreter if SIGPROF has set it. So the profiler runs with a period of weeks, and
 * an interrupt sends that signal itself. */
#include "parts.h"
#include <errno.h>
#include <luajit.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>

static lua_State *interpreter;
static pthread_t main_thread;
static int event = -1;
static volatile sig_atomic_t is_armed;
static char judge_key; /* its address is the place of that function in the registry */

static void call_judge(lua_State *lua, lua_Debug *frame) {
    (void)frame;
    lua_pushlightuserdata(lua, &judge_key);
    lua_rawget(lua, LUA_REGISTRYINDEX);
    lua_call(lua, 0, 0);
}

static void on_signal(int number) {
    int earlier = errno;
    if (!pthread_equal(pthread_self(), main_thread)) {
        pthread_kill(main_thread, number);
    } else if (is_armed) {
        lua_sethook(interpreter, call_judge, LUA_MASKLINE, 0);
        raise(SIGPROF);
    } else {
        eventfd_write(event, 1);
    }
    errno = earlier;
}

static void ignore_sample(void *data, lua_State *lua, int samples, int state) {
    (void)data, (void)lua, (void)samples, (void)state;
}

int interrupts_descriptor(void) { return event; }

bool interrupts_take(void) {
    eventfd_t count;
    return eventfd_read(event, &count) == 0;
}

static int listen_for(lua_State *lua) {
    static const char *const names[] = {"SIGINT", "SIGUSR2", NULL};
    int number = luaL_checkoption(lua, 1, NULL, names) == 0 ? SIGINT : SIGUSR2;
    main_thread = pthread_self();
    if (event < 0) event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    luaJIT_profile_start(interpreter, "li2000000000", ignore_sample, NULL);
    struct sigaction action = {.sa_handler = on_signal}; /* without SA_RESTART, so that a blocked read ends */
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, NULL);
    return 0;
}

static int arm(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TFUNCTION);
    lua_pushlightuserdata(lua, &judge_key);
    lua_pushvalue(lua, 1);
    lua_rawset(lua, LUA_REGISTRYINDEX);
    is_armed = true;
    return 0;
}

static int disarm(lua_State *lua) {
    is_armed = false;
    if (lua_gethook(lua) != call_judge) return 0;
    lua_sethook(lua, NULL, 0, 0);
    /* A write that the signal cut short is no lost output. */
    clearerr(stdout);
    clearerr(stdin);
    return 0;
}

static int trigger(lua_State *lua) {
    (void)lua;
    on_signal(0);
    return 0;
}

void push_interrupts(lua_State *lua) {
    static const luaL_Reg functions[] = {
        {"listen", listen_for}, {"arm", arm}, {"disarm", disarm}, {"trigger", trigger}, {NULL, NULL}};
    interpreter = lua;
    lua_newtable(lua);
    luaL_register(lua, NULL, functions);
}
