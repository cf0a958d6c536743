/* What the specs of a host share: a context with an interpreter, and a folder. */
#ifndef DLR_SPEC_HOSTING_H
#define DLR_SPEC_HOSTING_H

#include "support/trials.h"
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

typedef struct host {
    dlr_context *ctx;
    dlr_lua *lua;
    char folder[40], path[80];
    char log[8192]; /* each message as its level, the text and a newline */
} host;

static inline void append_to_log(void *user, dlr_log_level level, const char *message) {
    host *h = user;
    size_t length = strlen(h->log);
    snprintf(h->log + length, sizeof h->log - length, "%d %s\n", (int)level, message);
}

static inline void expect_success(host *h) {
    if (dlr_error(h->ctx)) fail_msg("%s", dlr_error(h->ctx));
}

static inline void run(host *h, const char *code) {
    dlr_lua_run(h->ctx, h->lua, code);
    expect_success(h);
}

/* The first result. */
static inline dlr_lua_value call(host *h, const char *name, dlr_lua_value argument) {
    dlr_lua_call(h->ctx, h->lua, name, &argument, 1, &argument, 1);
    return argument;
}

static inline const char *path_of(host *h, const char *name) {
    snprintf(h->path, sizeof h->path, "%s/%s", h->folder, name);
    return h->path;
}

static inline void open_lua(host *h) {
    h->lua = dlr_lua_open(h->ctx, &(dlr_lua_options){sizeof(dlr_lua_options), .log_output = true});
}

static inline int set_up(void **state) {
    host *h = *state = calloc(1, sizeof *h);
    h->ctx = new_context(NULL);
    dlr_set_log_sink(h->ctx, append_to_log, h);
    open_lua(h);
    expect_success(h);
    snprintf(h->folder, sizeof h->folder, "/tmp/dlrun-host-XXXXXX");
    return mkdtemp(h->folder) == NULL;
}

static inline int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static inline int tear_down(void **state) {
    host *h = *state;
    dlr_lua_close(h->lua);
    dlr_context_free(h->ctx);
    int status = nftw(h->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(h);
    return status;
}

#define HOSTED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

#endif
