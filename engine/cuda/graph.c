/* Replays a stretch of a plan as a CUDA graph.
 *
 * A graph holds its kernels' parameters, but a step's batch, its results, its learning rate and its random draws change
 * from run to run. So the first runs are queued task by task and watched. What has stayed the same is captured as it
 * is. What has changed is live: it goes in a table in device memory, which is refreshed before each launch, and kernels
 * get its place there. If something captured changes later, it becomes live too and the graph is captured again. */
#include "cuda/gpu.h"
#include "operands.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A library cannot read the table, so its live operands cost a copy on every run. They become live only if they move
 * twice within this many runs; a new model that reuses a plan moves its weights once. */
enum { MOVE_WINDOW = 256 };

enum { NUMBER_WORDS = sizeof(dlr_numbers) / sizeof(uint64_t) };

typedef struct watched {
    void *address[DLR_ALL_OPERANDS];
    uint64_t moved_at[DLR_ALL_OPERANDS]; /* the run, or 0 */
    dlr_numbers numbers;
    unsigned live; /* a bit for each operand */
    bool live_numbers;
} watched;

typedef struct stretch {
    cudaGraphExec_t graph;
    bool refused; /* it cannot be captured */
    uint64_t runs;
    const void *arena, *scratch;  /* as the graph knows them */
    size_t scratch_bytes;         /* that it needs */
    uint64_t *table, *host_table; /* for each task: its live addresses, then its numbers if they are live */
    size_t table_words;           /* allocated */
    watched tasks[];
} stretch;

static void drop_graph(stretch *s) {
    if (s->graph) cudaGraphExecDestroy(s->graph); /* a launch that is under way still completes */
    s->graph = NULL;
}

void dlr_cuda_forget(void *state, void *graph) {
    stretch *s = graph;
    dlr_cuda_begin(state, NULL);
    drop_graph(s);
    if (s->table) dlr_cuda_release(state, s->table, s->table_words * sizeof *s->table);
    free(s->host_table);
    free(s);
}

/* Notes this run's addresses and numbers, and drops a graph that they outdate. Returns whether all that changed is live
 * now, so that a graph is likely to last. */
static bool watch(stretch *s, const dlr_task *tasks, size_t count) {
    bool anew = s->runs++ == 0 || s->arena != tasks->workspace, outdated = anew, steady = !anew;
    s->arena = tasks->workspace;
    for (size_t t = 0; t < count; t++) {
        const dlr_instr *instr = tasks[t].instr;
        watched *w = &s->tasks[t];
        for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
            const dlr_view *view = dlr_view_at(instr, k);
            if (!view || view->data == w->address[k]) continue;
            w->address[k] = view->data;
            if (anew || w->live >> k & 1) continue;
            bool lively = !(instr->flags >> k & 1) || (w->moved_at[k] && s->runs - w->moved_at[k] < MOVE_WINDOW);
            w->moved_at[k] = s->runs;
            w->live |= (unsigned)lively << k;
            steady &= lively;
            outdated = true;
        }
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits are what matters, also of NaN and -0 */
        if (s->runs > 1 && !w->live_numbers && memcmp(&w->numbers, &instr->numbers, sizeof w->numbers) != 0)
            w->live_numbers = outdated = true;
        w->numbers = instr->numbers;
    }
    if (outdated) drop_graph(s);
    return steady;
}

static size_t live_words(const watched *w) {
    return (size_t)__builtin_popcount(w->live) + (w->live_numbers ? NUMBER_WORDS : 0);
}

static void refresh_table(const stretch *s, dlr_cuda_job *job, size_t count) {
    uint64_t *word = s->host_table;
    for (const watched *w = s->tasks; w < s->tasks + count; w++) {
        for (int k = 0; w->live >> k; k++)
            if (w->live >> k & 1) *word++ = (uintptr_t)w->address[k];
        if (!w->live_numbers) continue;
        memcpy(word, &w->numbers, sizeof w->numbers);
        word += NUMBER_WORDS;
    }
    dlr_cuda_put(job, s->table, s->host_table, (size_t)(word - s->host_table) * sizeof *word);
}

/* Gets all the memory that the graph needs, since none can be had while capturing. */
static bool reserve(dlr_cuda_gpu *gpu, stretch *s, const dlr_task *tasks, size_t count) {
    size_t words = 1;
    s->scratch_bytes = 0;
    for (size_t t = 0; t < count; t++) {
        size_t bytes = dlr_cuda_scratch_for(tasks[t].instr, s->tasks[t].live);
        if (bytes > s->scratch_bytes) s->scratch_bytes = bytes;
        words += live_words(&s->tasks[t]);
    }
    if (words > s->table_words) {
        if (s->table) dlr_cuda_release(gpu, s->table, s->table_words * sizeof *s->table);
        free(s->host_table);
        words *= 2;
        s->host_table = malloc(words * sizeof *s->table);
        s->table = s->host_table ? dlr_cuda_allocate(gpu, words * sizeof *s->table) : NULL;
        s->table_words = s->table ? words : 0;
    }
    dlr_cuda_job job = dlr_cuda_begin(gpu, NULL);
    return s->table && dlr_cuda_reserve_scratch(gpu, &job, s->scratch_bytes);
}

/* A task as the graph sees it. */
typedef struct captured {
    dlr_instr instr;
    dlr_view views[DLR_ALL_OPERANDS];
} captured;

/* Returns the table's next word. */
static uint64_t *give_handles(captured *c, dlr_cuda_numbers *numbers, const watched *w, uint64_t *word) {
    for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
        if (!(w->live >> k & 1)) continue;
        c->views[k] = *dlr_view_at(&c->instr, k);
        c->views[k].data = (void *)((uintptr_t)word++ | DLR_CUDA_HANDLE); /* NOLINT(performance-no-int-to-ptr) */
        *dlr_any_operand(&c->instr, k) = &c->views[k];
    }
    /* A routine that read these on the host would be right for one run only; NaN makes it wrong at once. */
    memset(&c->instr.numbers, 0xff, sizeof c->instr.numbers);
    *numbers = w->live_numbers ? (dlr_cuda_numbers){(const dlr_numbers *)word, c->instr.numbers}
                               : (dlr_cuda_numbers){NULL, w->numbers};
    return w->live_numbers ? word + NUMBER_WORDS : word;
}

static void queue_with_handles(dlr_cuda_gpu *gpu, dlr_cuda_job *job, const stretch *s, const dlr_task *tasks,
                               size_t count) {
    uint64_t *word = s->table;
    for (size_t t = 0, size; t < count && job->status == DLR_OK; t += size) {
        captured copies[DLR_CUDA_MAX_GROUP];
        dlr_task group[DLR_CUDA_MAX_GROUP];
        dlr_cuda_numbers numbers[DLR_CUDA_MAX_GROUP];
        size = dlr_cuda_group_size(tasks + t, count - t);
        for (size_t i = 0; i < size; i++) {
            group[i] = tasks[t + i];
            copies[i].instr = *group[i].instr;
            group[i].instr = &copies[i].instr;
            word = give_handles(&copies[i], &numbers[i], &s->tasks[t + i], word);
        }
        dlr_cuda_queue(gpu, job, group, numbers, size);
    }
}

/* Runs nothing, so after a failure the tasks can still be queued one by one. It has a stream of its own, which leaves
 * other threads free to ask about the work that is under way. */
static void capture(dlr_cuda_gpu *gpu, stretch *s, const dlr_task *tasks, size_t count) {
    if (!reserve(gpu, s, tasks, count)) return;
    char ignored[DLR_MESSAGE_SIZE];
    dlr_cuda_job job = dlr_cuda_begin(gpu, ignored);
    job.stream = gpu->capture_stream;
    if (DLR_CUDA_CALL(&job, cudaStreamBeginCapture, job.stream, cudaStreamCaptureModeThreadLocal)) {
        cudaGraph_t graph = NULL;
        cudaGraphExec_t ready = NULL;
        queue_with_handles(gpu, &job, s, tasks, count);
        if (dlr_cuda_check(&job, cudaStreamEndCapture(job.stream, &graph), "cudaStreamEndCapture") &&
            DLR_CUDA_CALL(&job, cudaGraphInstantiate, &ready, graph, 0))
            s->graph = ready;
        if (graph) cudaGraphDestroy(graph);
    }
    s->scratch = gpu->scratch;
    s->refused = !s->graph;
    gpu->graphs_captured += s->graph != NULL;
}

static void name_the_op(const dlr_cuda_job *job) {
    char cause[DLR_MESSAGE_SIZE];
    memcpy(cause, job->message, sizeof cause);
    snprintf(job->message, DLR_MESSAGE_SIZE, "%.60s: %.700s", job->name, cause);
}

dlr_status dlr_cuda_run_all(void *state, void **graph, const dlr_task *tasks, size_t count, size_t *done,
                            char *message) {
    dlr_cuda_gpu *gpu = state;
    dlr_cuda_job job = dlr_cuda_begin(gpu, message);
    if (!*graph && !gpu->blocking) *graph = calloc(1, sizeof(stretch) + count * sizeof(watched));
    stretch *s = *graph;
    if (s && !s->refused && job.status == DLR_OK) {
        if (s->scratch_bytes && (s->scratch != gpu->scratch || s->scratch_bytes > gpu->scratch_bytes)) drop_graph(s);
        if (watch(s, tasks, count) && !s->graph) capture(gpu, s, tasks, count);
    }
    if (s && s->graph) {
        refresh_table(s, &job, count);
        gpu->graphs_launched += DLR_CUDA_CALL(&job, cudaGraphLaunch, s->graph, job.stream);
        *done = job.status == DLR_OK ? count : 0;
    } else {
        *done = dlr_cuda_queue_all(gpu, &job, tasks, count);
        if (job.status != DLR_OK && job.name) name_the_op(&job);
    }
    return job.status;
}
