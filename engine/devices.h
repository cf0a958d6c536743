/* A context's devices, for the engine's core. */
#ifndef DLR_DEVICES_H
#define DLR_DEVICES_H

#include "memory.h"

typedef struct dlr_devices {
    dlr_device cpu;      /* the open GPUs follow it, through `next` */
    dlr_device *chosen;  /* the default; NULL until "auto" is settled */
    dlr_device *working; /* that of the op in hand, where its new tensors go; see dlr_check_given() */
    int gpu_index;       /* the current GPU, or -1 to go by local_rank */
    int local_rank;
    size_t asked_limit; /* on each device's bytes, or 0 */
    dlr_settings settings;
    bool autocast;
    bool choice_logged;
    char text[DLR_MESSAGE_SIZE];
} dlr_devices;

#define DLR_EACH_DEVICE(device, ctx) for (dlr_device *device = &(ctx)->devices.cpu; device; device = device->next)

/* Returns false if there is no memory. */
bool dlr_devices_start(dlr_context *ctx);
void dlr_devices_free(dlr_devices *devices);
/* Opens it if need be. Returns NULL after leaving an error that blames `name`. */
dlr_device *dlr_find_device(dlr_context *ctx, const char *name, const char *device);
/* The CUDA plug-in and how many GPUs it sees; or NULL, and `message` says why. */
const dlr_plugin *dlr_load_cuda(int *count, bool *has_driver, char *message);

#endif
