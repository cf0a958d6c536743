/* libdlrun_lua: starts LuaJIT for a host, and passes its calls to embed/guest.lua. */
#include "log_stream.h"
#include "op.h"
#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

enum { MOST_VALUES = 200 };

struct dlr_lua {
    dlr_context *ctx;
    lua_State *state;
    int guest;               /* the registry's reference to the table that guest.lua returns */
    dlr_log_stream out, err; /* unused without log_output */
};

/* A call of one of the guest's functions, which gets the fields after its name. */
typedef struct request {
    dlr_lua *lua;
    const char *function, *text;
    const void *arguments;
    int argument_count, result_count;
    dlr_lua_value *results;
} request;

/* The library is PREFIX/lib/libdlrun_lua.so. */
static const char *push_modules_folder(lua_State *state) {
    static const char anchor = 0;
    char path[PATH_MAX];
    Dl_info own;
    if (!dladdr(&anchor, &own) || !realpath(own.dli_fname, path))
        luaL_error(state, "cannot find libdlrun_lua's own path");
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(path, '/');
        if (slash) *slash = '\0';
    }
    return lua_pushfstring(state, "%s/share/dlrun/lua", path);
}

/* A Lua file starts with its FILE pointer, and the standard ones are never closed. */
static void redirect(lua_State *state, const char *name, FILE *file) {
    lua_getglobal(state, "io");
    lua_getfield(state, -1, name);
    *(FILE **)lua_touserdata(state, -1) = file;
    lua_pop(state, 2);
}

static int start(lua_State *state) {
    dlr_lua *lua = ((request *)lua_touserdata(state, 1))->lua;
    luaL_openlibs(state);
    if (lua->out.file) {
        redirect(state, "stdout", lua->out.file);
        redirect(state, "stderr", lua->err.file);
    }
    const char *modules = push_modules_folder(state);
    if (luaL_loadfile(state, lua_pushfstring(state, "%s/embed/guest.lua", modules)) != 0)
        luaL_error(state, "%s (libdlrun_lua needs the share folder beside its lib folder)", lua_tostring(state, -1));
    lua_pushstring(state, modules);
    lua_pushlightuserdata(state, lua->ctx);
    lua_pushlightuserdata(state, (void *)dlr_version());
    lua_pushboolean(state, lua->out.file != NULL);
    lua_call(state, 4, 1);
    lua->guest = luaL_ref(state, LUA_REGISTRYINDEX);
    return 0;
}

static int call_guest(lua_State *state) {
    const request *r = lua_touserdata(state, 1);
    lua_rawgeti(state, LUA_REGISTRYINDEX, r->lua->guest);
    lua_getfield(state, -1, r->function);
    lua_pushstring(state, r->text);
    lua_pushlightuserdata(state, (void *)r->arguments);
    lua_pushinteger(state, r->argument_count);
    lua_pushlightuserdata(state, r->results);
    lua_pushinteger(state, r->result_count);
    lua_call(state, 5, 0);
    return 0;
}

static void protect(lua_CFunction function, request *r) {
    lua_State *state = r->lua->state;
    int status = lua_cpcall(state, function, r);
    if (status == 0) return;
    const char *message = lua_type(state, -1) == LUA_TSTRING ? lua_tostring(state, -1) : "unknown error";
    dlr_fail(r->lua->ctx, status == LUA_ERRMEM ? DLR_ERROR_MEMORY : DLR_ERROR_SCRIPT, "%s", message);
    lua_pop(state, 1);
}

/* Lua frees what it does not hold as it goes, which must not include the host's tensors. */
static dlr_status enter(lua_CFunction function, request *r) {
    dlr_context *ctx = r->lua->ctx;
    if (dlr_error(ctx) || dlr_scope_begin(ctx) != DLR_OK) return dlr_error_status(ctx);
    size_t earlier = dlr_set_sweep_depth(ctx, dlr_scope_depth(ctx));
    protect(function, r);
    dlr_set_sweep_depth(ctx, earlier);
    dlr_scope_end(ctx);
    dlr_log_stream_flush(&r->lua->out);
    dlr_log_stream_flush(&r->lua->err);
    return dlr_error_status(ctx);
}

dlr_lua *dlr_lua_open(dlr_context *ctx, const dlr_lua_options *given) {
    dlr_lua_options options = {.size = sizeof options};
    if (!dlr_check_options(ctx, "lua_open", &options, sizeof options, given)) return NULL;
    dlr_lua *lua = dlr_allocate(ctx, 1, sizeof *lua);
    if (lua) {
        lua->ctx = ctx;
        if (!options.log_output ||
            (dlr_log_stream_open(&lua->out, ctx, DLR_LOG_INFO) && dlr_log_stream_open(&lua->err, ctx, DLR_LOG_WARNING)))
            lua->state = luaL_newstate();
    }
    if (!lua || !lua->state)
        dlr_fail(ctx, DLR_ERROR_MEMORY, "lua_open: out of memory");
    else if (enter(start, &(request){lua}) == DLR_OK)
        return lua;
    dlr_lua_close(lua);
    return NULL;
}

void dlr_lua_close(dlr_lua *lua) {
    if (!lua) return;
    dlr_context *ctx = lua->ctx;
    char message[1024];
    dlr_status pending = dlr_error_status(ctx);
    snprintf(message, sizeof message, "%s", pending ? dlr_error(ctx) : "");
    /* The scripts' finalisers run from here on, and may try any op. */
    size_t earlier = dlr_set_sweep_depth(ctx, SIZE_MAX);
    if (lua->guest) protect(call_guest, &(request){lua, "close"});
    if (lua->state) lua_close(lua->state);
    dlr_set_sweep_depth(ctx, earlier);
    dlr_log_stream_close(&lua->out);
    dlr_log_stream_close(&lua->err);
    dlr_free(lua);
    dlr_clear_error(ctx);
    if (pending) dlr_fail(ctx, pending, "%s", message);
}

static dlr_status ask(dlr_context *ctx, const char *op, request r) {
    if (!r.lua || r.lua->ctx != ctx)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected an interpreter of this context, got %s", op,
                 r.lua ? "another's" : "NULL");
    else if (!r.text || r.argument_count < 0 || r.result_count < 0 || (r.argument_count && !r.arguments) ||
             (r.result_count && !r.results))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: a text or a list is NULL, or a count is negative", op);
    else
        enter(call_guest, &r);
    return dlr_error_status(ctx);
}

dlr_status dlr_lua_run_file(dlr_context *ctx, dlr_lua *lua, const char *path, const char *const *arguments, int count) {
    for (int i = 0; arguments && i < count; i++)
        if (!arguments[i]) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "lua_run_file: argument %d is NULL", i);
    return ask(ctx, "lua_run_file", (request){lua, "run_file", path, (const void *)arguments, count});
}

dlr_status dlr_lua_run(dlr_context *ctx, dlr_lua *lua, const char *code) {
    return ask(ctx, "lua_run", (request){lua, "run", code});
}

static const dlr_lua_value nil = {.number = NAN};

dlr_lua_value dlr_lua_tensor(dlr_tensor *x) { return (dlr_lua_value){DLR_LUA_TENSOR, .tensor = x, .number = NAN}; }
dlr_lua_value dlr_lua_number(double number) { return (dlr_lua_value){DLR_LUA_NUMBER, .number = number}; }
dlr_lua_value dlr_lua_string(const char *string) {
    return (dlr_lua_value){DLR_LUA_STRING, .number = NAN, .string = string};
}
dlr_lua_value dlr_lua_boolean(bool boolean) {
    return (dlr_lua_value){DLR_LUA_BOOLEAN, .number = NAN, .boolean = boolean};
}

/* Copies the arguments, with every NaN made the plain one: LuaJIT takes some others for its own objects. */
static void take_arguments(dlr_context *ctx, dlr_lua_value *copies, const dlr_lua_value *arguments, int count) {
    for (int i = 0; arguments && i < count; i++) {
        dlr_lua_value value = arguments[i];
        if ((unsigned)value.kind > DLR_LUA_BOOLEAN || (value.kind == DLR_LUA_TENSOR && !value.tensor) ||
            (value.kind == DLR_LUA_STRING && !value.string))
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "lua_call: argument %d is NULL, or of no known kind", i);
        if (isnan(value.number)) value.number = NAN;
        copies[i] = value;
    }
}

dlr_status dlr_lua_call(dlr_context *ctx, dlr_lua *lua, const char *name, const dlr_lua_value *arguments,
                        int argument_count, dlr_lua_value *results, int result_count) {
    dlr_lua_value copies[MOST_VALUES]; /* also because `results` may be `arguments` */
    if (argument_count > MOST_VALUES || result_count > MOST_VALUES)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "lua_call: expected at most %d arguments and results, got %d and %d",
                 MOST_VALUES, argument_count, result_count);
    else
        take_arguments(ctx, copies, arguments, argument_count);
    int count = results ? result_count : 0;
    for (int i = 0; i < count; i++) results[i] = nil;
    ask(ctx, "lua_call",
        (request){lua, "call", name, arguments ? copies : NULL, argument_count, result_count, results});
    for (int i = 0; i < count; i++) { /* the guest has kept them */
        dlr_hold(ctx, results[i].tensor);
        dlr_release(ctx, results[i].tensor);
    }
    for (int i = 0; dlr_error(ctx) && i < count; i++) results[i] = nil;
    return dlr_error_status(ctx);
}
