/* How kernels read and write. A kernel is a template over one of the packs here, which all have the same members.
 *
 * Packs of float32 and bfloat16 move 16 bytes at a time where the elements are adjacent and aligned, and else one by
 * one; that never changes which thread computes what. They keep the bits as loaded, so that a thread can start all its
 * loads before it waits for any. Other types, and mixtures, go through a pack of one element of any type. */
#ifndef DLR_CUDA_PACKS_CUH
#define DLR_CUDA_PACKS_CUH

#include "convert.h"
#include "space.cuh"
#include <initializer_list>
#include <type_traits>

/* `data` is NULL for an absent operand. */
struct dlr_array {
    void *data;
    dlr_dtype dtype;
};

static inline dlr_array dlr_array_of(const dlr_view *view) {
    return view ? dlr_array{view->data, view->dtype} : dlr_array{nullptr, DLR_FLOAT32};
}

/* Kernels do this once, before their loops. */
static DLR_DEVICE dlr_array dlr_resolve(dlr_array array) { return {dlr_address(array.data), array.dtype}; }

/* ---- Single elements ---- */

/* For arrays of a floating-point type. */
template <typename real> static DLR_DEVICE real dlr_get_real(dlr_array array, int64_t i) {
    if (array.dtype == DLR_FLOAT32) return ((const float *)array.data)[i];
    if (array.dtype == DLR_FLOAT64) return (real)((const double *)array.data)[i];
    uint16_t half = ((const uint16_t *)array.data)[i];
    return array.dtype == DLR_BFLOAT16 ? dlr_from_bfloat16(half) : dlr_from_float16(half);
}

template <typename real> static DLR_DEVICE void dlr_put_real(dlr_array array, int64_t i, real value) {
    if (array.dtype == DLR_FLOAT32)
        ((float *)array.data)[i] = (float)value;
    else if (array.dtype == DLR_FLOAT64)
        ((double *)array.data)[i] = value;
    else
        ((uint16_t *)array.data)[i] =
            array.dtype == DLR_BFLOAT16 ? dlr_to_bfloat16((float)value) : dlr_to_float16((float)value);
}

/* The switch over all types stays out of line, which keeps kernels small. */
template <typename T>
static __device__ __attribute__((noinline)) T dlr_get_any(const void *data, dlr_dtype dtype, int64_t i) {
    if constexpr (std::is_integral_v<T>)
        return dlr_load_integer(data, dtype, i);
    else
        return (T)dlr_load_real(data, dtype, i);
}

template <typename T>
static __device__ __attribute__((noinline)) void dlr_put_any(void *data, dlr_dtype dtype, int64_t i, T value) {
    if constexpr (std::is_integral_v<T>)
        dlr_store_integer(data, dtype, i, value);
    else
        dlr_store_real(data, dtype, i, value);
}

template <typename T>
constexpr dlr_dtype dlr_dtype_for = std::is_integral_v<T> ? DLR_INT64
                                    : sizeof(T) == 8      ? DLR_FLOAT64
                                                          : DLR_FLOAT32;

/* For arrays of any type. T is float, double or int64_t; masks and half precision reach float without a double. */
template <typename T> static DLR_DEVICE T dlr_get(dlr_array array, int64_t i) {
    if constexpr (std::is_same_v<T, float>) {
        if (dlr_is_float(array.dtype)) return dlr_get_real<T>(array, i);
        if (array.dtype == DLR_BOOL) return ((const uint8_t *)array.data)[i] ? 1.0f : 0.0f;
    } else if (array.dtype == dlr_dtype_for<T>) {
        return ((const T *)array.data)[i];
    }
    return dlr_get_any<T>(array.data, array.dtype, i);
}

template <typename T> static DLR_DEVICE void dlr_put(dlr_array array, int64_t i, T value) {
    if constexpr (std::is_same_v<T, float>) {
        if (dlr_is_float(array.dtype)) return dlr_put_real(array, i, value);
        if (array.dtype == DLR_BOOL) return (void)(((uint8_t *)array.data)[i] = value != 0);
    } else if (array.dtype == dlr_dtype_for<T>) {
        return (void)(((T *)array.data)[i] = value);
    }
    dlr_put_any<T>(array.data, array.dtype, i, value);
}

/* ---- Packs ---- */

/* The bits of WIDTH elements of the unsigned type Unit. load() and store() take `count` of them, `step` apart; what
 * load() leaves in the others means nothing. Indices into a pack must be known once loops are unrolled. */
template <typename Unit, int WIDTH> struct dlr_bits {
    static constexpr int width = WIDTH, per_word = 4 / sizeof(Unit), words = WIDTH / per_word;
    uint32_t word[words];

    DLR_DEVICE Unit unit(int i) const { return (Unit)(word[i / per_word] >> i % per_word * 16); }

    DLR_DEVICE void set_unit(int i, Unit value) {
        uint32_t &both = word[i / per_word];
        both = per_word == 1 ? value : i % 2 ? (both & 0xffffu) | (uint32_t)value << 16 : (both & 0xffff0000u) | value;
    }

    static DLR_DEVICE bool is_vector(const Unit *first, int64_t step, int count) {
#ifdef __CUDA_ARCH__
        __builtin_assume(__isGlobal(first)); /* which the compiler cannot see through a handle */
#endif
        return words % 4 == 0 && step == 1 && count == WIDTH && (uintptr_t)first % 16 == 0;
    }

    DLR_DEVICE void load(dlr_array array, int64_t offset, int64_t step, int count) {
        const Unit *from = (const Unit *)array.data + offset;
        if (is_vector(from, step, count)) {
            DLR_UNROLL for (int i = 0; i + 4 <= words; i += 4) {
                uint4 four = ((const uint4 *)from)[i / 4];
                word[i] = four.x, word[i + 1] = four.y, word[i + 2] = four.z, word[i + 3] = four.w;
            }
        } else if (step == 0) {
            uint32_t all = *from * (per_word == 1 ? 1u : 0x10001u);
            DLR_UNROLL for (int i = 0; i < words; i++) word[i] = all;
        } else {
            DLR_UNROLL for (int i = 0; i < words; i++) word[i] = 0;
            DLR_UNROLL for (int i = 0; i < WIDTH; i++) set_unit(i, i < count ? from[i * step] : 0);
        }
    }

    DLR_DEVICE void store(dlr_array array, int64_t offset, int64_t step, int count) const {
        Unit *to = (Unit *)array.data + offset;
        if (is_vector(to, step, count)) {
            DLR_UNROLL for (int i = 0; i + 4 <= words; i += 4)((uint4 *)to)[i / 4] =
                uint4{word[i], word[i + 1], word[i + 2], word[i + 3]};
        } else {
            DLR_UNROLL for (int i = 0; i < WIDTH; i++) {
                if (i < count) to[i * step] = unit(i);
            }
        }
    }
};

/* `precise` is the pack for statistics and other operands that are float32 beside half-precision values. */
template <int WIDTH = 4> struct dlr_floats : dlr_bits<uint32_t, WIDTH> {
    using real = float;
    using precise = dlr_floats;
    DLR_DEVICE float operator[](int i) const { return dlr_bits_float(this->word[i]); }
    DLR_DEVICE void set(int i, float value) { this->word[i] = dlr_float_bits(value); }
};

struct dlr_bfloats : dlr_bits<uint16_t, 8> {
    using real = float;
    using precise = dlr_floats<8>;
    DLR_DEVICE float operator[](int i) const { return dlr_from_bfloat16(unit(i)); }
    DLR_DEVICE void set(int i, float value) { set_unit(i, dlr_to_bfloat16(value)); }
};

/* Unless ANY_TYPE, the arrays have floating-point types. */
template <typename T, bool ANY_TYPE = std::is_integral_v<T>> struct dlr_single {
    static constexpr int width = 1;
    using real = T;
    using precise = dlr_single;
    T value;
    DLR_DEVICE T operator[](int) const { return value; }
    DLR_DEVICE void set(int, T given) { value = given; }

    DLR_DEVICE void load(dlr_array array, int64_t offset, int64_t, int) {
        if constexpr (ANY_TYPE)
            value = dlr_get<T>(array, offset);
        else
            value = dlr_get_real<T>(array, offset);
    }

    DLR_DEVICE void store(dlr_array array, int64_t offset, int64_t, int) const {
        if constexpr (ANY_TYPE)
            dlr_put(array, offset, value);
        else
            dlr_put_real(array, offset, value);
    }
};

/* The pack of operand `k` at a place. */
template <typename Pack, int N>
static DLR_DEVICE Pack dlr_read_pack(dlr_array array, const dlr_space<N> &space, const dlr_place<N> &place, int k) {
    Pack pack;
    pack.load(array, place.offset[k], space.step[k], place.count);
    return pack;
}

template <typename Pack, int N>
static DLR_DEVICE void dlr_write_pack(dlr_array array, const dlr_space<N> &space, const dlr_place<N> &place, int k,
                                      const Pack &pack) {
    pack.store(array, place.offset[k], space.step[k], place.count);
}

/* A result after the instruction's ReLU or gate. */
template <typename real> static DLR_DEVICE real dlr_then(unsigned epilogue, real value, real gate = 0) {
    return (epilogue & DLR_THEN_RELU && value < 0) || (epilogue & DLR_THEN_GATE && gate <= 0) ? 0 : value;
}

/* ---- Choosing a pack on the host ---- */

enum dlr_packing { DLR_FLOATS, DLR_BFLOATS, DLR_SINGLE_FLOAT, DLR_SINGLE_DOUBLE };

static inline int dlr_width(dlr_packing packing) { return packing == DLR_FLOATS ? 4 : packing == DLR_BFLOATS ? 8 : 1; }

/* Absent operands pass. */
static inline bool dlr_all_are(dlr_dtype dtype, std::initializer_list<const dlr_view *> views) {
    for (const dlr_view *view : views)
        if (view && view->dtype != dtype) return false;
    return true;
}

/* The first of `values` is present. */
static inline dlr_packing dlr_packing_for(std::initializer_list<const dlr_view *> values,
                                          std::initializer_list<const dlr_view *> precise = {}) {
    if (dlr_all_are(DLR_FLOAT32, precise) && dlr_all_are(DLR_FLOAT32, values)) return DLR_FLOATS;
    if (dlr_all_are(DLR_FLOAT32, precise) && dlr_all_are(DLR_BFLOAT16, values)) return DLR_BFLOATS;
    return (*values.begin())->dtype == DLR_FLOAT64 ? DLR_SINGLE_DOUBLE : DLR_SINGLE_FLOAT;
}

/* Calls `action` with a value of the pack's type. */
template <bool ANY_TYPE = false, typename Action> void dlr_with_pack(dlr_packing packing, Action action) {
    switch (packing) {
    case DLR_FLOATS: return action(dlr_floats<>{});
    case DLR_BFLOATS: return action(dlr_bfloats{});
    case DLR_SINGLE_FLOAT: return action(dlr_single<float, ANY_TYPE>{});
    default: return action(dlr_single<double, ANY_TYPE>{});
    }
}

#endif
