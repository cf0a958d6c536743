/* The libraries leave their host's process as it was, also while a script trains. */
#include "hosting.h"
#include <dirent.h>
#include <fenv.h>
#include <locale.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

typedef struct process {
    void (*handlers[NSIG])(int);
    bool blocked[NSIG];
    char locale[256], folder[4096];
    uint64_t environment;
    mode_t mask;
    int rounding;
    bool has_denormals;
    struct rlimit limits[RLIM_NLIMITS];
} process;

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void look_at(process *p) {
    memset(p, 0, sizeof *p);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0) p->handlers[number] = action.sa_handler;
        p->blocked[number] = sigismember(&blocked, number) == 1;
    }
    snprintf(p->locale, sizeof p->locale, "%s", setlocale(LC_ALL, NULL));
    assert_non_null(getcwd(p->folder, sizeof p->folder));
    for (char **line = environ; *line; line++)
        p->environment = dlr_hash_bytes(p->environment, *line, strlen(*line) + 1);
    umask(p->mask = umask(0));
    p->rounding = fegetround();
    volatile float tiny = 1e-39f;
    p->has_denormals = tiny / 2 != 0;
    for (int kind = 0; kind < RLIM_NLIMITS; kind++) getrlimit(kind, &p->limits[kind]);
}

static process at_start;

/* As a sink, so that it looks in the middle of the script. */
static void compare(void *looks, dlr_log_level level, const char *message) {
    (void)level, (void)message;
    static process now;
    look_at(&now);
    *(int *)looks += memcmp(&now, &at_start, sizeof now) == 0 ? 1 : -1000;
}

static const char script[] =
    "function work(folder) "
    "  local flags = dl.flags.parse({ standard = { out = folder .. '/run', epochs = 2 } }, {}) "
    "  local x, model = dl.randn({ 64, 8, 16, 16 }), dl.nn.Conv2d(8, 8, 1) "
    "  local run = dl.train.open_run({ settings = flags, data_hash = dl.io.hash(x) }) "
    "  dl.train.fit({ model = model, optimizer = dl.optim.Adam(model), train = dl.io.dataset({ x, x }), run = run, "
    "    loss = function(input, target) print('step') return dl.mse_loss(model(input), target) end, "
    "    batch_size = 32, epochs = 2 }) "
    "  print('checkpointed') "
    "  run:finish({}) "
    "  dl.io.save(folder .. '/x.h5', { x = x }, { metadata = { note = 'text' } }) "
    "  print(dl.io.metadata(folder .. '/x.h5').note, pcall(dl.io.load, folder .. '/x.h5', 'absent')) "
    "end";

static void nothing_process_wide_changes(void **state) {
    look_at(&at_start);
    int descriptors = count_entries("/proc/self/fd"), looks = 0;
    assert_int_equal(set_up(state), 0);
    host *h = *state;
    dlr_set_threads(h->ctx, 2);
    dlr_set_log_sink(h->ctx, compare, &looks);
    run(h, script);
    call(h, "work", dlr_lua_string(h->folder));
    expect_success(h);
    assert_int_equal(tear_down(state), 0);
    compare(&looks, DLR_LOG_INFO, "");
    assert_true(looks >= 7);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1); /* no child is left */
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(nothing_process_wide_changes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
