/* The one instruction form. Eager calls, the backward pass and plans all come through here. Each kernel's operands
 * are described in engine/kernels/, and backend.h has the table through which a back end runs them. */
#ifndef DLR_INSTR_H
#define DLR_INSTR_H

#include "dlrun/types.h"
#include "kernels/core.h"
#include "kernels/indexing.h"
#include "kernels/network.h"
#include "kernels/optim.h"
#include "kernels/products.h"
#include "kernels/random.h"
#include "shared_source.h"

/* Every device must have these. */
#define DLR_COMMON_KERNELS(X) \
    DLR_CORE_KERNELS(X) \
    DLR_INDEXING_KERNELS(X) DLR_RANDOM_KERNELS(X) DLR_PRODUCTS_KERNELS(X) DLR_NETWORK_KERNELS(X) DLR_OPTIM_KERNELS(X)
#define DLR_KERNELS(X) DLR_COMMON_KERNELS(X) DLR_POOLED_KERNELS(X)

#define DLR_KERNEL_ID(name) DLR_KERNEL_##name,
/* An ACTION is run by the host and never reaches a back end; see action.h. */
typedef enum dlr_kernel { DLR_KERNEL_NONE, DLR_KERNEL_ACTION, DLR_KERNELS(DLR_KERNEL_ID) DLR_KERNEL_COUNT } dlr_kernel;

enum { DLR_MAX_INPUTS = 6, DLR_MAX_OUTPUTS = 5, DLR_MAX_ATTRS = 12, DLR_MAX_NUMS = 10, DLR_MESSAGE_SIZE = 768 };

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

/* Work that the planner folds into the kernel that produces out[0]. ADD comes first, and may be or-ed with one other.
 */
typedef enum dlr_epilogue {
    DLR_THEN_NOTHING = 0,
    DLR_THEN_RELU = 1, /* out = out < 0 ? 0 : out, so that NaN stays NaN */
    DLR_THEN_GATE = 2, /* out = gate <= 0 ? 0 : out, ReLU's gradient */
    DLR_THEN_ADD = 4   /* out = out + addend */
} dlr_epilogue;

/* Values that may change between the replays of a plan. No choice of algorithm may depend on them. */
typedef struct dlr_numbers {
    double num[DLR_MAX_NUMS];
    uint64_t seed, draw; /* for random kernels: the generator's key, and the number of this draw */
} dlr_numbers;

typedef struct dlr_instr {
    dlr_kernel kernel;
    unsigned epilogue;
    const dlr_view *in[DLR_MAX_INPUTS];   /* NULL where absent */
    const dlr_view *out[DLR_MAX_OUTPUTS]; /* everything written, state that is updated in place included */
    const dlr_view *gate, *addend;        /* with out[0]'s type, shape and strides, and other memory */
    int64_t attr[DLR_MAX_ATTRS];
    dlr_numbers numbers;
    const void *routine;    /* set by prepare() */
    const void *detail;     /* set by prepare() */
    unsigned flags;         /* set by prepare() */
    size_t workspace_bytes; /* set by prepare() */
} dlr_instr;

/* Operands by number: the inputs, then the outputs. */
static inline const dlr_view **dlr_instr_operand(dlr_instr *instr, int k) {
    return k < DLR_MAX_INPUTS ? &instr->in[k] : &instr->out[k - DLR_MAX_INPUTS];
}

DLR_SHARED int64_t dlr_view_numel(const dlr_view *view) {
    int64_t count = 1;
    for (int d = 0; d < view->ndim; d++) count *= view->shape[d];
    return count;
}

DLR_SHARED bool dlr_is_float(dlr_dtype dtype) { return dtype <= DLR_BFLOAT16; }
/* 0 for bool, 1 for integers, 2 for floats. */
DLR_SHARED int dlr_dtype_kind(dlr_dtype dtype) { return dlr_is_float(dtype) ? 2 : dtype != DLR_BOOL; }
DLR_SHARED size_t dlr_element_bytes(dlr_dtype dtype) {
    if (dtype == DLR_FLOAT64 || dtype == DLR_INT64 || dtype == DLR_UINT64) return 8;
    if (dtype == DLR_FLOAT32 || dtype == DLR_INT32 || dtype == DLR_UINT32) return 4;
    return dtype == DLR_INT8 || dtype == DLR_UINT8 || dtype == DLR_BOOL ? 1 : 2;
}
DLR_SHARED int64_t dlr_min64(int64_t a, int64_t b) { return a < b ? a : b; }
DLR_SHARED int64_t dlr_max64(int64_t a, int64_t b) { return a > b ? a : b; }
DLR_SHARED int64_t dlr_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
/* The bytes of `count` items, rounded up to whole cache lines. */
DLR_SHARED size_t dlr_padded_bytes(int64_t count, size_t size) { return ((size_t)count * size + 63) / 64 * 64; }
/* The size of the pieces if `count`, at least 1, is cut into the fewest even ones of at most `most`. */
DLR_SHARED int64_t dlr_even_piece(int64_t count, int64_t most) {
    return dlr_ceil_div(count, dlr_ceil_div(count, most));
}

#endif
