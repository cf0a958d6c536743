/* Chains on a GPU. Behind the doubles, each kernel that they compile takes a run of the host's compiler. */
#include "double.h"
#include "support/chain_trials.h"
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static int set_up(void **state) {
    unsetenv("DLR_DOUBLE_FAIL");
    dlr_context *ctx = *state = new_context(NULL);
    return dlr_set_default_device(ctx, "cuda") != DLR_OK;
}

static int tear_down(void **state) {
    dlr_context_free(*state);
    return dlr_double_count("live_objects") != 0;
}

static const program short_program = {.least_side = 33, .most_side = 37, .most_ops = 14};

static void random_programs_equal_eager_mode(void **state) {
    const char *wanted = getenv("DLR_TRIALS");
    uint64_t kernels[2] = {0};
    for (int seed = 0, count = wanted ? (int)strtol(wanted, NULL, 10) : 3; seed < count; seed++)
        expect_step_as_eager(*state, short_program, seed, kernels);
    assert_true(dlr_double_count("cuLaunchKernel") > 0 && kernels[1] < kernels[0]);
}

/* average = average * decay + relu(x - bias), where x starts at `offset` in `data`. Returns the kernels that ran. */
static uint64_t update(dlr_context *ctx, dlr_tensor *average, dlr_tensor *data, int64_t offset, bool planned) {
    uint64_t before = kernels_run(ctx);
    planned ? dlr_step_begin(ctx) : dlr_scope_begin(ctx);
    dlr_tensor *x = dlr_narrow(ctx, data, 0, offset, dlr_numel(average)), *bias = dlr_select(ctx, data, 0, 7);
    dlr_mul_(ctx, average, dlr_number(ctx, 1 / (1.5 + (double)offset)));
    dlr_add_(ctx, average, dlr_relu(ctx, dlr_sub(ctx, x, bias)));
    if (planned)
        dlr_step_end(ctx);
    else
        dlr_scope_end(ctx);
    if (dlr_error(ctx)) fail_msg("%s", dlr_error(ctx));
    return kernels_run(ctx) - before;
}

/* Returns the kernels of a planned update. */
static uint64_t expect_right_updates(dlr_context *ctx, int64_t length, int rounds) {
    dlr_scope_begin(ctx);
    dlr_tensor *data = random_tensor(&(trial){ctx, 1}, (int64_t[]){length + rounds + 7}, 1), *averages[2];
    for (int k = 0; k < 2; k++) averages[k] = dlr_full(ctx, DLR_FLOAT32, &length, 1, 1);
    uint64_t kernels = 0;
    for (int round = 0; round < rounds; round++)
        for (int planned = 0; planned < 2; planned++) kernels = update(ctx, averages[planned], data, round, planned);
    expect_same_values(ctx, averages[0], averages[1], 0);
    dlr_scope_end(ctx);
    return kernels;
}

static void one_kernel_serves_all_sizes_and_follows_a_graphs_table(void **state) {
    int64_t compiled = dlr_double_count("nvrtcCompileProgram"), launched = dlr_double_count("cuLaunchKernel");
    assert_int_equal(expect_right_updates(*state, 1501, 9), 1);
    assert_in_range(dlr_double_count("cuLaunchKernel") - launched, 1, 3); /* the rest were graphs */
    assert_int_equal(expect_right_updates(*state, 140000, 1), 1);
    assert_true(expect_right_updates(*state, 1024, 1) > 1);
    assert_int_equal(dlr_double_count("nvrtcCompileProgram") - compiled, 1);
}

static void expect_unfused(dlr_context *ctx, const char *cause) {
    assert_true(expect_right_updates(ctx, 1501, 3) > 1);
    const char *libraries = dlr_device_libraries(ctx, "cuda");
    assert_non_null(libraries);
    if (!strstr(libraries, "chains run unfused") || !strstr(libraries, cause)) fail_msg("%s", libraries);
}

static void a_failed_compilation_leaves_the_instructions(void **state) {
    setenv("DLR_DOUBLE_FAIL", "nvrtcCompileProgram:1+:6", 1);
    expect_unfused(*state, "NVRTC_ERROR_COMPILATION");
}

static void a_failed_load_leaves_the_instructions(void **state) {
    setenv("DLR_DOUBLE_FAIL", "cuModuleLoadData:1+:209", 1);
    expect_unfused(*state, "cuModuleLoadData failed");
}

static void a_missing_library_leaves_the_instructions(void **state) {
    char *folder = strdup(getenv("DLR_NVRTC_FOLDER"));
    setenv("DLR_NVRTC_FOLDER", "spec", 1);
    expect_unfused(*state, "set DLR_NVRTC_FOLDER");
    setenv("DLR_NVRTC_FOLDER", folder, 1);
    free(folder);
}

int main(void) {
    unsetenv("DLR_CUDA_CHAINS");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/libnvrtc.so", getenv("DLR_NVRTC_FOLDER"));
    if (access(path, F_OK) != 0) return puts("Skipped: NVRTC's double needs nvrtc.h") < 0;
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(random_programs_equal_eager_mode),
        TEST(one_kernel_serves_all_sizes_and_follows_a_graphs_table),
        TEST(a_failed_compilation_leaves_the_instructions),
        TEST(a_failed_load_leaves_the_instructions),
        TEST(a_missing_library_leaves_the_instructions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
