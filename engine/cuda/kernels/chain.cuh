/* What the kernel of a chain is made of. libraries/chain_source.c writes the kernel, and NVRTC compiles it. */
#ifndef DLR_CUDA_CHAIN_CUH
#define DLR_CUDA_CHAIN_CUH

#include "kernels/formulas.h"
#include "space.cuh"

#ifndef DLR_CHAIN_WIDTH
#define DLR_CHAIN_WIDTH 4
#endif

using dlr_chain_space = dlr_space<DLR_MAX_OPERANDS>;
using dlr_chain_place = dlr_place<DLR_MAX_OPERANDS>;

/* Shapes and strides are arguments, so that one kernel serves them all. */
struct dlr_chain_arguments {
    dlr_chain_space space;
    void *data[DLR_MAX_OPERANDS];
    dlr_cuda_numbers numbers;
    float one; /* see dlr_rounded() */
};

/* ---- Values ---- */

template <dlr_dtype TYPE> struct dlr_cell;
#define DLR_CELL(id, c_type) \
    template <> struct dlr_cell<DLR_##id> { c_type value; };
/* clang-format off */
DLR_CELL(FLOAT32, float) DLR_CELL(FLOAT64, double) DLR_CELL(FLOAT16, uint16_t) DLR_CELL(BFLOAT16, uint16_t)
DLR_CELL(INT8, int8_t) DLR_CELL(INT16, int16_t) DLR_CELL(INT32, int32_t) DLR_CELL(INT64, int64_t)
DLR_CELL(UINT8, uint8_t) DLR_CELL(UINT16, uint16_t) DLR_CELL(UINT32, uint32_t) DLR_CELL(UINT64, uint64_t)
DLR_CELL(BOOL, uint8_t)

template <dlr_dtype TO, dlr_dtype FROM> DLR_DEVICE dlr_cell<TO> dlr_as(dlr_cell<FROM> from) {
    /* clang-format on */
    dlr_cell<TO> to;
    if constexpr (TO == FROM)
        to = from;
    else if constexpr (FROM > DLR_BFLOAT16 && FROM != DLR_UINT64) /* which spares narrow integers a double */
        dlr_store_integer(&to.value, TO, 0, from.value);
    else
        dlr_convert_element(&to.value, TO, 0, &from.value, FROM, 0);
    return to;
}

/* Keeps a link's last product from fusing with the next link's sum: a * b - a * b must be 0, as in eager mode. The
 * assembler would see through a constant factor of 1. */
static DLR_DEVICE float dlr_rounded(float value, float one) { return __fmul_rn(value, one); }
static DLR_DEVICE double dlr_rounded(double value, float one) { return __dmul_rn(value, one); }

/* Sources that the function does not take may be anything. */
template <dlr_function FUNCTION, dlr_dtype WORKING, typename A, typename B, typename C>
DLR_DEVICE dlr_cell<WORKING> dlr_apply(A first, B second, C third, [[maybe_unused]] float one) {
    using real = decltype(dlr_cell<WORKING>::value);
    [[maybe_unused]] real a = dlr_as<WORKING>(first).value, b = dlr_as<WORKING>(second).value,
                          c = dlr_as<WORKING>(third).value;
    dlr_cell<WORKING> result;
#define DLR_APPLY_IF_CHOSEN(id, name, arity, kind, formula, integer_formula) \
    if constexpr (FUNCTION == DLR_FUNCTION_##id && WORKING == DLR_INT64) result.value = (integer_formula); \
    if constexpr (FUNCTION == DLR_FUNCTION_##id && WORKING != DLR_INT64) \
        result.value = dlr_rounded((real)(formula), one);
    DLR_FUNCTIONS(DLR_APPLY_IF_CHOSEN)
    return result;
}

/* ---- Operands ---- */

/* Operand K, and its pack at some place. A pack moves as one vector if its elements are adjacent and aligned. */
template <dlr_dtype TYPE, int K> struct dlr_chain_operand {
    using cell = dlr_cell<TYPE>;
    static constexpr size_t alignment = sizeof(cell) < 4 ? sizeof(cell) * DLR_CHAIN_WIDTH : 16;
    struct alignas(alignment) vector {
        cell at[DLR_CHAIN_WIDTH];
    };

    cell *data;
    vector pack;

    explicit DLR_DEVICE dlr_chain_operand(const dlr_chain_arguments &given) : data(dlr_address<cell>(given.data[K])) {}

    DLR_DEVICE bool is_vector(const dlr_chain_space &space, const dlr_chain_place &place) const {
        return space.step[K] == 1 && place.count == DLR_CHAIN_WIDTH &&
               (uintptr_t)(data + place.offset[K]) % alignment == 0;
    }

    DLR_DEVICE void load(const dlr_chain_space &space, const dlr_chain_place &place) {
        const cell *first = data + place.offset[K];
        if (is_vector(space, place)) {
            pack = *(const vector *)first;
            return;
        }
        DLR_UNROLL for (int i = 0; i < DLR_CHAIN_WIDTH; i++) pack.at[i] =
            first[i < place.count ? i * space.step[K] : 0];
    }

    DLR_DEVICE void store(const dlr_chain_space &space, const dlr_chain_place &place) const {
        cell *first = data + place.offset[K];
        if (is_vector(space, place)) {
            *(vector *)first = pack;
            return;
        }
        DLR_UNROLL for (int i = 0; i < DLR_CHAIN_WIDTH; i++) {
            if (i < place.count) first[i * space.step[K]] = pack.at[i];
        }
    }
};

#endif
