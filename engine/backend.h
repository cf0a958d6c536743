/* The table through which the engine uses a device, and the one symbol of a plug-in that brings such a table.
 *
 * A function that fails returns a status and writes the cause to `message`, which has DLR_MESSAGE_SIZE bytes. After
 * DLR_ERROR_MEMORY nothing has changed. A device may only queue its work, but does it in the order given. */
#ifndef DLR_BACKEND_H
#define DLR_BACKEND_H

#include "dlrun/dlrun.h"
#include "instr.h"

typedef struct dlr_settings {
    bool tf32, deterministic;
} dlr_settings;

/* Where an instruction came from, for a profile. */
typedef struct dlr_origin {
    uint32_t layer; /* from 1, or 0 for none */
    bool backward;
} dlr_origin;

/* A prepared instruction, with its addresses and numbers. */
typedef struct dlr_task {
    const dlr_instr *instr;
    void *workspace;
    const char *name; /* of the op, in static storage */
    bool joins;       /* it and the tasks back to the last one without this flag have one kernel, and are independent */
    const void *packed;    /* NULL, or what pack() made of the values that its weight has */
    struct dlr_band *band; /* or NULL. This task and those after it are its members, and run() runs them all */
    dlr_origin origin;
} dlr_task;

struct dlr_cut;

typedef struct dlr_backend {
    size_t alignment;   /* of what allocate() returns; at least 64 */
    bool half_products; /* whether the products kernels take float16 and bfloat16, summing in float32 */

    /* Returns NULL if there is no room. The engine caches blocks, and may reuse one that queued work still needs. */
    void *(*allocate)(void *state, size_t bytes);
    void (*release)(void *state, void *data, size_t bytes);
    /* `host` is free for other uses when these return. */
    dlr_status (*upload)(void *state, void *device, const void *host, size_t bytes, char *message);
    dlr_status (*download)(void *state, void *host, const void *device, size_t bytes, char *message);
    /* Chooses a routine from everything but the addresses and the numbers, which are not known yet. If the back end has
     * none, for the kernel or for its epilogue, that is DLR_ERROR_UNSUPPORTED and there is no message. */
    dlr_status (*prepare)(void *state, dlr_instr *instr, char *message);
    /* Bad data, such as an index out of range, is DLR_ERROR_ARGUMENT: here, or on a device that queues its work from
     * the next download() or wait(), whose message then starts with the task's name. */
    dlr_status (*run)(void *state, const dlr_task *task, char *message);
    void (*describe)(void *state, dlr_device_info *info);
    void (*close)(void *state);

    /* The size of the form that a prepared instruction's routine would rather have its weight in[1] in, or 0; and the
     * making of it, which reads no other operand. NULL for a device whose plans keep nothing between runs. */
    size_t (*packed_bytes)(void *state, const dlr_instr *instr);
    void (*pack)(void *state, const dlr_instr *instr, void *packed);

    /* NULL for a device without bands; see band.h. The first says how a prepared instruction that cannot fail can be
     * cut, and the second completes a band of such. Either may refuse. */
    bool (*cut)(void *state, const dlr_instr *instr, struct dlr_cut *cut);
    bool (*prepare_band)(void *state, struct dlr_band *band, const dlr_instr *const *instrs);

    /* The rest is NULL for a device that works at once. */

    /* Runs a stretch of a plan. `*graph` starts as NULL and is the back end's to fill, until forget(). Later calls with
     * it bring the same tasks, but for their addresses and numbers. `*done` is set to how many were queued, which a
     * failure, even DLR_ERROR_MEMORY, does not undo. */
    dlr_status (*run_all)(void *state, void **graph, const dlr_task *tasks, size_t count, size_t *done, char *message);
    void (*forget)(void *state, void *graph);
    dlr_status (*wait)(void *state, char *message);
    /* No instruction that was prepared before this call is run after it. */
    void (*configure)(void *state, dlr_settings settings);
    /* Sets the counts of graphs and waits. */
    void (*count)(void *state, dlr_stats *stats);
    /* Makes the device current for this thread, and returns the cudaStream_t that its work is queued on. */
    void *(*stream)(void *state);
    /* For any thread, before it aborts queued work such as a collective. From then on download() and wait() fail with
     * DLR_ERROR_PEER and this cause, one that is under way too. Only the first call counts. */
    void (*spoil)(void *state, const char *cause);
    /* Loads the libraries that it may need, and writes their versions to `message`. */
    dlr_status (*libraries)(void *state, char *message);
} dlr_backend;

typedef struct dlr_plugin {
    /* Changes with the plug-in's code, so that a new build is checked anew. */
    const char *build;
    /* The engine's DLR_PLUGIN_INTERFACE, as the plug-in was compiled. */
    size_t interface;
    /* Sets a count above 0, or says what is missing and how to mend it. */
    dlr_status (*count_devices)(int *count, char *message);
    dlr_status (*open)(int index, void **state, char *message);
    const dlr_backend *backend;
} dlr_plugin;

#define DLR_PLUGIN_INTERFACE ((sizeof(dlr_instr) * 1000 + sizeof(dlr_backend)) * 1000 + DLR_KERNEL_COUNT)
#define DLR_CUDA_PLUGIN_SYMBOL "dlr_cuda_plugin"
#define DLR_NO_DRIVER_MESSAGE \
    "this host has no NVIDIA driver (libcuda.so.1); on a cluster, ask for a GPU node, as with `salloc --gpus=1`, and " \
    "in a container pass the GPU in"

#endif
