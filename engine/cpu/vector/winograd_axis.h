/* Winograd's transforms of images along one axis. With constant `points` they become straight code. */
#ifndef DLR_CPU_VECTOR_WINOGRAD_AXIS_H
#define DLR_CPU_VECTOR_WINOGRAD_AXIS_H

#include "cpu/vector/simd.h"
#include "cpu/vector/winograd.h"

/* WITH_POINTS runs `call` with POINTS as a constant, for which the loops of EACH unroll. Sanitizers would take half a
 * minute to compile that, and check the same accesses without it. */
#define WITH(value, call) \
    do { \
        const int POINTS = value; \
        call; \
    } while (0)
#ifdef DLR_SANITIZE
#define WITH_POINTS WITH
#define WITH_POINTS_1D(points, call) WITH((points) < 5 ? 5 : (points), call)
#define EACH(i, count) for (int i = 0; i < (count); i++)
#else
#define WITH_POINTS(points, call) \
    switch (points) { \
    case 3: WITH(3, call); break; \
    case 4: WITH(4, call); break; \
    default: WITH_POINTS_1D(points, call) \
    }
#define WITH_POINTS_1D(points, call) \
    switch (points) { \
    case 5: WITH(5, call); break; \
    case 6: WITH(6, call); break; \
    default: WITH(7, call); \
    }
#define EACH(i, count) DLR_UNROLLED for (int i = 0; i < (count); i++)
#endif

DLR_INLINE int pairs_of(int points) { return (points - 1) / 2; }

/* Multiplies out (z² - point²) over the pairs other than `except`, and puts in[k] for each power z^k. */
DLR_INLINE vfloat vanishing(const vfloat *in, int points, int except) {
    vfloat terms[4] = {0};
    int count = pairs_of(points) - (except >= 0);
    EACH(i, 4) if (i <= count) terms[i] = in[2 * i];
    EACH(pair, pairs_of(points)) {
        if (pair == except) continue;
        float point = dlr_winograd_point(points, pair);
        EACH(i, 3) if (i < count) terms[i] = v_multiply_add(terms[i + 1], terms[i], v_splat(-point * point));
        count--;
    }
    return terms[0];
}

DLR_INLINE void set_pair(vfloat *out, int points, int pair, vfloat even, vfloat odd) {
    float point = dlr_winograd_point(points, pair);
    out[1 + 2 * pair] = even + point * odd;
    out[2 + 2 * pair] = even - point * odd;
}

DLR_INLINE void set_three(vfloat *out, vfloat first, vfloat last) {
    out[0] = first;
    out[1] = first + last;
    out[2] = last;
}

/* From the source's pixels. Each point takes the polynomial that vanishes at all the others; the weight's transform
 * makes up for its scale. */
DLR_INLINE void interpolate(const vfloat *in, vfloat *out, int points) {
    if (points == 3) {
        set_three(out, in[2], in[1]);
        return;
    }
    out[0] = vanishing(in, points, -1);
    EACH(pair, pairs_of(points))
    set_pair(out, points, pair, vanishing(in + 2, points, pair), vanishing(in + 1, points, pair));
    if (points % 2 == 0) out[points - 1] = vanishing(in + 1, points, -1);
}

/* From the target's pixels: their polynomial's values. */
DLR_INLINE void evaluate(const vfloat *in, vfloat *out, int points) {
    if (points == 3) {
        set_three(out, in[0], in[1]);
        return;
    }
    out[0] = in[0];
    EACH(pair, pairs_of(points)) {
        float point = dlr_winograd_point(points, pair), power = 1;
        vfloat halves[2] = {in[0], in[1]};
        EACH(i, points - 4) {
            if (i % 2 == 0) power *= point * point;
            halves[i % 2] += power * in[i + 2];
        }
        set_pair(out, points, pair, halves[0], halves[1]);
    }
    if (points % 2 == 0) out[points - 1] = in[points - 3];
}

/* To `size` pixels of the target: the transpose of evaluate(). */
DLR_INLINE void combine(const vfloat *in, vfloat *out, int points, int size) {
    if (points == 3) {
        EACH(i, 2) out[i] = in[i] + in[i + 1];
        return;
    }
    EACH(pair, pairs_of(points)) {
        vfloat halves[2] = {in[1 + 2 * pair] + in[2 + 2 * pair], in[1 + 2 * pair] - in[2 + 2 * pair]};
        float power = 1;
        EACH(i, size) {
            if (pair > 0)
                out[i] += power * halves[i % 2];
            else if (i == 0 || (i == size - 1 && points % 2 == 0))
                out[i] = in[i == 0 ? 0 : points - 1] + power * halves[i % 2];
            else
                out[i] = power * halves[i % 2];
            power *= dlr_winograd_point(points, pair);
        }
    }
}

#endif
