/* Chooses a method once for each shape of a product, and remembers it for as long as the device is open, since plans
 * and captured graphs refer to it. */
#include "cuda/kernels/product_kernels.h"
#include "cuda/libraries/method.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUCKETS = 4096,
    MAX_TRIALS = 512, /* so that a program whose shapes keep changing stops waiting for them */
    /* Past these, cuBLASLt's heuristic is asked at every use, and convolutions run on our own kernels. */
    MAX_MATRIX_SHAPES = 16384,
    MAX_CONVOLUTION_SHAPES = 8192
};

/* Up to this many multiplications the launches count as much as the arithmetic, and our single kernel may win. */
#define SMALL_WORK 0x1p27

/* The values of DLR_CUDA_PRODUCTS. */
typedef enum policy { FASTEST, LIBRARIES, OWN, IN_TURN, POLICIES } policy;
static const char *const policy_names[POLICIES] = {"fastest", "libraries", "own", "each"};

/* All that a choice depends on. */
typedef struct key {
    int count;
    int64_t words[1 + DLR_CONV_ATTRS + 5 * (1 + 2 * DLR_MAX_DIMS)];
} key;

typedef struct entry {
    struct entry *next;
    dlr_method method;
    dlr_cuda_choice choice;
    int count;
    int64_t words[];
} entry;

typedef struct dlr_choices {
    policy policy;
    int trials;
    int shapes[2]; /* of convolutions, and of matrices */
    int by_provider[DLR_PROVIDERS];
    entry *buckets[BUCKETS];
} dlr_choices;

/* Returns NULL after failing the job. */
static dlr_choices *choices_of(dlr_cuda_job *job) {
    if (*job->libraries) return (*job->libraries)->choices;
    const char *asked = getenv("DLR_CUDA_PRODUCTS");
    policy found = FASTEST;
    while (asked && *asked && found < POLICIES && strcmp(asked, policy_names[found]) != 0) found++;
    if (found == POLICIES) {
        dlr_cuda_fail(job, DLR_ERROR_ARGUMENT,
                      "expected DLR_CUDA_PRODUCTS to be fastest, libraries, own or each, got \"%.100s\"", asked);
        return NULL;
    }
    struct dlr_cuda_libraries *libraries = calloc(1, sizeof *libraries);
    dlr_choices *choices = calloc(1, sizeof *choices);
    if (!libraries || !choices) {
        free(libraries);
        free(choices);
        dlr_cuda_fail(job, DLR_ERROR_MEMORY, "out of host memory");
        return NULL;
    }
    choices->policy = found;
    libraries->choices = choices;
    *job->libraries = libraries;
    return choices;
}

struct dlr_cuda_libraries *dlr_libraries_if_wanted(dlr_cuda_job *job) {
    const dlr_choices *choices = choices_of(job);
    return choices && choices->policy != OWN ? *job->libraries : NULL;
}

/* Returns its hash. */
static uint64_t make_key(const dlr_cuda_job *job, const dlr_instr *instr, key *k) {
    int64_t *word = k->words;
    *word++ = (int64_t)instr->kernel << 16 | instr->out[0]->dtype << 8 | instr->epilogue << 2 |
              job->settings.tf32 << 1 | job->settings.deterministic;
    for (int i = 0; i < DLR_CONV_ATTRS && instr->kernel != DLR_KERNEL_MATMUL; i++) *word++ = instr->attr[i];
    const dlr_view *views[] = {instr->in[0], instr->in[1], instr->in[2], instr->out[0], instr->out[1]};
    for (size_t i = 0; i < sizeof views / sizeof *views; i++) {
        int ndim = views[i] ? views[i]->ndim : 0;
        *word++ = ndim;
        for (int d = 0; d < ndim; d++) {
            *word++ = views[i]->shape[d];
            *word++ = views[i]->shape[d] > 1 ? views[i]->stride[d] : 0;
        }
    }
    k->count = (int)(word - k->words);
    uint64_t hash = 0;
    for (int i = 0; i < k->count; i++) hash = ((hash << 23 | hash >> 41) ^ (uint64_t)k->words[i]) * 0x9e3779b97f4a7c15u;
    return hash >> 32;
}

/* The index of the best candidate, which is the first if none could be timed. */
static int hold_trial(dlr_cuda_job *job, dlr_choices *choices, const dlr_instr *instr,
                      const dlr_candidates *candidates) {
    float milliseconds[DLR_MAX_CANDIDATES];
    dlr_time_candidates(job, instr, candidates, milliseconds);
    int best = 0, turn = choices->trials++ % candidates->count;
    for (int i = 1; i < candidates->count; i++)
        if (milliseconds[i] < milliseconds[best]) best = i;
    return choices->policy == IN_TURN && isfinite(milliseconds[turn]) ? turn : best;
}

/* Without `may_time` this only asks the library's heuristic, and may be called during a capture for matrices. */
static dlr_method choose(dlr_cuda_job *job, const dlr_instr *instr, bool may_time) {
    dlr_choices *choices = (*job->libraries)->choices;
    bool matrices = dlr_is_matrix_product(instr), small = dlr_cuda_product_work(instr) <= SMALL_WORK;
    bool timed = may_time && choices->policy != LIBRARIES && choices->trials < MAX_TRIALS &&
                 !job->settings.deterministic && (small || !matrices);
    dlr_candidates candidates;
    candidates.count = 0;
    (matrices ? dlr_cublas_propose : dlr_cudnn_propose)(job, instr, timed, &candidates);

    /* A library's ReLU is trusted only after a trial, so a candidate that applies it is never the first. */
    bool unfit = !candidates.count || candidates.methods[0].applies_relu;
    if (unfit || (timed && small)) candidates.methods[candidates.count++] = (dlr_method){DLR_BY_OWN_KERNELS};
    int best = unfit ? candidates.count - 1 : 0;
    if (!unfit && candidates.count > 1 && job->status == DLR_OK) best = hold_trial(job, choices, instr, &candidates);
    for (int i = 0; i < candidates.count; i++)
        if (i != best) dlr_method_free(*job->libraries, &candidates.methods[i]);
    return candidates.methods[best];
}

static entry *add_entry(dlr_cuda_job *job, const dlr_instr *instr, const key *k, entry **bucket) {
    entry *added = malloc(sizeof *added + (size_t)k->count * sizeof *k->words);
    if (!added) {
        dlr_cuda_fail(job, DLR_ERROR_MEMORY, "out of host memory");
        return NULL;
    }
    added->method = choose(job, instr, true);
    if (job->status != DLR_OK) {
        dlr_method_free(*job->libraries, &added->method);
        free(added);
        return NULL;
    }
    dlr_method_needs(job, instr, &added->method, &added->choice);
    added->choice.detail = &added->method;
    added->count = k->count;
    memcpy(added->words, k->words, (size_t)k->count * sizeof *k->words);
    added->next = *bucket;
    return *bucket = added;
}

static bool suits_libraries(const dlr_instr *instr) {
    const dlr_view *out = instr->out[0];
    return dlr_is_float(out->dtype) && dlr_view_numel(instr->in[0]) && dlr_view_numel(instr->in[1]) &&
           dlr_view_span(out) == dlr_view_numel(out);
}

static bool prepare(dlr_cuda_job *job, const dlr_instr *instr, dlr_cuda_choice *choice) {
    dlr_choices *choices = choices_of(job);
    if (!choices || choices->policy == OWN || !suits_libraries(instr)) return false;
    key k;
    entry **bucket = &choices->buckets[make_key(job, instr, &k) % BUCKETS], *found = *bucket;
    while (found && (found->count != k.count || memcmp(found->words, k.words, (size_t)k.count * sizeof *k.words) != 0))
        found = found->next;

    if (!found) {
        bool matrices = dlr_is_matrix_product(instr);
        if (choices->shapes[matrices] == (matrices ? MAX_MATRIX_SHAPES : MAX_CONVOLUTION_SHAPES)) {
            if (!matrices) return false;
            dlr_method passing = choose(job, instr, false);
            dlr_method_needs(job, instr, &passing, choice);
            dlr_method_free(*job->libraries, &passing);
            return job->status == DLR_OK;
        }
        found = add_entry(job, instr, &k, bucket);
        if (!found) return false;
        choices->shapes[matrices]++;
        choices->by_provider[found->method.provider]++;
    }
    *choice = found->choice;
    return true;
}

static void run(dlr_cuda_job *job, const dlr_instr *instr, const void *detail) {
    if (detail) {
        if (!dlr_method_run(job, instr, detail)) dlr_cuda_product(job, instr);
        return;
    }
    dlr_method passing = choose(job, instr, false);
    if (job->status == DLR_OK) run(job, instr, &passing);
    dlr_method_free(*job->libraries, &passing);
}

void dlr_cuda_libraries_free(dlr_cuda_job *job) {
    struct dlr_cuda_libraries *libraries = *job->libraries;
    if (!libraries) return;
    for (int i = 0; i < BUCKETS; i++) {
        for (entry *e = libraries->choices->buckets[i], *next; e; e = next) {
            next = e->next;
            dlr_method_free(libraries, &e->method);
            free(e);
        }
    }
    dlr_rnns_free(libraries);
    if (libraries->cudnn.handle) libraries->cudnn.Destroy(libraries->cudnn.handle);
    if (libraries->cublas.handle) libraries->cublas.Destroy(libraries->cublas.handle);
    if (libraries->trial_stream) cudaStreamDestroy(libraries->trial_stream);
    free(libraries->choices);
    free(libraries);
    *job->libraries = NULL;
}

void dlr_cuda_libraries_describe(dlr_cuda_job *job) {
    const dlr_choices *choices = choices_of(job);
    if (!choices) return;
    if (choices->policy == OWN) {
        snprintf(job->message, DLR_MESSAGE_SIZE, "neither cuBLASLt nor cuDNN, since DLR_CUDA_PRODUCTS is own");
        return;
    }
    struct dlr_cuda_libraries *libraries = *job->libraries;
    if (!dlr_open_cudnn(job, &libraries->cudnn, &libraries->cublas)) return;
    size_t cublas = libraries->cublas.GetVersion(), cudnn = libraries->cudnn.GetVersion();
    int length = snprintf(job->message, DLR_MESSAGE_SIZE, "cuBLASLt %zu.%zu.%zu, cuDNN %zu.%zu.%zu", cublas / 10000,
                          cublas / 100 % 100, cublas % 100, cudnn / 10000, cudnn / 100 % 100, cudnn % 100);
    const int *tally = choices->by_provider;
    if (choices->shapes[0] + choices->shapes[1])
        snprintf(job->message + length, DLR_MESSAGE_SIZE - (size_t)length,
                 "; shapes so far: %d by cuBLASLt, %d by cuDNN, %d by own kernels", tally[DLR_BY_CUBLAS],
                 tally[DLR_BY_CUDNN], tally[DLR_BY_OWN_KERNELS]);
}

#define LIBRARY_ROUTINE(name) {DLR_KERNEL_##name, run, prepare, DLR_THEN_ADD | DLR_THEN_RELU | DLR_THEN_GATE, NULL},
DLR_CUDA_ROUTINES(library) = {DLR_PRODUCTS_KERNELS(LIBRARY_ROUTINE){0}};
