/* The handles, statuses and element types. Part of dlrun.h; kernels include it alone. */
#ifndef DLRUN_TYPES_H
#define DLRUN_TYPES_H

#ifdef DLR_FFI
#define DLR_API
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define DLR_API __attribute__((visibility("default")))
#endif

typedef struct dlr_context dlr_context; /* holds the devices, the scopes, the plans and the first error */
typedef struct dlr_tensor dlr_tensor;   /* a typed and strided view of memory on one device */

enum { DLR_MAX_DIMS = 8 }; /* of a tensor */

typedef enum dlr_status {
    DLR_OK = 0,
    DLR_ERROR_ARGUMENT,    /* a shape, type, index or option is wrong */
    DLR_ERROR_MEMORY,      /* the call had no effect and may be repeated once memory has been freed */
    DLR_ERROR_STATE,       /* the call is not allowed now: a freed graph, a changed saved tensor, no open scope */
    DLR_ERROR_UNSUPPORTED, /* the device or this build lacks it */
    DLR_ERROR_FILE,        /* a file cannot be read or written, or is not what it should be */
    DLR_ERROR_DEVICE,      /* a GPU, its driver or one of its libraries is missing or has failed */
    DLR_ERROR_PEER,        /* another rank has failed, stalled or disagreed, or the ranks could not meet */
    DLR_ERROR_SCRIPT       /* hosted Lua has raised an error */
} dlr_status;              /* how a call ended; dlr_error() has the message */

typedef enum dlr_dtype {
    DLR_FLOAT32 = 0,
    DLR_FLOAT64,
    DLR_FLOAT16,
    DLR_BFLOAT16,
    DLR_INT8,
    DLR_INT16,
    DLR_INT32,
    DLR_INT64,
    DLR_UINT8,
    DLR_UINT16,
    DLR_UINT32,
    DLR_UINT64, /* can be stored, moved and converted; arithmetic refuses it */
    DLR_BOOL,   /* one byte, 0 or 1 */
    DLR_DTYPE_COUNT
} dlr_dtype; /* the type of a tensor's elements */

#endif
