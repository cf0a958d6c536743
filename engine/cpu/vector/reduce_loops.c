#include "cpu/vector/reduce_loops.h"
#include "cpu/vector/lanes.h"
#include <math.h>

typedef int64_t vlong __attribute__((vector_size(sizeof(vfloat))));

/* Constant in each loop. A minimum is the maximum of the values with their order reversed. */
typedef struct kind {
    enum { SUM, PRODUCT, EXTREME } how;
    dlr_dtype source, type; /* of the slab, and of the results */
} kind;

DLR_INLINE int words(kind k) { return k.type == DLR_FLOAT32 ? 1 : 2; }

DLR_INLINE vfloat constant(kind k, double real, int64_t integer) {
    if (k.type == DLR_FLOAT32) return v_splat((float)real);
    return k.type == DLR_FLOAT64 ? (vfloat)(real - (vdouble){0}) : (vfloat)(integer + (vlong){0});
}

DLR_INLINE vfloat identity(kind k) {
    return k.how == EXTREME ? constant(k, -INFINITY, INT64_MIN) : constant(k, k.how == PRODUCT, k.how == PRODUCT);
}

/* Reverses the order for a minimum. Doing so twice restores the values. */
DLR_INLINE vfloat turned(kind k, bool lowest, vfloat value) {
    if (k.how != EXTREME) return value;
    return (vfloat)((vint)value ^ ((vint)constant(k, -0.0, -1) & -(int32_t)lowest));
}

/* NaN beats any number, and nothing beats it. */
DLR_INLINE vint beats(kind k, vfloat later, vfloat earlier) {
    if (k.type == DLR_FLOAT32) return ~(later <= earlier) & (earlier <= INFINITY);
    if (k.type == DLR_INT64) return (vint)((vlong)later > (vlong)earlier);
    return (vint)(~((vdouble)later <= (vdouble)earlier) & ((vdouble)earlier <= (double)INFINITY));
}

/* NaN if either is: a mask has the bits of one. */
DLR_INLINE vfloat larger(kind k, vfloat a, vfloat b) {
    if (k.type == DLR_INT64) return v_select(beats(k, b, a), b, a);
    if (k.type == DLR_FLOAT32) return (vfloat)((vint)v_max(b, a) | ~(b <= INFINITY));
    return (vfloat)((vlong)v_max_doubles((vdouble)b, (vdouble)a) | ~((vdouble)b <= (double)INFINITY));
}

DLR_INLINE vfloat combine(kind k, vfloat a, vfloat b) {
    if (k.how == EXTREME) return larger(k, a, b);
    if (k.type == DLR_FLOAT32) return a + b;
    if (k.type == DLR_INT64) return (vfloat)(k.how == SUM ? (vwide)a + (vwide)b : (vwide)a * (vwide)b);
    return (vfloat)(k.how == SUM ? (vdouble)a + (vdouble)b : (vdouble)a * (vdouble)b);
}

DLR_INLINE vint lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vint lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* Exchanges the lanes whose numbers differ in the bit `apart`. */
DLR_INLINE vfloat swapped(vfloat value, int apart) {
#ifdef __clang__
    vfloat other = value;
    for (int i = 0; i < DLR_LANES; i++) other[i] = value[i ^ apart];
    return other;
#else
    return __builtin_shuffle(value, lane_numbers() ^ apart);
#endif
}

/* Combines all elements, in each of them. */
DLR_INLINE vfloat fold(kind k, vfloat value) {
    const int least = words(k);
    DLR_UNROLLED for (int apart = least; apart < DLR_LANES; apart *= 2) value =
        combine(k, value, swapped(value, apart));
    return value;
}

/* `lanes` words of a row from word `at` on, counted as they are once in the type of the results. */
DLR_INLINE vfloat read_words(kind k, bool lowest, const float *row, int64_t at, int64_t lanes) {
    if (k.how != PRODUCT || k.source != DLR_FLOAT32) return turned(k, lowest, v_read(row + at, lanes));
    float some[DLR_LANES];
    if (lanes < DLR_LANES) v_store(some, v_read(row + at / 2, lanes / 2));
    return (vfloat)v_load_widened(lanes < DLR_LANES ? some : row + at / 2);
}

DLR_INLINE vfloat combine_four(kind k, const vfloat *four) {
    return combine(k, combine(k, four[0], four[1]), combine(k, four[2], four[3]));
}

DLR_INLINE vfloat reduce_row(kind k, bool lowest, const float *x, int64_t width) {
    enum { STRIDE = 4 * DLR_LANES };
    vfloat all = identity(k);
    int64_t at = 0;
    if (width >= STRIDE) {
        vfloat four[] = {all, all, all, all};
        for (; at + STRIDE <= width; at += STRIDE) {
            DLR_UNROLLED for (int64_t c = 0; c < 4; c++) {
                four[c] = combine(k, four[c], read_words(k, lowest, x, at + c * DLR_LANES, DLR_LANES));
            }
        }
        all = combine_four(k, four);
    }
    DLR_FOR_VECTORS(i, n, width - at,
                    { all = combine(k, all, v_fill_rest(read_words(k, lowest, x, at + i, n), n, identity(k))); });
    return fold(k, all);
}

/* The first element that `top` does not beat. There is one, so the lanes past the end do not matter. */
DLR_INLINE int32_t find(kind k, bool lowest, const float *x, int64_t width, vfloat top) {
    vfloat found = v_splat(-INFINITY), here = -__builtin_convertvector(lane_numbers(), vfloat);
    DLR_FOR_VECTORS(i, n, width, {
        found = v_select(beats(k, top, read_words(k, lowest, x, i, n)), found, v_max(here, found));
        here -= DLR_LANES;
    });
    DLR_UNROLLED for (int apart = 1; apart < DLR_LANES; apart *= 2) found = v_max(found, swapped(found, apart));
    return (int32_t)-found[0] / words(k);
}

DLR_INLINE void reduce_rows(kind k, const dlr_slab s) {
    for (int64_t r = 0; r < s.height; r++) {
        const float *x = (const float *)s.x + r * s.step;
        float *result = (float *)s.values + r * words(k);
        vfloat value = reduce_row(k, s.lowest, x, s.width);
        if (!s.fresh) {
            int64_t bits = 0;
            memcpy(&bits, result, words(k) * sizeof(float));
            vfloat earlier = turned(k, s.lowest, (vfloat)(vlong){bits});
            if (k.how == EXTREME && !beats(k, value, earlier)[0]) continue;
            if (k.how != EXTREME) value = combine(k, earlier, value);
        }
        if (k.how == EXTREME && s.locates) s.positions[r * words(k)] = s.first + find(k, s.lowest, x, s.width, value);
        value = turned(k, s.lowest, value);
        memcpy(result, &value, words(k) * sizeof(float));
    }
}

DLR_INLINE void reduce_columns(kind k, const dlr_slab s) {
    const bool locates = k.how == EXTREME && s.locates;
    DLR_FOR_VECTORS(j, n, s.width, {
        vfloat value = s.fresh ? identity(k) : turned(k, s.lowest, v_load((float *)s.values + j));
        vint here = s.first + (vint){0};
        vfloat position = locates && !s.fresh ? v_load((float *)s.positions + j) : (vfloat)here;
        const float *row = s.x;
        int64_t left = s.height;
        for (vfloat four[4]; left >= 4 && !locates; left -= 4, row += 4 * s.step) {
            DLR_UNROLLED for (int r = 0; r < 4; r++) four[r] = read_words(k, s.lowest, row + r * s.step, j, n);
            value = combine(k, value, combine_four(k, four));
        }
        for (; left > 0; left--, row += s.step, here += 1) {
            vfloat next = read_words(k, s.lowest, row, j, n);
            if (k.how == EXTREME) position = v_select(beats(k, next, value), (vfloat)here, position);
            value = combine(k, value, next);
        }
        v_store((float *)s.values + j, turned(k, s.lowest, value));
        if (locates) v_store((float *)s.positions + j, position);
    });
}

/* clang-format off */
#define KINDS(X) \
    X(SUM, FLOAT32, FLOAT32)     X(SUM, FLOAT64, FLOAT64)     X(SUM, INT64, INT64) \
    X(PRODUCT, FLOAT32, FLOAT64) X(PRODUCT, FLOAT64, FLOAT64) X(PRODUCT, INT64, INT64) \
    X(EXTREME, FLOAT32, FLOAT32) X(EXTREME, FLOAT64, FLOAT64) X(EXTREME, INT64, INT64)
/* clang-format on */
#define DEFINE(how, source, type) \
    static void rows_##how##_##source(const dlr_slab *slab) { \
        reduce_rows((kind){how, DLR_##source, DLR_##type}, *slab); \
    } \
    static void columns_##how##_##source(const dlr_slab *slab) { \
        reduce_columns((kind){how, DLR_##source, DLR_##type}, *slab); \
    }
#define LIST(how, source, type) [how][DLR_##source] = {rows_##how##_##source, columns_##how##_##source, DLR_##type},
KINDS(DEFINE)

dlr_reduce_loops dlr_reduce_loops_for(dlr_reduction how, dlr_dtype source) {
    static const dlr_reduce_loops loops[][DLR_INT64 + 1] = {KINDS(LIST)};
    return loops[how == DLR_REDUCE_SUM ? SUM : how == DLR_REDUCE_PROD ? PRODUCT : EXTREME][source];
}
