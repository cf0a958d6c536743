/* What a PyTorch checkpoint holds, for bindings that rebuild its nesting. dl/io/pytorch.lua is one. */
#ifndef DLR_IO_PYTORCH_VALUES_H
#define DLR_IO_PYTORCH_VALUES_H

#include "dlrun/dlrun.h"

typedef enum dlr_pickled_kind {
    DLR_PICKLED_NONE = 0,
    DLR_PICKLED_BOOL,
    DLR_PICKLED_INTEGER,
    DLR_PICKLED_FLOAT,
    DLR_PICKLED_STRING, /* bytes too */
    DLR_PICKLED_LIST,   /* tuples and sets too */
    DLR_PICKLED_DICT,
    DLR_PICKLED_TENSOR,
    DLR_PICKLED_STORAGE,
    DLR_PICKLED_NAME /* a type or function of the short list */
} dlr_pickled_kind;

typedef struct dlr_pickled_tensor {
    const char *problem; /* why dlrun cannot hold it, or NULL */
    dlr_dtype dtype;
    int ndim;
    int64_t shape[DLR_MAX_DIMS], stride[DLR_MAX_DIMS], offset;
    struct dlr_pickled_storage *storage; /* equal for tensors that share one */
    struct dlr_pickled_tensor *next;     /* of all in the file */
} dlr_pickled_tensor;

/* Several containers may hold the same value. In an open file none holds itself. */
typedef struct dlr_pickled {
    dlr_pickled_kind kind;
    uint32_t count;   /* of the bytes in `text`, or of `items` */
    const char *text; /* of a string or a name; of any other key of a dict, as it is spelled in entries' names */
    union {
        int64_t integer; /* a bool too */
        double number;
        struct dlr_pickled **items; /* a dict's keys and values in turn */
        dlr_pickled_tensor *tensor;
        struct dlr_pickled_storage *storage;
        const struct dlr_python_name *name;
    };
} dlr_pickled;

/* These take a file in the format "pytorch". Values live until it is closed. */

/* The whole, or with a `name` the value of that entry. */
DLR_API const dlr_pickled *dlr_pytorch_value(dlr_context *ctx, dlr_file *file, const char *name);
/* All the storage of `tensor`, which has no problem, as one row of its type on the default device. */
DLR_API dlr_tensor *dlr_pytorch_storage(dlr_context *ctx, dlr_file *file, const dlr_pickled_tensor *tensor);
/* `tensor` as a view of such a row. */
DLR_API dlr_tensor *dlr_pytorch_view(dlr_context *ctx, dlr_tensor *storage, const dlr_pickled_tensor *tensor);

#endif
