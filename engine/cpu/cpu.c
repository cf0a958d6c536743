/* The CPU back end's table: its memory, and the choice of a path and a routine. */
#include "cpu/cpu.h"
#include "cpu/bands.h"
#include "cpu/float_mode.h"
#include "memory.h"
#include "routine_tables.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define DECLARE(name, path) extern const dlr_routine dlr_routines_##name##_##path[];
#define LIST(name, path) dlr_routines_##name##_##path,
#define TABLES(list, path) list(DECLARE, path) static const dlr_routine *const path##_tables[] = {list(LIST, path) NULL}
/* Winograd's routines come first, since they take only what they do faster, and so that they can be left out. */
#define PATH_TABLES(X, path) X(winograd, path) DLR_VECTOR_TABLES(X, path)

static bool always(void) { return true; }

TABLES(DLR_REFERENCE_TABLES, reference);
#ifndef DLR_AVX2_ALONE /* see cmake/serve.cmake */
TABLES(PATH_TABLES, portable);
#endif

#if defined(DLR_X86_PATHS) || defined(DLR_AVX2_ALONE)
TABLES(PATH_TABLES, avx2);

static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#endif

#ifdef DLR_X86_PATHS
/* Three of its tables leave pixels of few channels to narrower vectors. */
#ifdef DLR_EMULATE_AVX512
#define NARROWER LIST(pooled, portable) LIST(pooling, portable) LIST(products, portable)
#else
#define NARROWER LIST(pooled, avx2) LIST(pooling, avx2) LIST(products, avx2)
#endif
PATH_TABLES(DECLARE, avx512)
static const dlr_routine *const avx512_tables[] = {PATH_TABLES(LIST, avx512) NARROWER NULL};

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
}
#endif

/* The best first. An emulated path runs only when asked for by name. */
static const struct {
    const char *name;
    bool (*available)(void);
    const dlr_routine *const *tables;
} paths[] = {
#ifdef DLR_X86_PATHS
    {"avx512", has_avx512, avx512_tables}, {"avx2", has_avx2, avx2_tables},
#endif
#ifdef DLR_AVX2_ALONE
    {"avx2", has_avx2, avx2_tables},
#else
    {"portable", always, portable_tables},
#endif
    {"reference", always, NULL},
#ifdef DLR_EMULATE_AVX512
    {"avx512", always, avx512_tables},
#endif
};

enum { PATH_COUNT = sizeof paths / sizeof *paths, MAX_CANDIDATES = 12 };

struct dlr_cpu {
    dlr_context *ctx;
    dlr_pool *pool, *alone; /* the second has one thread, for the parts of a band */
    dlr_small_cache small;
    int threads, path;
    bool without_winograd;
    const dlr_routine *candidates[DLR_KERNEL_COUNT][MAX_CANDIDATES + 1]; /* in order of preference, up to a NULL */
};

static int find_path(const char *name) {
    for (int path = 0; path < PATH_COUNT; path++)
        if ((!name || strcmp(name, paths[path].name) == 0) && paths[path].available()) return path;
    return -1;
}

bool dlr_isa_available(const char *isa) { return isa && find_path(isa) >= 0; }

dlr_text dlr_cpu_paths(void) {
    dlr_text text = {""};
    size_t used = 0;
    for (int path = 0; path < PATH_COUNT; path++)
        if (find_path(paths[path].name) == path)
            used +=
                (size_t)snprintf(text.text + used, sizeof text.text - used, "%s%s", used ? ", " : "", paths[path].name);
    return text;
}

static void add_candidates(dlr_cpu *cpu, const dlr_routine *const *tables) {
    for (; *tables; tables++) {
        for (const dlr_routine *routine = *tables; routine->run; routine++) {
            int count = 0;
            while (cpu->candidates[routine->kernel][count]) count++;
            if (count < MAX_CANDIDATES) cpu->candidates[routine->kernel][count] = routine;
        }
    }
}

static void list_candidates(dlr_cpu *cpu) {
    memset(cpu->candidates, 0, sizeof cpu->candidates);
    if (paths[cpu->path].tables) add_candidates(cpu, paths[cpu->path].tables + cpu->without_winograd);
    add_candidates(cpu, reference_tables);
}

bool dlr_cpu_set_path(dlr_cpu *cpu, const char *name) {
    int path = find_path(name);
    if (path < 0) return false;
    cpu->path = path;
    list_candidates(cpu);
    return true;
}

void dlr_cpu_set_winograd(dlr_cpu *cpu, bool allowed) {
    cpu->without_winograd = !allowed;
    list_candidates(cpu);
}

bool dlr_cpu_set_threads(dlr_cpu *cpu, int threads) {
    dlr_pool *pool = dlr_pool_new_in(cpu->ctx, threads);
    if (!pool) return false;
    dlr_pool_free(cpu->pool);
    cpu->pool = pool;
    cpu->threads = threads;
    return true;
}

const char *dlr_cpu_path(const dlr_cpu *cpu) { return paths[cpu->path].name; }
bool dlr_cpu_winograd(const dlr_cpu *cpu) { return !cpu->without_winograd; }
int dlr_cpu_threads(const dlr_cpu *cpu) { return cpu->threads; }

dlr_cpu *dlr_cpu_new(dlr_context *ctx) {
    dlr_cpu *cpu = dlr_allocate(ctx, 1, sizeof *cpu);
    if (!cpu) return NULL;
    cpu->ctx = cpu->small.ctx = ctx;
    cpu->alone = dlr_pool_new_in(ctx, 1);
    if (cpu->alone && dlr_cpu_set_threads(cpu, 1) && dlr_cpu_set_path(cpu, NULL)) return cpu;
    dlr_cpu_free(cpu);
    return NULL;
}

void dlr_cpu_free(dlr_cpu *cpu) {
    if (!cpu) return;
    dlr_pool_free(cpu->pool);
    dlr_pool_free(cpu->alone);
    dlr_small_free(&cpu->small);
    dlr_free(cpu);
}

void dlr_cpu_fail(dlr_cpu_job *job, const char *format, ...) {
    if (job->failed) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job->message, DLR_MESSAGE_SIZE, format, arguments);
    va_end(arguments);
    job->failed = true;
}

/* Large blocks ask for huge pages, which spare the kernels most of their TLB misses. A host's pages are its own
 * business. */
static void *allocate(void *state, size_t bytes) {
    enum { HUGE_PAGE = 2 << 20 };
    dlr_cpu *cpu = state;
    if (dlr_is_small(bytes)) return dlr_small_take(&cpu->small, bytes);
    bool huge = bytes >= HUGE_PAGE && !dlr_has_host_allocator(cpu->ctx);
    void *data = dlr_allocate_aligned(cpu->ctx, bytes, huge ? HUGE_PAGE : 64);
    if (data && huge) madvise(data, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return data;
}

static void release(void *state, void *data, size_t bytes) {
    dlr_cpu *cpu = state;
    if (dlr_is_small(bytes))
        dlr_small_give(&cpu->small, data, bytes);
    else
        dlr_free_aligned(cpu->ctx, data);
}

static dlr_status transfer(void *state, void *to, const void *from, size_t bytes, char *message) {
    (void)state;
    *message = 0;
    memcpy(to, from, bytes);
    return DLR_OK;
}

/* An epilogue never changes the choice: a fused kernel must be the same routine, with the same results. */
static dlr_status prepare(void *state, dlr_instr *instr, char *message) {
    const dlr_cpu *cpu = state;
    *message = 0;
    for (const dlr_routine *const *candidate = cpu->candidates[instr->kernel]; *candidate; candidate++) {
        const dlr_routine *routine = *candidate;
        if (routine->accepts && !routine->accepts(instr)) continue;
        if (instr->epilogue & ~routine->epilogues) break;
        instr->routine = routine;
        instr->workspace_bytes = routine->workspace ? routine->workspace(instr, cpu->threads) : 0;
        return DLR_OK;
    }
    return DLR_ERROR_UNSUPPORTED;
}

static dlr_status run(void *state, const dlr_task *task, char *message) {
    const dlr_cpu *cpu = state;
    dlr_cpu_job job = {.pool = cpu->pool,
                       .threads = cpu->threads,
                       .workspace = task->workspace,
                       .message = message,
                       .packed = task->packed};
    if (task->band) {
        dlr_cpu_run_band(task, &job, cpu->alone);
    } else {
        dlr_float_mode mode = dlr_enter_float_mode(task->instr);
        ((const dlr_routine *)task->instr->routine)->run(task->instr, &job);
        dlr_restore_float_mode(mode);
    }
    return job.failed ? DLR_ERROR_ARGUMENT : DLR_OK;
}

static size_t packed_bytes(void *state, const dlr_instr *instr) {
    (void)state;
    const dlr_stages *stages = dlr_stages_of(instr);
    dlr_stage_needs needs = {0};
    return stages && stages->begin && stages->needs(instr, instr->in[0]->shape[0], &needs) ? needs.shared_bytes : 0;
}

static void pack(void *state, const dlr_instr *instr, void *packed) {
    (void)state;
    dlr_float_mode mode = dlr_enter_float_mode(instr);
    dlr_stages_of(instr)->begin(instr, packed);
    dlr_restore_float_mode(mode);
}

static void describe(void *state, dlr_device_info *info) {
    snprintf(info->name, sizeof info->name, "%s", dlr_cpu_path(state));
    info->processors = dlr_cpu_threads(state);
}

static void close_cpu(void *state) { dlr_cpu_free(state); }

const dlr_backend dlr_cpu_backend = {.alignment = 64,
                                     .allocate = allocate,
                                     .release = release,
                                     .upload = transfer,
                                     .download = transfer,
                                     .prepare = prepare,
                                     .run = run,
                                     .describe = describe,
                                     .close = close_cpu,
                                     .packed_bytes = packed_bytes,
                                     .pack = pack,
                                     .cut = dlr_cpu_cut,
                                     .prepare_band = dlr_cpu_prepare_band};
