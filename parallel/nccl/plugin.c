#include "plugin.h"

#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(dlr_nccl_id), "an id must fit its room");

/* The first release with communicators that do not block. */
enum { OLDEST_VERSION = 21400 };

/* ncclBfloat16, which older headers declare only for C++. */
#define BFLOAT16 ((ncclDataType_t)9)

#define FUNCTIONS(X) \
    X(GetVersion) \
    X(GetErrorString) \
    X(GetLastError) \
    X(GetUniqueId) \
    X(CommInitRankConfig) \
    X(CommGetAsyncError) \
    X(CommFinalize) X(CommDestroy) X(CommAbort) X(AllReduce) X(Broadcast) X(AllGather) X(ReduceScatter) X(Send) X(Recv)

#define POINTER(name) __typeof__(nccl##name) *name;
static struct { FUNCTIONS(POINTER) } nccl;

static _Thread_local char last_error[400];

static const char *error(void) { return last_error; }

static bool check(const char *call, ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return true;
    const char *detail = nccl.GetLastError(NULL);
    snprintf(last_error, sizeof last_error, "%s: %s%s%s", call, nccl.GetErrorString(result),
             detail && *detail ? ": " : "", detail ? detail : "");
    return false;
}

static bool check_cuda(const char *call, cudaError_t result) {
    if (result != cudaSuccess) snprintf(last_error, sizeof last_error, "%s: %s", call, cudaGetErrorString(result));
    return result == cudaSuccess;
}

/* The one that the user names, else the site's, else the one that this was built with. */
static void *open_library(void) {
    const char *named = getenv("DLR_NCCL_LIBRARY");
    if (named && *named) return dlopen(named, RTLD_NOW);
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    return library || !*DLR_NCCL_FOLDER ? library : dlopen(DLR_NCCL_FOLDER "/libnccl.so.2", RTLD_NOW);
}

static const char *load(void) {
    static char version[32];
    if (*version) return version;
    void *library = open_library();
    bool complete = library;
#define FIND(name) complete = complete && (*(void **)&nccl.name = dlsym(library, "nccl" #name));
    FUNCTIONS(FIND)
    int code = 0;
    if (complete && nccl.GetVersion(&code) == ncclSuccess && code >= OLDEST_VERSION) {
        snprintf(version, sizeof version, "%d.%d.%d", code / 10000, code / 100 % 100, code % 100);
        return version;
    }
    snprintf(last_error, sizeof last_error,
             "%s; load the module of NCCL 2.14 or later, or set DLR_NCCL_LIBRARY to its libnccl.so.2",
             complete ? "this NCCL is too old" : dlerror());
    return NULL;
}

static bool make_id(dlr_nccl_id *id) { return check("ncclGetUniqueId", nccl.GetUniqueId((ncclUniqueId *)id)); }

static bool begin(void **communicator, const dlr_nccl_id *id, int rank, int size) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    return check("ncclCommInitRankConfig",
                 nccl.CommInitRankConfig((ncclComm_t *)communicator, size, unique, rank, &config));
}

static bool launch(void *communicator, const dlr_request *request, void *stream) {
    /* The 16-bit integers are not here, and are only ever moved. */
    static const ncclDataType_t types[DLR_DTYPE_COUNT] = {
        [DLR_FLOAT32] = ncclFloat32, [DLR_FLOAT64] = ncclFloat64, [DLR_FLOAT16] = ncclFloat16,
        [DLR_BFLOAT16] = BFLOAT16,   [DLR_INT8] = ncclInt8,       [DLR_INT32] = ncclInt32,
        [DLR_INT64] = ncclInt64,     [DLR_UINT8] = ncclUint8,     [DLR_UINT32] = ncclUint32,
        [DLR_UINT64] = ncclUint64,   [DLR_BOOL] = ncclUint8};
    static const ncclRedOp_t operations[] = {ncclSum, ncclAvg, ncclMin, ncclMax};
    const dlr_signature *call = &request->signature;
    ncclDataType_t type = types[call->dtype];
    ncclRedOp_t operation =
        call->dtype == DLR_BOOL && call->combine == DLR_COMBINE_SUM ? ncclMax : operations[call->combine];
    size_t count = request->count, bytes = dlr_input_bytes(request);
    void *in = request->in, *out = request->out;
    switch (call->pattern) {
    case DLR_ALL_REDUCE:
        return check("ncclAllReduce", nccl.AllReduce(in, out, count, type, operation, communicator, stream));
    case DLR_REDUCE_SCATTER:
        count /= (size_t)request->group->size;
        return check("ncclReduceScatter", nccl.ReduceScatter(in, out, count, type, operation, communicator, stream));
    case DLR_BROADCAST:
        return check("ncclBroadcast", nccl.Broadcast(in, out, bytes, ncclUint8, request->peer, communicator, stream));
    case DLR_ALL_GATHER: return check("ncclAllGather", nccl.AllGather(in, out, bytes, ncclUint8, communicator, stream));
    case DLR_SEND: return check("ncclSend", nccl.Send(in, bytes, ncclUint8, request->peer, communicator, stream));
    default: return check("ncclRecv", nccl.Recv(out, bytes, ncclUint8, request->peer, communicator, stream));
    }
}

static bool finalize(void *communicator) { return check("ncclCommFinalize", nccl.CommFinalize(communicator)); }

static dlr_progress poll_communicator(void *communicator) {
    ncclResult_t state;
    if (!check("ncclCommGetAsyncError", nccl.CommGetAsyncError(communicator, &state)) ||
        !check("in the background", state))
        return DLR_FAILED;
    return state == ncclSuccess ? DLR_FINISHED : DLR_UNFINISHED;
}

static void destroy(void *communicator) { nccl.CommDestroy(communicator); }
static void abort_communicator(void *communicator) { nccl.CommAbort(communicator); }

static bool use_device(int index) { return check_cuda("cudaSetDevice", cudaSetDevice(index)); }

static bool new_stream(void **stream) {
    return check_cuda("cudaStreamCreateWithFlags",
                      cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking));
}

static bool new_event(void **event) {
    return check_cuda("cudaEventCreateWithFlags",
                      cudaEventCreateWithFlags((cudaEvent_t *)event, cudaEventDisableTiming));
}

static void free_stream(void *stream) { cudaStreamDestroy(stream); }
static void free_event(void *event) { cudaEventDestroy(event); }
static bool record(void *event, void *stream) { return check_cuda("cudaEventRecord", cudaEventRecord(event, stream)); }

static bool follow(void *stream, void *event) {
    return check_cuda("cudaStreamWaitEvent", cudaStreamWaitEvent(stream, event, 0));
}

static dlr_progress query(void *event) {
    cudaError_t result = cudaEventQuery(event);
    if (result == cudaErrorNotReady) return DLR_UNFINISHED;
    return check_cuda("cudaEventQuery", result) ? DLR_FINISHED : DLR_FAILED;
}

__attribute__((visibility("default"))) const dlr_nccl dlr_nccl_plugin = {
    .size = sizeof(dlr_nccl),
    .error = error,
    .load = load,
    .make_id = make_id,
    .begin = begin,
    .launch = launch,
    .finalize = finalize,
    .poll = poll_communicator,
    .destroy = destroy,
    .abort = abort_communicator,
    .use_device = use_device,
    .new_stream = new_stream,
    .new_event = new_event,
    .free_stream = free_stream,
    .free_event = free_event,
    .record = record,
    .follow = follow,
    .query = query,
};
