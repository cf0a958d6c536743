/* Hosting Lua. These calls are in the dlrun_lua library, which is shared only. Part of dlrun.h.
 *
 * A script works on the host's context, with its device, threads, generator and memory. A Lua error comes back as
 * DLR_ERROR_SCRIPT, with the script's line in dlr_error(); once that is cleared the interpreter goes on as before.
 * os.exit() ends only the script, and training leaves signals alone. It is no sandbox. */
#ifndef DLRUN_LUA_H
#define DLRUN_LUA_H

typedef struct dlr_lua dlr_lua; /* an interpreter with the dl package */

typedef struct dlr_lua_options {
    size_t size;
    /* Sends print() and io.stdout to the log sink as DLR_LOG_INFO, and io.stderr as DLR_LOG_WARNING, line by line. */
    bool log_output;
} dlr_lua_options; /* for dlr_lua_open() */

/* A new interpreter, which is used with this context only, and has the global `dl`. Its modules come from
 * ../share/dlrun/lua, as seen from this library. `options` may be NULL. */
DLR_API dlr_lua *dlr_lua_open(dlr_context *ctx, const dlr_lua_options *options);
/* Releases all that its scripts hold. Comes before dlr_context_free(). Accepts NULL, and a pending error. */
DLR_API void dlr_lua_close(dlr_lua *lua);

/* Runs a script as `dlrun` would, with `count` words as its command line. os.exit(0) is no error. */
DLR_API dlr_status dlr_lua_run_file(dlr_context *ctx, dlr_lua *lua, const char *path, const char *const *arguments,
                                    int count);
/* The same for Lua source in a string. */
DLR_API dlr_status dlr_lua_run(dlr_context *ctx, dlr_lua *lua, const char *code);

typedef enum dlr_lua_kind {
    DLR_LUA_NIL = 0,
    DLR_LUA_TENSOR,
    DLR_LUA_NUMBER,
    DLR_LUA_STRING,
    DLR_LUA_BOOLEAN
} dlr_lua_kind; /* which field of a dlr_lua_value counts */

/* In a result, the fields of the other kinds are NULL, NaN or false. */
typedef struct dlr_lua_value {
    dlr_lua_kind kind;
    dlr_tensor *tensor;
    double number;
    const char *string;
    bool boolean;
} dlr_lua_value;

DLR_API dlr_lua_value dlr_lua_tensor(dlr_tensor *x);      /* a tensor as an argument of dlr_lua_call() */
DLR_API dlr_lua_value dlr_lua_number(double number);      /* a number, likewise */
DLR_API dlr_lua_value dlr_lua_string(const char *string); /* a string, likewise */
DLR_API dlr_lua_value dlr_lua_boolean(bool boolean);      /* a boolean, likewise */

/* Calls a function or a module, such as "predict", "model.head" or "model:eval". The name is looked up in the table
 * that a script last returned, and then among the globals. There are at most 200 arguments and results.
 * Tensors are shared, not copied, and gradients flow through the call. Those among the results live until the current
 * scope ends, and strings until the next call. Missing results are nil, and so are all after a failure. */
DLR_API dlr_status dlr_lua_call(dlr_context *ctx, dlr_lua *lua, const char *name, const dlr_lua_value *arguments,
                                int argument_count, dlr_lua_value *results, int result_count);

#endif
