/* Times methods as a step would run them: whole, and in a CUDA graph, so that the host's cost of a call does not count
 * and a method that cannot be captured is found out. */
#include "convert.h"
#include "cuda/libraries/method.h"
#include <math.h>

/* Below this time one run is too short for the clock. */
#define BRIEF_MILLISECONDS 0.5f
enum { ROUNDS = 2, REPEATS = 5 };

/* An instruction over scratch memory. */
typedef struct trial {
    dlr_cuda_job job; /* a copy, whose failure only rules a method out */
    char message[DLR_MESSAGE_SIZE];
    dlr_instr instr;
    dlr_view views[DLR_MAX_OPERANDS];
    cudaEvent_t start, end;
} trial;

static bool call(trial *t, cudaError_t error) { return dlr_cuda_check(&t->job, error, "a trial"); }

static size_t room_for(const dlr_view *view) { return view ? dlr_span_bytes(view) : 0; }

/* The first run loads the method's kernels. Its inputs are all NaN, which a library's ReLU may turn into zeros. */
static bool works(trial *t, const dlr_method *method) {
    const dlr_view *out = t->instr.out[0];
    size_t bytes = dlr_element_bytes(out->dtype);
    if (!call(t, cudaMemsetAsync(out->data, 0, bytes, t->job.stream)) || !dlr_method_run(&t->job, &t->instr, method) ||
        t->job.status != DLR_OK)
        return false;
    if (!method->applies_relu) return true;
    union {
        double wide;
        float single;
        uint16_t half;
    } first = {0};
    return call(t, cudaMemcpyAsync(&first, out->data, bytes, cudaMemcpyDeviceToHost, t->job.stream)) &&
           call(t, cudaStreamSynchronize(t->job.stream)) && isnan(dlr_load_real(&first, out->dtype, 0));
}

static cudaGraphExec_t capture(trial *t, const dlr_method *method) {
    if (!call(t, cudaStreamBeginCapture(t->job.stream, cudaStreamCaptureModeThreadLocal))) return NULL;
    bool ran = dlr_method_run(&t->job, &t->instr, method);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    if (call(t, cudaStreamEndCapture(t->job.stream, &graph)) && ran &&
        !call(t, cudaGraphInstantiateWithFlags(&runnable, graph, 0)))
        runnable = NULL;
    if (graph) cudaGraphDestroy(graph);
    return runnable;
}

static float time_launches(trial *t, cudaGraphExec_t graph, int count) {
    bool well = call(t, cudaEventRecord(t->start, t->job.stream));
    for (int i = 0; i < count; i++) well = well && call(t, cudaGraphLaunch(graph, t->job.stream));
    float milliseconds = 0;
    well = well && call(t, cudaEventRecord(t->end, t->job.stream)) && call(t, cudaEventSynchronize(t->end)) &&
           call(t, cudaEventElapsedTime(&milliseconds, t->start, t->end));
    return well ? milliseconds / (float)count : INFINITY;
}

static float time_method(trial *t, const dlr_method *method) {
    t->job.status = DLR_OK;
    cudaGraphExec_t graph = works(t, method) ? capture(t, method) : NULL;
    if (!graph) return INFINITY;
    float best = time_launches(t, graph, 1);
    for (int round = 0; round < ROUNDS && best < BRIEF_MILLISECONDS; round++)
        best = fminf(best, time_launches(t, graph, REPEATS));
    cudaGraphExecDestroy(graph);
    return best;
}

void dlr_time_candidates(dlr_cuda_job *job, const dlr_instr *instr, const dlr_candidates *candidates,
                         float *milliseconds) {
    trial t = {.job = *job, .instr = *instr};
    t.job.message = t.message;
    size_t operand_bytes = 0, workspace_bytes = 0;
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) operand_bytes += room_for(*dlr_instr_operand(&t.instr, k));
    for (int i = 0; i < candidates->count; i++) {
        dlr_cuda_choice needs = {0};
        dlr_method_needs(job, instr, &candidates->methods[i], &needs);
        if (needs.workspace_bytes > workspace_bytes) workspace_bytes = needs.workspace_bytes;
        milliseconds[i] = INFINITY;
    }
    /* Other threads may ask about the work on the job's stream, which a capture there would forbid. */
    cudaStream_t *stream = &(*job->libraries)->trial_stream;
    if (!*stream && !call(&t, cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking))) {
        *stream = NULL;
        return;
    }
    t.job.stream = *stream;
    ++*job->waits;
    if (!dlr_cuda_check(job, cudaStreamSynchronize(job->stream), "cudaStreamSynchronize")) return;
    void *scratch = NULL;
    if (cudaMalloc(&scratch, operand_bytes + workspace_bytes) != cudaSuccess) {
        cudaGetLastError();
        return;
    }
    char *next = scratch;
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_view **operand = dlr_instr_operand(&t.instr, k);
        if (!*operand) continue;
        t.views[k] = **operand;
        t.views[k].data = next;
        *operand = &t.views[k];
        next += room_for(*operand);
    }
    t.job.workspace = next;
    if (instr->gate) t.instr.gate = t.instr.out[0];
    if (instr->addend) t.instr.addend = t.instr.out[0];

    /* Bytes of ones are NaN in every float type. */
    if (call(&t, cudaMemsetAsync(scratch, 0xff, operand_bytes, *stream)) && call(&t, cudaEventCreate(&t.start)) &&
        call(&t, cudaEventCreate(&t.end)))
        for (int i = 0; i < candidates->count; i++) milliseconds[i] = time_method(&t, &candidates->methods[i]);

    /* An error that outlasts the method at fault is the device's. */
    cudaGetLastError();
    dlr_cuda_check(job, cudaStreamSynchronize(*stream), "cudaStreamSynchronize");
    if (t.start) cudaEventDestroy(t.start);
    if (t.end) cudaEventDestroy(t.end);
    cudaFree(scratch);
}
