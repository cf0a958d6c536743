/* The words that the formulas of functions.h use. Only kernels include this. */
#ifndef DLR_KERNELS_FORMULAS_H
#define DLR_KERNELS_FORMULAS_H

#include "fast_math.h"
#include "kernels/functions.h"

DLR_SHARED double bell_curve(double x) { return exp(-0.5 * x * x); }
DLR_SHARED double normal_cdf(double x) { return 0.5 * erfc(-x * 0.70710678118654752); }

/* Our vectorisable version for float, libm's for double. */
#ifdef __cplusplus
#define FAST(name, x) (sizeof(real) == sizeof(float) ? (real)dlr_##name##f((float)(x)) : (real)name(x))
#else
#include <tgmath.h>
#define FAST(name, x) _Generic((x), float : dlr_##name##f, default : name)(x)
#endif

#define SIGMOID(x) (1 / (1 + FAST(exp, -(x))))
#define NORMAL_PDF(x) ((real)0.39894228040143268 * FAST(bell_curve, x))
/* 0.5 (1 + tanh(u)) is sigmoid(2 u); this is the 2 u of GELU's tanh form. */
#define GELU_INNER(x) ((real)1.5957691216057308 * (x) * (1 + (real)0.044715 * (x) * (x)))
#define GELU_INNER_SLOPE(x) ((real)1.5957691216057308 * (1 + (real)(3 * 0.044715) * (x) * (x)))
/* The slope of x * s, where s is a sigmoid whose argument has the given slope. */
#define GATED_SLOPE(x, s, slope) ((s) * (1 + (x) * (1 - (s)) * (slope)))
/* NaN in either operand gives NaN. */
#define LESSER(x, y) (((x) < (y)) | ((x) != (x)) ? (x) : (y))
#define GREATER(x, y) (((x) > (y)) | ((x) != (x)) ? (x) : (y))
/* LESSER(GREATER(x, low), high), which GCC would not vectorise. */
#define CLAMPED(x, low, high) \
    (((x) != (x)) | ((low) != (low)) | ((high) != (high)) ? (x) + (low) + (high) : SMALLER(LARGER(x, low), high))
#define SMALLER(x, y) ((x) < (y) ? (x) : (y))
#define LARGER(x, y) ((x) > (y) ? (x) : (y))

/* Has the sign of `b`, as in Python. */
DLR_SHARED double real_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Goes through the exact remainder, because a / b may round up to a whole number. */
DLR_SHARED double real_floor_divide(double a, double b) {
    if (b == 0) return a / b;
    double rest = fmod(a, b), quotient = nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? copysign(0.0, a / b) : quotient;
}

/* Integers wrap around, which C defines only for unsigned ones. */
DLR_SHARED uint64_t bits(int64_t value) { return (uint64_t)value; }
DLR_SHARED int64_t wrap(uint64_t value) { return (int64_t)value; }

/* A divisor of 0 is refused before these run. One of -1 is apart because it traps on the lowest dividend. */
DLR_SHARED int64_t integer_divide(int64_t a, int64_t b) { return b == 0 || b == -1 ? wrap(-bits(a)) : a / b; }
DLR_SHARED int64_t integer_fmod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

DLR_SHARED int64_t integer_remainder(int64_t a, int64_t b) {
    int64_t rest = integer_fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

DLR_SHARED int64_t integer_floor_divide(int64_t a, int64_t b) {
    return integer_divide(a, b) - (integer_fmod(a, b) != 0 && (a < 0) != (b < 0));
}

DLR_SHARED int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    uint64_t result = 1, factor = bits(base);
    for (uint64_t rest = bits(exponent); rest; rest >>= 1, factor *= factor)
        if (rest & 1) result *= factor;
    return wrap(result);
}

#endif
