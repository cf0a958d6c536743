/* float32 functions without branches or calls, so that the compiler vectorises the loops that use them. Each is within
 * a few units in the last place, and handles infinities and NaN as libm does. */
#ifndef DLR_FAST_MATH_H
#define DLR_FAST_MATH_H

#include "convert.h"
#include <math.h>

#define DLR_MATH DLR_SHARED __attribute__((always_inline))

/* A product that a GPU does not fuse with a following sum, for results that must have the CPU's bits. */
DLR_MATH double dlr_unfused_product(double a, double b) {
#if defined(__CUDA_ARCH__) || defined(DLR_HOST_KERNELS)
    return __dmul_rn(a, b);
#else
    return a * b;
#endif
}

/* e^r - 1 for |r| <= ln(2) / 2, by its Taylor series. */
DLR_MATH float dlr_expm1_near_zero(float r) {
    float p = 1.0f / 5040;
    p = p * r + 1.0f / 720;
    p = p * r + 1.0f / 120;
    p = p * r + 1.0f / 24;
    p = p * r + 1.0f / 6;
    p = p * r + 0.5f;
    return p * r * r + r;
}

/* x = n ln(2) + r. Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits. ln(2) comes in two parts,
 * the first short enough that its product with n is exact. */
DLR_MATH float dlr_reduce_by_ln2(float x, uint32_t *n) {
    float shifted = x * 1.44269504f + 0x1.8p23f, whole = shifted - 0x1.8p23f;
    *n = dlr_float_bits(shifted) - 0x4b400000u;
    return x - whole * 0x1.62e4p-1f - whole * 1.42860682e-6f;
}

DLR_MATH float dlr_expf(float x) {
    x = x < -104.0f ? -104.0f : x;
    x = x > 89.0f ? 89.0f : x;
    uint32_t n;
    float r = dlr_reduce_by_ln2(x, &n);
    uint32_t biased = n + 254u, half = biased >> 1; /* two factors reach both ends */
    return (dlr_expm1_near_zero(r) + 1.0f) * dlr_bits_float(half << 23) * dlr_bits_float((biased - half) << 23);
}

/* e^x - 1 for |x| <= 80. */
DLR_MATH float dlr_expm1_moderate(float x) {
    uint32_t n;
    float r = dlr_reduce_by_ln2(x, &n), power = dlr_bits_float((n + 127u) << 23);
    return dlr_expm1_near_zero(r) * power + (power - 1.0f);
}

/* x = 2^e m with m near 1, and ln(m) = 2 atanh((m - 1) / (m + 1)). */
DLR_MATH float dlr_logf(float x) {
    bool tiny = x < 0x1p-126f;
    uint32_t bits = dlr_float_bits(tiny ? x * 0x1p23f : x) + (0x3f800000u - 0x3f3504f3u);
    float e = (float)((int32_t)(bits >> 23) - 127) - (tiny ? 23.0f : 0.0f);
    float m = dlr_bits_float((bits & 0x7fffffu) + 0x3f3504f3u);
    float s = (m - 1.0f) / (m + 1.0f), z = s * s;
    float series = (((z * (2.0f / 9) + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z * s + 2.0f * s;
    float y = e * 0x1.62e4p-1f + (e * 1.42860682e-6f + series);
    y = x < INFINITY ? y : x;
    y = x == 0.0f ? -INFINITY : y;
    return x < 0.0f ? NAN : y;
}

/* 1 + x loses the low bits of x; the quotient puts them back. */
DLR_MATH float dlr_log1pf(float x) {
    float u = 1.0f + x, y = dlr_logf(u);
    float corrected = y * (x / (u - 1.0f));
    return u == 1.0f ? x : u == INFINITY ? y : corrected;
}

/* e^(-x^2 / 2), as 2^n times a minimax polynomial for 2^r. Its error is absolute, under 2e-7, and it is 0 from |x| =
 * 13.3 on and for NaN. Clamping the bits takes one instruction, where compilers make several of a float's clamp. */
DLR_MATH float dlr_bell_curvef(float x) {
    uint32_t square = dlr_float_bits(x * x) & 0x7fffffffu, most = dlr_float_bits(176.0f);
    float power = dlr_bits_float(square < most ? square : most) * -0.721347520f;
    float shifted = power + (0x1.8p23f + 127), r = power - (shifted - (0x1.8p23f + 127));
    float series = (((0.00132647273f * r + 0.00967151299f) * r + 0.0555073358f) * r + 0.240222424f) * r + 0.693147004f;
    return (series * r + 1.0f) * dlr_bits_float(dlr_float_bits(shifted) << 23);
}

/* The standard normal distribution function, by formula 7.1.26 of Abramowitz and Stegun. Its error is absolute too:
 * under 3e-7. */
DLR_MATH float dlr_normal_cdff(float x) {
    float t = 1.0f / (1.0f + 0.3275911f * 0.70710678f * fabsf(x));
    float series =
        t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    float tail = 0.5f * series * dlr_bell_curvef(x);
    return x < 0.0f ? tail : 1.0f - tail;
}

/* Minimax polynomials: of erf(x) / x in x^2 up to 1, and of ln(1 - erf(x)) in x - 1 from there to 4. */
DLR_MATH float dlr_erff(float x) {
    float a = fabsf(x), z = x * x, t = a > 4.0f ? 3.0f : a - 1.0f;
    float near = (((-0.000563124561f * z + 0.0049175127f) * z - 0.0267112822f) * z + 0.112801792f) * z - 0.376123261f;
    float far = (((-0.00111452552f * t + 0.00894439808f) * t - 0.0409672593f) * t - 0.843242126f) * t - 2.63895737f;
    far = copysignf(dlr_expm1_moderate(far * t - 1.84960562f), x);
    return a < 1.0f ? (near * z + 1.12837912f) * x : far;
}

DLR_MATH float dlr_sigmoidf(float x) { return 1.0f / (1.0f + dlr_expf(-x)); }

DLR_MATH float dlr_tanhf(float x) {
    float a = 2.0f * fabsf(x);
    a = a > 20.0f ? 20.0f : a;
    float t = dlr_expm1_moderate(a);
    return copysignf(t / (t + 2.0f), x);
}

#endif
