#include "self_check/compare.h"
#include "convert.h"
#include "cpu/cpu.h"
#include "self_check/cases.h"
#include <math.h>
#include <stdio.h>

enum {
    GATE = DLR_MAX_OPERANDS,
    ADDEND,
    OPERANDS,
    MARGIN = 16 /* elements after an operand, which nothing may change */
};
enum { ALIGNMENT = 256, ROUNDS = 6 };

typedef struct checker {
    dlr_context *ctx;
    const dlr_backend *backend;
    void *state;
    dlr_cpu *reference;
    char cause[DLR_MESSAGE_SIZE];
    char *message;
} checker;

/* An instruction whose operands all lie in one block of memory. */
typedef struct side {
    dlr_instr instr;
    dlr_view views[OPERANDS];
} side;

/* A case on its way. Where the CPU has no product of a half type, the expected side holds the same values as float32.
 */
typedef struct trial {
    const dlr_check_case *about;
    side actual, expected;
    dlr_check_operand operands[OPERANDS];
    size_t offset[OPERANDS], bytes;
    int64_t cells[OPERANDS]; /* elements, with gaps and margin */
    char *host, *reference;
    char *device; /* room for two blocks, so that addresses can change */
    void *workspace;
} trial;

static bool fail(checker *check, const trial *t) {
#define KERNEL_NAME(name) [DLR_KERNEL_##name] = #name,
    static const char *const names[DLR_KERNEL_COUNT] = {DLR_KERNELS(KERNEL_NAME)};
    const dlr_check_case *about = t->about;
    snprintf(check->message, DLR_MESSAGE_SIZE, "in the kernel %s (%s, %s): %.640s", names[about->kernel], about->about,
             dlr_dtype_name((about->in[0].layout ? about->in : about->out)->dtype), check->cause);
    return false;
}

static bool fail_with(checker *check, const trial *t, const char *cause) {
    snprintf(check->cause, sizeof check->cause, "%s", cause);
    return fail(check, t);
}

static bool is_product(dlr_kernel kernel) { return kernel >= DLR_KERNEL_MATMUL && kernel <= DLR_KERNEL_CONV_WEIGHT; }
static bool is_half(dlr_dtype dtype) { return dtype == DLR_FLOAT16 || dtype == DLR_BFLOAT16; }

/* ---- Operands ---- */

/* Returns the number of elements that the view spans. */
static int64_t lay_out(const dlr_check_operand *operand, dlr_view *view) {
    *view = (dlr_view){.dtype = operand->dtype};
    int order[4] = {0, 1, 2, 3}, ndim = 0; /* slowest first */
    for (; ndim < 4 && operand->shape[ndim]; ndim++) view->shape[ndim] = operand->shape[ndim];
    view->ndim = ndim;
    int moved = operand->layout == DLR_CHECK_COLUMNS ? ndim - 2 : operand->layout == DLR_CHECK_CHANNELS ? 1 : -1;
    for (int d = moved; d >= 0 && d < ndim; d++) order[d] = d + 1 < ndim ? d + 1 : moved;
    int64_t span = operand->layout == DLR_CHECK_GAPS ? 2 : 1;
    for (int place = ndim - 1 - (operand->layout == DLR_CHECK_REPEATED); place >= 0; place--) {
        view->stride[order[place]] = span;
        span *= view->shape[order[place]];
    }
    return span;
}

static void point_at(const trial *t, side *s, char *block) {
    for (int k = 0; k < OPERANDS; k++) {
        if (!t->cells[k]) continue;
        size_t skipped = t->operands[k].layout == DLR_CHECK_GAPS ? dlr_element_bytes(s->views[k].dtype) : 0;
        s->views[k].data = block + t->offset[k] + skipped;
    }
}

static void describe(trial *t, const dlr_check_case *about) {
    *t = (trial){.about = about};
    memcpy(t->operands, about->in, sizeof about->in);
    memcpy(t->operands + DLR_MAX_INPUTS, about->out, sizeof about->out);
    if (about->epilogue & DLR_THEN_GATE) t->operands[GATE] = about->out[0];
    if (about->epilogue & DLR_THEN_ADD) t->operands[ADDEND] = about->out[0];
    dlr_instr instr = {.kernel = about->kernel, .numbers = {.seed = UINT64_C(0x9e3779b97f4a7c15), .draw = 11}};
    memcpy(instr.attr, about->attr, sizeof instr.attr);
    memcpy(instr.numbers.num, about->num, sizeof about->num);
    t->actual.instr = t->expected.instr = instr;
    for (int k = 0; k < OPERANDS; k++) {
        if (!t->operands[k].layout) continue;
        dlr_view *view = &t->expected.views[k];
        t->cells[k] = lay_out(&t->operands[k], view) + MARGIN;
        t->actual.views[k] = *view;
        if (is_product(about->kernel) && is_half(view->dtype)) view->dtype = DLR_FLOAT32;
        t->offset[k] = t->bytes;
        t->bytes += ((size_t)t->cells[k] * dlr_element_bytes(view->dtype) / ALIGNMENT + 1) * ALIGNMENT;
        if (k >= GATE) continue;
        *dlr_instr_operand(&t->actual.instr, k) = &t->actual.views[k];
        *dlr_instr_operand(&t->expected.instr, k) = view;
    }
}

static void fill(trial *t, int round) {
    uint64_t state = (uint64_t)round;
    point_at(t, &t->actual, t->host);
    for (int k = 0; k < OPERANDS; k++) {
        const dlr_check_operand *operand = &t->operands[k];
        for (int64_t i = 0; i < t->cells[k]; i++) {
            state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
            double value = operand->low + (operand->high - operand->low) * ((double)(state >> 11) * 0x1p-53);
            dlr_store_real(t->host + t->offset[k], operand->dtype, i,
                           dlr_is_float(operand->dtype) ? value : floor(value));
        }
    }
    if (t->about->adjust) t->about->adjust(&t->actual.instr);
    for (int k = 0; k < OPERANDS; k++)
        for (int64_t i = 0; i < t->cells[k]; i++)
            dlr_convert_element(t->reference + t->offset[k], t->expected.views[k].dtype, i, t->host + t->offset[k],
                                t->operands[k].dtype, i);
}

/* ---- Running ---- */

static dlr_status prepare(checker *check, trial *t) {
    dlr_instr *instr = &t->actual.instr;
    instr->epilogue = t->about->epilogue;
    instr->gate = t->cells[GATE] ? &t->actual.views[GATE] : NULL;
    instr->addend = t->cells[ADDEND] ? &t->actual.views[ADDEND] : NULL;
    dlr_status status = check->backend->prepare(check->state, instr, check->cause);
    if (status != DLR_ERROR_UNSUPPORTED || !instr->epilogue) return status;
    instr->epilogue = DLR_THEN_NOTHING;
    instr->gate = instr->addend = NULL;
    return check->backend->prepare(check->state, instr, check->cause);
}

/* Is paired with end(), even if it fails. */
static bool begin(checker *check, trial *t, const dlr_check_case *about) {
    describe(t, about);
    dlr_status status = prepare(check, t);
    if (status == DLR_ERROR_UNSUPPORTED) return fail_with(check, t, "the device has no routine for it");
    if (status != DLR_OK) return fail(check, t);
    size_t extra = t->actual.instr.workspace_bytes;
    t->host = dlr_allocate(check->ctx, 2, t->bytes);
    t->reference = t->host ? t->host + t->bytes : NULL;
    t->device = check->backend->allocate(check->state, 2 * t->bytes + extra);
    t->workspace = t->device && extra ? t->device + 2 * t->bytes : NULL;
    return (t->host && t->device) || fail_with(check, t, "out of memory; is another process using the device?");
}

static void end(checker *check, trial *t) {
    if (check->backend->wait) check->backend->wait(check->state, check->cause);
    if (t->device) check->backend->release(check->state, t->device, 2 * t->bytes + t->actual.instr.workspace_bytes);
    dlr_free(t->host);
}

/* Rounds 3 and 5 use the second block: a graph sees its addresses first stay and then change. */
static char *block_of(const trial *t, int round) { return t->device + (round >= 3 && round % 2 ? t->bytes : 0); }

static bool load(checker *check, trial *t, int round) {
    fill(t, round);
    dlr_numbers *numbers = &t->actual.instr.numbers;
    numbers->num[t->about->changing] *= round ? 0.75 : 1;
    numbers->draw++;
    t->expected.instr.numbers = *numbers;
    point_at(t, &t->actual, block_of(t, round));
    return check->backend->upload(check->state, block_of(t, round), t->host, t->bytes, check->cause) == DLR_OK ||
           fail(check, t);
}

static dlr_task task_of(const trial *t) {
    return (dlr_task){
        .instr = &t->actual.instr, .workspace = t->workspace, .name = "self-check", .joins = t->about->joins};
}

static void apply_epilogue(const trial *t) {
    const dlr_view *y = t->expected.instr.out[0], *addend = &t->expected.views[ADDEND],
                   *gate = &t->expected.views[GATE];
    unsigned epilogue = t->actual.instr.epilogue;
    for (int64_t i = 0, count = dlr_view_numel(y); i < count; i++) {
        double value = dlr_load_real(y->data, y->dtype, i);
        if (epilogue & DLR_THEN_ADD) value += dlr_load_real(addend->data, addend->dtype, i);
        if (epilogue & DLR_THEN_RELU && value < 0) value = 0;
        if (epilogue & DLR_THEN_GATE && dlr_load_real(gate->data, gate->dtype, i) <= 0) value = 0;
        dlr_store_real(y->data, y->dtype, i, value);
    }
}

static bool run_reference(checker *check, trial *t) {
    dlr_instr *instr = &t->expected.instr;
    point_at(t, &t->expected, t->reference);
    snprintf(check->cause, sizeof check->cause, "the CPU could not run it");
    if (dlr_cpu_backend.prepare(check->reference, instr, check->cause) != DLR_OK) return fail(check, t);
    dlr_task task = {
        .instr = instr, .workspace = dlr_allocate(check->ctx, 1, instr->workspace_bytes), .name = "self-check"};
    bool ran = task.workspace && dlr_cpu_backend.run(check->reference, &task, check->cause) == DLR_OK;
    dlr_free(task.workspace);
    if (t->actual.instr.epilogue) apply_epilogue(t);
    return ran || fail(check, t);
}

/* ---- Comparing ---- */

/* Far above rounding, since a false alarm would stop a run, and far below what a wrong index or formula does. The
 * libraries may take products by way of Winograd's or Fourier's transform. */
static double tolerance_of(dlr_kernel kernel, dlr_dtype dtype) {
    switch (dtype) {
    case DLR_FLOAT64: return 1e-9;
    case DLR_FLOAT32: return is_product(kernel) ? 2e-3 : 1e-4;
    case DLR_FLOAT16: return 1e-2;
    case DLR_BFLOAT16: return 3e-2;
    default: return 0;
    }
}

static bool compare_operand(checker *check, const trial *t, int k) {
    const char *actual = t->host + t->offset[k], *expected = t->reference + t->offset[k];
    dlr_dtype dtype = t->operands[k].dtype, expected_type = t->expected.views[k].dtype;
    bool is_output = k >= DLR_MAX_INPUTS && k < GATE;
    double tolerance = is_output ? tolerance_of(t->about->kernel, dtype) : 0, typical = 0;
    for (int64_t i = 0; tolerance > 0 && i < t->cells[k]; i++) {
        double size = fabs(dlr_load_real(expected, expected_type, i));
        if (isfinite(size)) typical += size / (double)t->cells[k];
    }
    for (int64_t i = 0; i < t->cells[k]; i++) {
        double got = dlr_load_real(actual, dtype, i), wanted = dlr_load_real(expected, expected_type, i);
        bool near = isfinite(wanted) && fabs(got - wanted) <= tolerance * (fabs(wanted) + typical);
        if (near || got == wanted || (isnan(got) && isnan(wanted))) continue;
        snprintf(
            check->cause, sizeof check->cause,
            "element %lld of %s %d is %.9g, where the CPU has %.9g. The device's results cannot be trusted: please "
            "report this, with the output of dlrun --check-build",
            (long long)i, is_output ? "output" : "input", is_output ? k - DLR_MAX_INPUTS : k, got, wanted);
        return fail(check, t);
    }
    return true;
}

static dlr_status fetch(checker *check, trial *t, int round) {
    return check->backend->download(check->state, t->host, block_of(t, round), t->bytes, check->cause);
}

static bool compare(checker *check, trial *t) {
    bool same = run_reference(check, t);
    for (int k = 0; same && k < OPERANDS; k++) same = compare_operand(check, t, k);
    return same;
}

/* ---- The two kinds of trial ---- */

static void configure(checker *check, bool deterministic) {
    if (check->backend->configure)
        check->backend->configure(check->state, (dlr_settings){.deterministic = deterministic});
}

static bool try_alone(checker *check, const dlr_check_case *about) {
    trial t;
    if (about->kernel == DLR_KERNEL_CHAIN) { /* which plans do without, if the device refuses it */
        describe(&t, about);
        if (prepare(check, &t) == DLR_ERROR_UNSUPPORTED) return true;
    }
    if (about->hasty) configure(check, false);
    bool passed = begin(check, &t, about) && load(check, &t, 0);
    if (passed) {
        dlr_task task = task_of(&t);
        dlr_status status = check->backend->run(check->state, &task, check->cause);
        if (status == DLR_OK) status = fetch(check, &t, 0);
        if (status == DLR_OK)
            passed = about->refused ? fail_with(check, &t, "the device did not notice them") : compare(check, &t);
        else
            passed = (about->refused && status == DLR_ERROR_ARGUMENT) || fail(check, &t);
    }
    end(check, &t);
    if (about->hasty) configure(check, true);
    return passed;
}

static bool try_round(checker *check, trial *trials, int count, void **graph, int round) {
    dlr_task tasks[DLR_CHECK_REPLAYED];
    for (int i = 0; i < count; i++) {
        if (!load(check, &trials[i], round)) return false;
        tasks[i] = task_of(&trials[i]);
    }
    size_t done;
    if (check->backend->run_all(check->state, graph, tasks, (size_t)count, &done, check->cause) != DLR_OK) {
        snprintf(check->message, DLR_MESSAGE_SIZE, "in the replay of a graph: %.700s", check->cause);
        return false;
    }
    for (trial *t = trials; t < trials + count; t++)
        if (fetch(check, t, round) != DLR_OK ? !fail(check, t) : !compare(check, t)) return false;
    return true;
}

/* The core's cases are in every stretch, for their changing numbers. */
static bool try_replays(checker *check, unsigned parts) {
    trial trials[DLR_CHECK_REPLAYED];
    void *graph = NULL;
    bool passed = true;
    int begun = 0;
    for (const dlr_check_case *about = dlr_check_replayed; passed && about < dlr_check_replayed + DLR_CHECK_REPLAYED;
         about++)
        if (dlr_check_part_of(about) & (parts | DLR_CHECK_CORE)) passed = begin(check, &trials[begun++], about);
    for (int round = 0; passed && round < ROUNDS; round++) passed = try_round(check, trials, begun, &graph, round);
    if (graph) check->backend->forget(check->state, graph);
    while (begun > 0) end(check, &trials[--begun]);
    return passed;
}

bool dlr_compare_backend(dlr_context *ctx, const dlr_backend *backend, void *state, unsigned parts, dlr_kernel only,
                         char *message) {
    checker check = {.ctx = ctx, .backend = backend, .state = state, .reference = dlr_cpu_new(ctx), .message = message};
    bool passed = check.reference && dlr_cpu_set_path(check.reference, "reference");
    snprintf(message, DLR_MESSAGE_SIZE, "for want of host memory");
    configure(&check, true);
    dlr_check_case about;
    for (size_t index = 0; passed && dlr_check_case_at(index, &about); index++) {
        bool lacking = is_product(about.kernel) && is_half(about.out[0].dtype) && !backend->half_products;
        if (!lacking && dlr_check_part_of(&about) & parts && (!only || about.kernel == only))
            passed = try_alone(&check, &about);
    }
    if (passed && backend->run_all) passed = try_replays(&check, parts);
    dlr_cpu_free(check.reference);
    return passed;
}
