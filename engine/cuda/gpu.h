/* One GPU, from inside the plug-in. All of its work is queued on one stream, which is what lets the engine reuse a
 * block while earlier work on it is still to come. */
#ifndef DLR_CUDA_GPU_H
#define DLR_CUDA_GPU_H

#include "cuda/routine.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { DLR_CUDA_UPLOAD_SLOTS = 8, DLR_CUDA_MAILBOX_BYTES = 16 << 10 };

/* A piece of an upload on its way: from pinned memory to a landing area, and from there into its tensor. */
typedef struct dlr_cuda_slot {
    cudaEvent_t sent, delivered;
    bool used;
} dlr_cuda_slot;

typedef struct dlr_cuda_uploads {
    cudaStream_t stream;
    char *pinned, *landing;
    dlr_cuda_slot slots[DLR_CUDA_UPLOAD_SLOTS];
    int next;
    bool ready;
} dlr_cuda_uploads;

/* Pinned. What a wait brings back. */
typedef struct dlr_cuda_mailbox {
    dlr_cuda_fault fault;
    char bytes[DLR_CUDA_MAILBOX_BYTES];
} dlr_cuda_mailbox;

typedef struct dlr_cuda_gpu {
    dlr_cuda_job job; /* what every job starts as */
    dlr_device_info info;
    struct dlr_cuda_libraries *libraries;
    struct dlr_cuda_chains *chains;
    cudaStream_t capture_stream;
    bool uncached, blocking;

    struct dlr_cuda_slab *slabs; /* the newest first */
    char *scratch;               /* for copies of operands that a library cannot take where they are */
    size_t scratch_bytes;
    dlr_cuda_uploads uploads;
    dlr_cuda_mailbox *mailbox;

    int spoilt; /* atomic: 1 while the cause is being written, then 2 */
    char cause[DLR_MESSAGE_SIZE];

    uint64_t waits, graphs_captured, graphs_launched;
} dlr_cuda_gpu;

/* Makes the GPU current for this thread. `message` may be NULL. */
dlr_cuda_job dlr_cuda_begin(dlr_cuda_gpu *gpu, char *message);
/* Waits for the job's stream. */
bool dlr_cuda_idle(dlr_cuda_job *job);
#define DLR_CUDA_CALL(job, function, ...) \
    ((job)->status == DLR_OK && dlr_cuda_check(job, function(__VA_ARGS__), #function))

/* ---- memory.c ---- */

void *dlr_cuda_allocate(void *state, size_t bytes);
void dlr_cuda_release(void *state, void *data, size_t bytes);
/* Makes gpu->scratch at least this large, which may move it. */
bool dlr_cuda_reserve_scratch(dlr_cuda_gpu *gpu, dlr_cuda_job *job, size_t bytes);

/* ---- transfer.c ---- */

dlr_status dlr_cuda_upload(void *state, void *device, const void *host, size_t bytes, char *message);
dlr_status dlr_cuda_download(void *state, void *host, const void *device, size_t bytes, char *message);
dlr_status dlr_cuda_wait(void *state, char *message);
void dlr_cuda_spoil(void *state, const char *cause);
void dlr_cuda_uploads_free(dlr_cuda_gpu *gpu);
/* Sends bytes as the parameters of kernels, which is the quickest way for a few. `device` is aligned to 8 bytes. */
void dlr_cuda_put(dlr_cuda_job *job, void *device, const void *host, size_t bytes);

/* ---- tasks.c ---- */

dlr_status dlr_cuda_prepare(void *state, dlr_instr *instr, char *message);
dlr_status dlr_cuda_run(void *state, const dlr_task *task, char *message);
/* The scratch that an instruction needs, if the operands whose bits are in `handles` come as handles. */
size_t dlr_cuda_scratch_for(const dlr_instr *instr, unsigned handles);
/* How many of the tasks, from the first, are queued at once. */
size_t dlr_cuda_group_size(const dlr_task *tasks, size_t count);
/* Queues such a group, for which there is enough scratch. */
void dlr_cuda_queue(const dlr_cuda_gpu *gpu, dlr_cuda_job *job, const dlr_task *tasks, const dlr_cuda_numbers *numbers,
                    size_t count);
/* Queues any number of tasks, with their addresses and numbers as they stand. Returns how many, up to a failure. */
size_t dlr_cuda_queue_all(dlr_cuda_gpu *gpu, dlr_cuda_job *job, const dlr_task *tasks, size_t count);

/* ---- graph.c ---- */

dlr_status dlr_cuda_run_all(void *state, void **graph, const dlr_task *tasks, size_t count, size_t *done,
                            char *message);
void dlr_cuda_forget(void *state, void *graph);

#ifdef __cplusplus
}
#endif
#endif
