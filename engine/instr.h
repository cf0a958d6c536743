/* The one instruction form, and the table through which a back end runs it. Eager calls, the backward pass and plans
 * all come through here. Each kernel's operands are described in engine/kernels/. */
#ifndef DLR_INSTR_H
#define DLR_INSTR_H

#include "dlrun/dlrun.h"
#include "kernels/core.h"
#include "kernels/indexing.h"
#include "kernels/network.h"
#include "kernels/optim.h"
#include "kernels/products.h"
#include "kernels/random.h"

#define DLR_KERNELS(X) \
    DLR_CORE_KERNELS(X) \
    DLR_INDEXING_KERNELS(X) DLR_RANDOM_KERNELS(X) DLR_PRODUCTS_KERNELS(X) DLR_NETWORK_KERNELS(X) DLR_OPTIM_KERNELS(X)

#define DLR_KERNEL_ID(name) DLR_KERNEL_##name,
typedef enum dlr_kernel { DLR_KERNEL_NONE, DLR_KERNELS(DLR_KERNEL_ID) DLR_KERNEL_COUNT } dlr_kernel;

enum { DLR_MAX_INPUTS = 6, DLR_MAX_OUTPUTS = 5, DLR_MAX_ATTRS = 12, DLR_MAX_NUMS = 10, DLR_MESSAGE_SIZE = 256 };

enum { DLR_MAX_OPERANDS = DLR_MAX_INPUTS + DLR_MAX_OUTPUTS };

/* An operand. Strides count elements, are never negative and are 0 where a dimension is broadcast; the stride of a
 * dimension of size 1 means nothing. `data` is aligned only to the element's size. */
typedef struct dlr_view {
    void *data;
    dlr_dtype dtype;
    int ndim;
    int64_t shape[DLR_MAX_DIMS];
    int64_t stride[DLR_MAX_DIMS];
} dlr_view;

/* Work that the planner folds into the kernel that produces out[0]. */
typedef enum dlr_epilogue {
    DLR_THEN_NOTHING = 0,
    DLR_THEN_RELU = 1, /* out = out < 0 ? 0 : out, so that NaN stays NaN */
    DLR_THEN_GATE = 2  /* out = gate <= 0 ? 0 : out, ReLU's gradient; gate has out[0]'s type, shape and strides */
} dlr_epilogue;

/* Values that may change between the replays of a plan. No choice of algorithm may depend on them. */
typedef struct dlr_numbers {
    double num[DLR_MAX_NUMS];
    uint64_t seed, draw; /* for random kernels: the generator's key, and the number of this draw */
} dlr_numbers;

typedef struct dlr_instr {
    dlr_kernel kernel;
    dlr_epilogue epilogue;
    const dlr_view *in[DLR_MAX_INPUTS];   /* NULL where absent */
    const dlr_view *out[DLR_MAX_OUTPUTS]; /* everything written, state that is updated in place included */
    const dlr_view *gate;
    int64_t attr[DLR_MAX_ATTRS];
    dlr_numbers numbers;
    const void *routine;    /* set by prepare() */
    size_t workspace_bytes; /* set by prepare() */
} dlr_instr;

typedef struct dlr_backend {
    const char *name;
    /* Returns memory aligned to 64 bytes, or NULL. The engine caches it. */
    void *(*allocate)(void *state, size_t bytes);
    void (*release)(void *state, void *data, size_t bytes);
    void (*upload)(void *state, void *device, const void *host, size_t bytes);
    void (*download)(void *state, void *host, const void *device, size_t bytes);
    /* Chooses a routine from everything but the addresses and the numbers, which are not known yet. Returns false if
     * the back end has none, for the kernel or for its epilogue. */
    bool (*prepare)(void *state, dlr_instr *instr);
    /* Allocates nothing. Fails only on the data, such as an index out of range, and then writes the cause to `message`,
     * which has DLR_MESSAGE_SIZE bytes. */
    bool (*run)(void *state, const dlr_instr *instr, void *workspace, char *message);
} dlr_backend;

/* Operands by number: the inputs, then the outputs. */
static inline const dlr_view **dlr_instr_operand(dlr_instr *instr, int k) {
    return k < DLR_MAX_INPUTS ? &instr->in[k] : &instr->out[k - DLR_MAX_INPUTS];
}

static inline int64_t dlr_view_numel(const dlr_view *view) {
    int64_t count = 1;
    for (int d = 0; d < view->ndim; d++) count *= view->shape[d];
    return count;
}

static inline bool dlr_is_float(dlr_dtype dtype) { return dtype <= DLR_BFLOAT16; }
/* 0 for bool, 1 for integers, 2 for floats. */
static inline int dlr_dtype_kind(dlr_dtype dtype) { return dlr_is_float(dtype) ? 2 : dtype != DLR_BOOL; }
static inline int64_t dlr_min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t dlr_max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t dlr_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }

#endif
