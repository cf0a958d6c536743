/* Collectives between real processes, against a computation that each rank does alone.
 *
 * This program stands in for the job layer. On one host its ranks are forks, which need no launcher. For MPI it runs
 * itself under mpirun, and tells the library that those ranks are on more hosts than a test could set up. */
#include "../../parallel/group.h"
#include "../../parallel/job.h"
#include "convert.h"
#include "support/trials.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_RANKS = 6 };

/* ---- The job ---- */

static int hosts[MAX_RANKS];
static const char *const host_names[] = {"a", "b", "c", "d", "e", "f"};
static dlr_job job = {.hosts = hosts, .host_names = host_names, .id = "spec", .timeout = 100};

/* Shared by forked ranks; NULL under mpirun. */
static struct meeting {
    pthread_barrier_t barrier;
    char cards[MAX_RANKS * 64];
} * meeting;

#define CALL_REAL(name, ...) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

dlr_status dlr_job_join(const dlr_job **joined, char *message) {
    if (!meeting) {
        dlr_status status = CALL_REAL(dlr_job_join, joined, message);
        if (status != DLR_OK) return status;
        job.rank = (*joined)->rank;
        job.size = (*joined)->size;
        job.has_mpi_launcher = true;
    }
    for (int rank = 0; rank < job.size; rank++) {
        job.local_size += hosts[rank] == hosts[job.rank];
        job.local_rank += hosts[rank] == hosts[job.rank] && rank < job.rank;
    }
    *joined = &job;
    return DLR_OK;
}

dlr_status dlr_job_exchange(const void *mine, size_t bytes, void *all, char *message) {
    if (!meeting) return CALL_REAL(dlr_job_exchange, mine, bytes, all, message);
    memcpy(meeting->cards + (size_t)job.rank * bytes, mine, bytes);
    pthread_barrier_wait(&meeting->barrier);
    memcpy(all, meeting->cards, (size_t)job.size * bytes);
    return DLR_OK;
}

/* ---- What ranks do ---- */

static dlr_context *ctx;
static int seed;

#define EXPECT(condition) ((condition) ? (void)0 : give_up(#condition, __LINE__))

static void give_up(const char *condition, int line) {
    fprintf(stderr, "rank %d, seed %d, line %d: not %s; %s\n", job.rank, seed, line, condition,
            dlr_error(ctx) ? dlr_error(ctx) : "no error");
    _exit(1);
}

static void expect_failure(dlr_status status, const char *text) {
    EXPECT(dlr_error_status(ctx) == status && strstr(dlr_error(ctx), text));
    dlr_clear_error(ctx);
}

/* A group, with the ranks of the world that the test knows it to have. */
typedef struct party {
    dlr_group *group;
    int size, rank, members[MAX_RANKS];
} party;

typedef struct sample {
    dlr_dtype dtype;
    int ndim;
    int64_t shape[3], count;
    bool whole;
} sample;

/* Element `i` of the rank's tensor, before it is converted. Integers are large enough to wrap. */
static double value_of(const sample *of, int rank, int64_t i) {
    uint32_t bits = ((uint32_t)i * 2654435761u ^ (uint32_t)(rank * 40503 + seed) * 2246822519u) * 3266489917u >> 8;
    if (of->whole) return bits % 5;
    return dlr_is_float(of->dtype) ? bits / 65521.0 - 128 : of->dtype == DLR_BOOL ? bits % 2 : bits - 8e6;
}

static void *values_of(const sample *of, int rank) {
    void *data = malloc((size_t)of->count * 8 + 1);
    EXPECT(data);
    for (int64_t i = 0; i < of->count; i++) dlr_store_real(data, of->dtype, i, value_of(of, rank, i));
    return data;
}

/* Each rank picks a memory order of its own. */
static dlr_tensor *own_tensor(const sample *of) {
    void *data = values_of(of, job.rank);
    dlr_tensor *x = dlr_from_data(ctx, of->dtype, of->shape, of->ndim, data);
    free(data);
    if (of->ndim < 2 || (job.rank + seed) % 3 == 0) return x;
    if ((job.rank + seed) % 3 == 1) return dlr_transpose(ctx, dlr_contiguous(ctx, dlr_transpose(ctx, x, 0, -1)), 0, -1);
    int64_t wide[3] = {of->shape[0], 2 * of->shape[1], of->shape[2]};
    return dlr_copy_(ctx, dlr_slice(ctx, dlr_zeros(ctx, of->dtype, wide, of->ndim), 1, 0, INT32_MAX, 2), x);
}

static double add(dlr_dtype dtype, double a, double b) { return dtype == DLR_FLOAT64 ? a + b : (float)a + (float)b; }

/* Floats are added in the order of the ranks within each host, and then in the order of the hosts. */
static double real_sum(const party *all, dlr_dtype dtype, void *const *inputs, int64_t i) {
    double total = 0;
    for (int first = 0; first < all->size; first++) {
        double part = 0;
        for (int rank = 0; rank < all->size; rank++) {
            if (hosts[all->members[rank]] != hosts[all->members[first]]) continue;
            if (rank < first) break;
            part = add(dtype, part, dlr_load_real(inputs[rank], dtype, i));
        }
        total = add(dtype, total, part);
    }
    return total;
}

static void reduce_alone(const party *all, const sample *of, dlr_combine combine, void *const *inputs, void *out) {
    dlr_dtype dtype = of->dtype;
    for (int64_t i = 0; i < of->count; i++) {
        int best = 0;
        uint64_t sum = 0;
        for (int rank = 0; rank < all->size; rank++) {
            double a = dlr_load_real(inputs[rank], dtype, i), b = dlr_load_real(inputs[best], dtype, i);
            uint64_t m = (uint64_t)dlr_load_integer(inputs[rank], dtype, i),
                     n = (uint64_t)dlr_load_integer(inputs[best], dtype, i);
            if ((dtype == DLR_UINT64 ? m < n : a < b) == (combine == DLR_COMBINE_MIN)) best = rank;
            sum += m;
        }
        if (combine >= DLR_COMBINE_MIN) {
            dlr_convert_element(out, dtype, i, inputs[best], dtype, i);
        } else if (dlr_is_float(dtype)) {
            double total = real_sum(all, dtype, inputs, i), divisor = combine == DLR_COMBINE_MEAN ? all->size : 1;
            dlr_store_real(out, dtype, i, dtype == DLR_FLOAT64 ? total / divisor : (float)total / (float)divisor);
        } else {
            dlr_store_integer(out, dtype, i, (int64_t)sum);
        }
    }
}

static void expect_bits(dlr_tensor *y, const void *expected, size_t bytes) {
    EXPECT(y && (size_t)dlr_numel(y) * dlr_dtype_size(dlr_dtype_of(y)) == bytes);
    void *actual = malloc(bytes + 1);
    EXPECT(actual && dlr_read(ctx, y, dlr_dtype_of(y), actual, bytes) == DLR_OK);
    EXPECT(memcmp(actual, expected, bytes) == 0);
    free(actual);
}

static sample random_sample(trial *t, const party *all, bool large) {
    sample drawn = {.dtype = one_in(t, 3) ? DLR_FLOAT32 : (dlr_dtype)between(t, 0, DLR_DTYPE_COUNT - 1), .count = 1};
    drawn.ndim = (int)between(t, large, 3);
    for (int d = 0; d < drawn.ndim; d++) drawn.shape[d] = one_in(t, 20) ? 0 : size_up_to(t, d ? 12 : 300);
    /* Several slots of shared memory, or several shares of the network. */
    if (large) drawn = (sample){seed % 2 ? DLR_FLOAT64 : DLR_FLOAT32, 1, {between(t, 600000, 700000) / all->size}, 1};
    drawn.shape[0] *= all->size;
    for (int d = 0; d < drawn.ndim; d++) drawn.count *= drawn.shape[d];
    /* Across hosts 16-bit floats are rounded at each stage, which small whole numbers do not notice. */
    drawn.whole = hosts[job.size - 1] > 0 && (drawn.dtype == DLR_FLOAT16 || drawn.dtype == DLR_BFLOAT16);
    return drawn;
}

enum { ALL_REDUCE, IN_BACKGROUND, REDUCE_SCATTER, BROADCAST, ALL_GATHER, SEND, KINDS };

static void try_collective(trial *t, const party *all, int kind, bool large) {
    sample of = random_sample(t, all, large);
    dlr_combine combine = (dlr_combine)between(t, 0, 3);
    if (combine == DLR_COMBINE_MEAN && (!dlr_is_float(of.dtype) || of.whole)) combine = DLR_COMBINE_SUM;
    int root = (int)between(t, 0, all->size - 1), other = (int)between(t, 0, all->size - 1);
    size_t bytes = (size_t)of.count * dlr_dtype_size(of.dtype), ranks = (size_t)all->size, at = 0;
    void *inputs[MAX_RANKS];
    char *expected = malloc(bytes * ranks + 1);
    EXPECT(expected);
    for (int rank = 0; rank < all->size; rank++) inputs[rank] = values_of(&of, all->members[rank]);
    if (kind <= REDUCE_SCATTER) reduce_alone(all, &of, combine, inputs, expected);

    bool planned = one_in(t, 2);
    EXPECT((planned ? dlr_step_begin : dlr_scope_begin)(ctx) == DLR_OK);
    dlr_tensor *x = own_tensor(&of), *y = x;
    if (kind == IN_BACKGROUND) {
        y = dlr_contiguous(ctx, x);
        dlr_tensor *second = dlr_clone(ctx, y);
        dlr_all_reduce_start(ctx, "first", all->group, second, DLR_COMBINE_MAX);
        dlr_all_reduce_start(ctx, "second", all->group, y, combine);
        if (one_in(t, 2)) dlr_all_gather(ctx, all->group, dlr_zeros(ctx, DLR_INT8, NULL, 0));
        dlr_all_reduce_wait(ctx, "first", all->group, second);
        dlr_all_reduce_wait(ctx, "second", all->group, y);
    } else if (kind == ALL_REDUCE || (kind == REDUCE_SCATTER && of.ndim == 0)) {
        y = dlr_all_reduce_(ctx, all->group, x, combine);
    } else if (kind == REDUCE_SCATTER) {
        y = dlr_reduce_scatter(ctx, all->group, x, combine);
        bytes /= ranks;
        at = bytes * (size_t)all->rank;
    } else if (kind == BROADCAST) {
        y = dlr_broadcast_(ctx, all->group, x, root);
        memcpy(expected, inputs[root], bytes);
    } else if (kind == ALL_GATHER) {
        y = dlr_all_gather(ctx, all->group, x);
        for (size_t rank = 0; rank < ranks; rank++) memcpy(expected + rank * bytes, inputs[rank], bytes);
        bytes *= ranks;
    } else {
        if (root != other && all->rank == root) dlr_send(ctx, all->group, x, other);
        if (root != other && all->rank == other) dlr_receive_(ctx, all->group, x, root);
        memcpy(expected, inputs[all->rank == other ? root : all->rank], bytes);
    }
    dlr_keep(ctx, y);
    if (planned)
        dlr_step_end(ctx);
    else
        dlr_scope_end(ctx);
    dlr_scope_begin(ctx);
    expect_bits(y, expected + at, bytes);
    dlr_scope_end(ctx);
    dlr_release(ctx, y);
    for (int rank = 0; rank < all->size; rank++) free(inputs[rank]);
    free(expected);
}

/* Two groups of random ranks in a random order. */
static party random_party(trial *t) {
    int64_t colors[MAX_RANKS], keys[MAX_RANKS];
    for (int rank = 0; rank < job.size; rank++) {
        colors[rank] = one_in(t, 3);
        keys[rank] = between(t, 0, 2);
    }
    party made = {0};
    EXPECT(dlr_group_split(ctx, dlr_world(), colors[job.rank], keys[job.rank], &made.group) == DLR_OK);
    for (int key = 0; key <= 2; key++)
        for (int rank = 0; rank < job.size; rank++) {
            if (colors[rank] != colors[job.rank] || keys[rank] != key) continue;
            if (rank == job.rank) made.rank = made.size;
            made.members[made.size++] = rank;
        }
    EXPECT(dlr_group_rank(made.group) == made.rank && dlr_group_size(made.group) == made.size);
    return made;
}

static void agree_with_one_process(void) {
    party world = {dlr_world(), job.size, job.rank, {0, 1, 2, 3, 4, 5}};
    /* The large cases take most of the time, so only some jobs have them. */
    for (seed = job.size == 2 || job.size == 5 ? 0 : KINDS; seed < 160; seed++) {
        trial t = {.state = (uint64_t)(seed * MAX_RANKS + job.size) * 0x9e3779b97f4a7c15u};
        party all = seed >= KINDS && one_in(&t, 3) ? random_party(&t) : world;
        try_collective(&t, &all, seed % KINDS, seed < KINDS);
        if (all.group != world.group && seed % 2) EXPECT(dlr_group_close(ctx, all.group) == DLR_OK);
    }
    EXPECT(dlr_world_leave(ctx) == DLR_OK);
    dlr_barrier(ctx, dlr_world());
    expect_failure(DLR_ERROR_STATE, "has left the world");
}

static void disagree(void) {
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){job.rank == 1 ? 200000 : 300000}, 1);
    dlr_all_reduce_start(ctx, "bucket", dlr_world(), x, DLR_COMBINE_SUM);
    dlr_all_reduce_wait(ctx, "bucket", dlr_world(), x);
    EXPECT(dlr_error(ctx) && strstr(dlr_error(ctx), "bucket (sum) of float32 [300000]"));
    expect_failure(DLR_ERROR_PEER, "rank 1 calls bucket (sum) of float32 [200000]");
    dlr_all_reduce_settle();
    dlr_barrier(ctx, dlr_world());
    expect_failure(DLR_ERROR_PEER, "the ranks disagree");
    dlr_world_leave(ctx);
    expect_failure(DLR_ERROR_PEER, "the ranks disagree");
}

/* No launcher tells the others. */
static void vanish(void) {
    if (job.rank == 1) _exit(0);
    dlr_barrier(ctx, dlr_world());
    expect_failure(DLR_ERROR_PEER, "rank 1 on a has ended without leaving the job");
}

/* The result must appear while no rank makes any call. */
static void reduce_while_computing(void) {
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){100000}, 1, job.rank + 1);
    const volatile float *last = (float *)dlr_data(ctx, x) + 99999;
    EXPECT(dlr_all_reduce_start(ctx, "bucket", dlr_world(), x, DLR_COMBINE_SUM));
    int total = job.size * (job.size + 1) / 2;
    for (int naps = 0; *last != (float)total; naps++) EXPECT(naps < 60000 && usleep(1000) == 0);
    EXPECT(dlr_all_reduce_wait(ctx, "bucket", dlr_world(), x) && dlr_world_leave(ctx) == DLR_OK);
}

static void refuse_bad_arguments(void) {
    dlr_group *world = dlr_world(), *group = world;
    dlr_tensor *x = dlr_zeros(ctx, DLR_INT32, (int64_t[]){3}, 1);
    dlr_all_reduce_(ctx, world, NULL, DLR_COMBINE_SUM);
    expect_failure(DLR_ERROR_ARGUMENT, "expected a tensor");
    dlr_all_reduce_(ctx, NULL, x, DLR_COMBINE_SUM);
    expect_failure(DLR_ERROR_ARGUMENT, "expected a group");
    dlr_all_reduce_(ctx, world, x, (dlr_combine)9);
    expect_failure(DLR_ERROR_ARGUMENT, "9 is no way to combine");
    dlr_all_gather(ctx, world, dlr_zeros(ctx, DLR_INT8, (int64_t[]){1, 1, 1, 1, 1, 1, 1, 1}, 8));
    expect_failure(DLR_ERROR_ARGUMENT, "at most 8 dimensions");
    dlr_broadcast_bytes(ctx, world, "bytes", NULL, 4, 0);
    expect_failure(DLR_ERROR_ARGUMENT, "expected memory");
    dlr_group_new(ctx, world, (int64_t[]){job.rank}, 1, &group);
    expect_failure(DLR_ERROR_ARGUMENT, "pass different lists");
    EXPECT(!group && dlr_barrier(ctx, world) == DLR_OK && dlr_world_leave(ctx) == DLR_OK);
}

/* ---- Starting ranks ---- */

static int be_rank(void (*body)(void)) {
    ctx = dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .threads = 1});
    EXPECT(dlr_group_size(dlr_world()) == 1 && dlr_world_join(ctx) == DLR_OK);
    EXPECT(dlr_group_rank(dlr_world()) == job.rank && dlr_group_local_rank(dlr_world()) == job.local_rank);
    body();
    dlr_context_free(ctx);
    return 0;
}

static void expect_success(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void on_one_host(int ranks, void (*body)(void)) {
    meeting = mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(meeting, MAP_FAILED);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&meeting->barrier, &shared, (unsigned)ranks);
    pid_t children[MAX_RANKS];
    job.size = ranks;
    fflush(NULL);
    for (job.rank = 0; job.rank < ranks; job.rank++) {
        children[job.rank] = fork();
        if (children[job.rank] == 0) exit(be_rank(body));
    }
    for (int rank = 0; rank < ranks; rank++) expect_success(children[rank]);
    munmap(meeting, sizeof *meeting);
}

static const char *program;
static void (*const bodies[])(void) = {agree_with_one_process, reduce_while_computing};

/* `layout` has a digit for each rank: its host. */
static void across_hosts(const char *layout, const char *body) {
    bool (*describe)(bool nccl, char *text, size_t size);
    *(void **)&describe = dlsym(RTLD_DEFAULT, "dlr_describe_transport");
    char ranks[2] = {(char)('0' + strlen(layout))}, text[8];
    /* Open MPI 4's mpirun can fail to make its folder when another, as of the Lua specs, starts or ends beside it. */
    char folder[] = "/tmp/dlrun-mpirun-XXXXXX";
    assert_non_null(mkdtemp(folder));
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        setenv("ASAN_OPTIONS", "detect_leaks=0", 1); /* MPI and PMIx have their own */
        setenv("TMPDIR", folder, 1);
        if (describe(false, text, sizeof text))
            execlp("mpirun", "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl",
                   "self,vader", "--timeout", "200", "-np", ranks, program, layout, body, NULL);
        _exit(77);
    }
    siginfo_t ended;
    assert_int_equal(waitid(P_PID, (id_t)child, &ended, WEXITED), 0);
    rmdir(folder);
    if (ended.si_status == 77) skip();
    assert_int_equal(ended.si_status, 0);
}

static void ranks_of_one_host_agree_with_one_process(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 4; ranks++) on_one_host(ranks, agree_with_one_process);
}

static void ranks_of_several_hosts_agree_with_one_process(void **state) {
    (void)state;
    across_hosts("01021", "0");
    across_hosts("012345", "0");
}

static void started_reductions_go_on_by_themselves(void **state) {
    (void)state;
    on_one_host(2, reduce_while_computing);
    across_hosts("011", "1");
}

static void a_mismatch_in_the_background_reaches_every_rank_and_lasts(void **state) {
    (void)state;
    on_one_host(3, disagree);
}

static void a_rank_that_vanishes_is_named(void **state) {
    (void)state;
    on_one_host(3, vanish);
}

static void bad_arguments_leave_the_group_usable(void **state) {
    (void)state;
    on_one_host(2, refuse_bad_arguments);
}

int main(int argc, char **argv) {
    program = argv[0];
    if (argc == 3) {
        for (int rank = 0; argv[1][rank]; rank++) hosts[rank] = argv[1][rank] - '0';
        return be_rank(bodies[argv[2][0] - '0']);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_of_one_host_agree_with_one_process),
        cmocka_unit_test(ranks_of_several_hosts_agree_with_one_process),
        cmocka_unit_test(started_reductions_go_on_by_themselves),
        cmocka_unit_test(a_mismatch_in_the_background_reaches_every_rank_and_lasts),
        cmocka_unit_test(a_rank_that_vanishes_is_named),
        cmocka_unit_test(bad_arguments_leave_the_group_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
