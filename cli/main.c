/* The dlrun program: prepares the process, starts LuaJIT and hands over to cli/main.lua. */
#include "dlrun/dlrun.h"
#include "job_environment.h"
#include "launcher.h"
#include "repl/parts.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

typedef struct launch {
    int argc;
    char **argv;
    int status;
} launch;

/* A signal handler takes no argument, so it finds the interpreter here. */
static lua_State *interpreter;

static void raise_interrupt(lua_State *lua, lua_Debug *frame) {
    (void)frame;
    lua_sethook(lua, NULL, 0, 0);
    lua_pushliteral(lua, "interrupted");
    lua_error(lua);
}

/* Setting a hook is the one call that Lua allows in a signal handler. */
static void on_interrupt(int number) {
    (void)number;
    lua_sethook(interpreter, raise_interrupt, LUA_MASKCOUNT, 1);
}

/* host.catch_interrupt(on): while on, the next Ctrl-C raises a Lua error. Compiled loops never look at hooks, so the
 * one after that ends the process, as every Ctrl-C does while this is off. */
static int catch_interrupt(lua_State *lua) {
    struct sigaction action = {.sa_flags = SA_RESETHAND};
    action.sa_handler = lua_toboolean(lua, 1) ? on_interrupt : SIG_DFL;
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    return 0;
}

static bool always_report_device;
static char device_remark[128]; /* follows the line "using DEVICE" */

/* Of a job's ranks, each names its GPU, but only the first says that there is none. */
static void report_device(void *unused, dlr_log_level level, const char *line) {
    (void)unused;
    bool notable = level > DLR_LOG_DEBUG;
    const char *rank = getenv("PMIX_RANK");
    if (!notable && (!always_report_device || (rank && strcmp(rank, "0") != 0))) return;
    const char *remark = strncmp(line, "using ", strlen("using ")) == 0 ? device_remark : "";
    if (notable && rank)
        fprintf(stderr, "dlrun: rank %s: %s%s\n", rank, line, remark);
    else
        fprintf(stderr, "dlrun: %s%s\n", line, remark);
}

/* host.device_reporter([always, remark]): the address of a pointer to report_device(), as the engine calls no Lua. */
static int device_reporter(lua_State *lua) {
    static dlr_log_sink reporter = report_device;
    if (!lua_isnone(lua, 1)) always_report_device = lua_toboolean(lua, 1);
    if (lua_isstring(lua, 2)) snprintf(device_remark, sizeof device_remark, "%s", lua_tostring(lua, 2));
    lua_pushlightuserdata(lua, (void *)&reporter);
    return 1;
}

static int read_clock(lua_State *lua) {
    lua_pushnumber(lua, dlr_job_clock());
    return 1;
}

/* Runs at exit, so that it also covers os.exit(): output that was lost must not look like success. */
static void check_standard_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return;
    fputs("dlrun: cannot write to standard output\n", stderr);
    fflush(NULL);
    _exit(1);
}

static void prepare_process(void) {
    /* A closed standard stream would lend its descriptor to the next file opened, and print() would write into that
     * file. Filled read-only, it still fails on writes. */
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0) exit(1);
    signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails with a reason */
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    atexit(check_standard_output);
}

/* Pushes the table that cli/main.lua takes. The program is PREFIX/bin/dlrun; its Lua is in PREFIX/share/dlrun/lua. */
static void push_host(lua_State *lua, const launch *run) {
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path) && !realpath(run->argv[0], path))
        luaL_error(lua, "cannot find this program's own path: %s", strerror(errno));
    lua_newtable(lua);
    lua_pushstring(lua, path);
    lua_setfield(lua, -2, "program");
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(path, '/');
        if (slash) *slash = '\0';
    }
    lua_pushfstring(lua, "%s/share/dlrun/lua", path);
    lua_setfield(lua, -2, "modules");
    push_launcher(lua);
    lua_setfield(lua, -2, "launcher");
    lua_pushcfunction(lua, read_clock);
    lua_setfield(lua, -2, "clock");
    push_interrupts(lua);
    lua_setfield(lua, -2, "interrupts");
    push_editor(lua);
    lua_setfield(lua, -2, "editor");
    push_job(lua);
    lua_setfield(lua, -2, "job");
    lua_pushboolean(lua, isatty(STDIN_FILENO));
    lua_setfield(lua, -2, "interactive");
    lua_pushcfunction(lua, catch_interrupt);
    lua_setfield(lua, -2, "catch_interrupt");
    lua_pushcfunction(lua, device_reporter);
    lua_setfield(lua, -2, "device_reporter");
    lua_createtable(lua, run->argc, 0);
    for (int i = 1; i < run->argc; i++) {
        lua_pushstring(lua, run->argv[i]);
        lua_rawseti(lua, -2, i);
    }
    lua_setfield(lua, -2, "arguments");
}

static int run_main(lua_State *lua) {
    launch *run = lua_touserdata(lua, 1);
    luaL_openlibs(lua);
    push_host(lua, run);
    int host = lua_gettop(lua);
    lua_getfield(lua, host, "modules");
    if (luaL_loadfile(lua, lua_pushfstring(lua, "%s/cli/main.lua", lua_tostring(lua, -1))) != 0)
        luaL_error(lua, "%s (the program needs the lib and share folders beside its bin folder)",
                   lua_tostring(lua, -1));
    lua_pushvalue(lua, host);
    lua_call(lua, 1, 1);
    run->status = (int)lua_tointeger(lua, -1);
    return 0;
}

int main(int argc, char **argv) {
    prepare_process();
    interpreter = luaL_newstate();
    if (!interpreter) {
        fputs("dlrun: not enough memory to start Lua\n", stderr);
        return 1;
    }
    launch run = {.argc = argc, .argv = argv, .status = 1};
    if (lua_cpcall(interpreter, run_main, &run) != 0) {
        const char *message = lua_tostring(interpreter, -1);
        fprintf(stderr, "dlrun: %s\n", message ? message : "unknown error");
    }
    /* No lua_close(): it would unload libdlrun under its worker threads. exit() flushes the files that are open. */
    return run.status;
}
