/* The self-check must pass a sound back end, and name any kernel that is spoilt. */
#include "action.h"
#include "convert.h"
#include "self_check/compare.h"
#include "support/trials.h"
#include <stdio.h>

/* The CPU's back end, with a fault. */
static struct {
    dlr_place cpu;
    dlr_backend backend;
    dlr_kernel spoilt;
    enum { WRONG_VALUE, OVERRUN, SILENT, STALE_NUMBERS, STALE_ADDRESS } fault;
    int rounds;
    dlr_numbers first_numbers;
    void *first_address;
} rig;

static dlr_status run_spoilt(void *state, const dlr_task *task, char *message) {
    dlr_status status = rig.cpu.backend->run(state, task, message);
    const dlr_view *y = task->instr->out[0];
    if (task->instr->kernel != rig.spoilt) return status;
    if (rig.fault == SILENT) return DLR_OK;
    int64_t at = rig.fault == OVERRUN ? dlr_view_numel(y) : 0;
    dlr_store_real(y->data, y->dtype, at, dlr_load_real(y->data, y->dtype, at) * 1.25 + 1);
    return status;
}

/* As a graph that has kept something of its first task's first run. */
static dlr_status run_all_stale(void *state, void **graph, const dlr_task *tasks, size_t count, size_t *done,
                                char *message) {
    (void)graph;
    *done = count;
    dlr_instr first = *tasks[0].instr;
    dlr_view y = *first.out[0];
    if (rig.rounds++ == 0) {
        rig.first_numbers = first.numbers;
        rig.first_address = y.data;
    }
    if (rig.fault == STALE_NUMBERS) first.numbers.draw = rig.first_numbers.draw;
    if (rig.fault == STALE_ADDRESS) y.data = rig.first_address;
    first.out[0] = &y;
    dlr_status status = rig.cpu.backend->run(state, &(dlr_task){&first, tasks[0].workspace, tasks[0].name}, message);
    for (size_t i = 1; i < count && status == DLR_OK; i++) status = rig.cpu.backend->run(state, &tasks[i], message);
    return status;
}

static dlr_status note_place(void *owner, const dlr_instr *instr, const dlr_place *place, char *message) {
    (void)owner, (void)instr, (void)message;
    rig.cpu = *place;
    return DLR_OK;
}

static int set_up(void **state) {
    static const dlr_action action = {"note_place", note_place};
    dlr_context *ctx = *state = dlr_context_new(&(dlr_context_options){sizeof(dlr_context_options), .threads = 1});
    memset(&rig, 0, sizeof rig);
    if (!dlr_act(ctx, &action, NULL, &(dlr_call){0})) return 1;
    rig.backend = *rig.cpu.backend;
    rig.backend.run = run_spoilt;
    return 0;
}

static int tear_down(void **state) {
    dlr_context_free(*state);
    return 0;
}

static void expect_failure(dlr_kernel only, const char *text) {
    char message[DLR_MESSAGE_SIZE];
    if (dlr_compare_backend(NULL, &rig.backend, rig.cpu.state, DLR_CHECK_ALL, only, message))
        fail_msg("no failure with '%s'", text);
    if (!strstr(message, text)) fail_msg("expected '%s' in: %s", text, message);
}

static void passes_the_cpu_and_changes_nothing(void **state) {
    dlr_context *ctx = *state;
    dlr_stats before = {.size = sizeof before}, after = before;
    uint64_t seed, draws;
    dlr_set_random_state(ctx, 5, 7);
    dlr_get_stats(ctx, &before);
    if (dlr_check_device(ctx, "cpu") != DLR_OK) fail_msg("%s", dlr_error(ctx));
    dlr_get_stats(ctx, &after);
    dlr_get_random_state(ctx, &seed, &draws);
    assert_memory_equal(&before, &after, sizeof before);
    assert_true(seed == 5 && draws == 7 && !dlr_deterministic(ctx));
}

/* This also fails if a kernel has no case. */
static void names_each_spoilt_kernel(void **state) {
    (void)state;
#define SPOIL(name) expect_failure(rig.spoilt = DLR_KERNEL_##name, "the kernel " #name " (");
    DLR_COMMON_KERNELS(SPOIL)
}

static void notices_a_write_past_the_end(void **state) {
    (void)state;
    rig.fault = OVERRUN;
    expect_failure(rig.spoilt = DLR_KERNEL_SOFTMAX, "element 7503 of output 0");
}

static void notices_bad_data_that_goes_unreported(void **state) {
    (void)state;
    rig.fault = SILENT;
    expect_failure(rig.spoilt = DLR_KERNEL_GATHER, "did not notice");
}

static void notices_a_stale_replay(void **state) {
    (void)state;
    char message[DLR_MESSAGE_SIZE];
    rig.backend.run_all = run_all_stale;
    if (!dlr_compare_backend(NULL, &rig.backend, rig.cpu.state, DLR_CHECK_ALL, DLR_KERNEL_RANDOM, message))
        fail_msg("%s", message);
    assert_true(rig.rounds > 3);
    for (rig.fault = STALE_NUMBERS; rig.fault <= STALE_ADDRESS; rig.fault++) {
        rig.rounds = 0;
        expect_failure(DLR_KERNEL_RANDOM, "RANDOM (replayed");
    }
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(passes_the_cpu_and_changes_nothing),    TEST(names_each_spoilt_kernel), TEST(notices_a_write_past_the_end),
        TEST(notices_bad_data_that_goes_unreported), TEST(notices_a_stale_replay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
