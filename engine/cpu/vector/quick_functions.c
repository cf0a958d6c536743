/* float32 loops for the functions whose formula in kernels/functions.h calls libm, and so is not vectorised. Each has
 * a formula here without calls or branches, which holds for the usual arguments; the others go to libm one by one. */
#include "cpu/vector/chunks.h"
#include "fast_math.h"
#include "kernels/functions.h"

#define PI 3.14159265358979324
#define LN_2 0.693147180559945309

/* Adding this to a double below 2^51 rounds it to a whole number, and leaves that in the low bits. */
#define ROUNDER 0x1.8p52

DLR_MATH uint64_t double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* ---- Exponentials and logarithms ---- */

/* Up to 80. */
DLR_MATH float quick_expm1(float x) { return copysignf(dlr_expm1_moderate(x < -20.0f ? -20.0f : x), x); }

DLR_MATH float quick_sinh(float x) {
    float t = dlr_expm1_moderate(fabsf(x));
    return copysignf(0.5f * (t + t / (t + 1.0f)), x);
}

DLR_MATH float quick_cosh(float x) {
    float e = dlr_expm1_moderate(fabsf(x)) + 1.0f;
    return 0.5f * (e + 1.0f / e);
}

/* As dlr_logf(), for a normal x, but to 11 digits: a result that float32 can hold, such as log10(1000), is exact. */
DLR_MATH double wide_log2(float x) {
    uint32_t bits = dlr_float_bits(x) + (0x3f800000u - 0x3f3504f3u);
    double m = dlr_bits_float((bits & 0x7fffffu) + 0x3f3504f3u), s = (m - 1) / (m + 1), z = s * s;
    double series = (((((z * (1.0 / 13) + 1.0 / 11) * z + 1.0 / 9) * z + 1.0 / 7) * z + 1.0 / 5) * z + 1.0 / 3) * z + 1;
    return series * s * (2 / LN_2) + ((int32_t)(bits >> 23) - 127);
}

/* For |x| <= 1000, by Taylor's series. */
DLR_MATH double wide_exp2(double x) {
    double shifted = x + (ROUNDER + 1023), r = (x - (shifted - (ROUNDER + 1023))) * LN_2, power;
    uint64_t bits = double_bits(shifted) << 52;
    memcpy(&power, &bits, sizeof power);
    double high = (((r * (1.0 / 362880) + 1.0 / 40320) * r + 1.0 / 5040) * r + 1.0 / 720) * r + 1.0 / 120;
    return (((((high * r + 1.0 / 24) * r + 1.0 / 6) * r + 0.5) * r + 1) * r + 1) * power;
}

DLR_MATH bool is_normal(float x) { return (x >= 0x1p-126f) & (x < INFINITY); }

/* For |b| < 2^22. A base of 0 needs a positive exponent. */
DLR_MATH float quick_pow(float a, float b) {
    double exponent = b * wide_log2(fabsf(a));
    exponent = exponent < -200 ? -200 : exponent;
    float size = (float)wide_exp2(exponent > 200 ? 200 : exponent), shifted = b + 0x1.8p23f;
    bool is_whole = shifted - 0x1.8p23f == b;
    uint32_t sign = dlr_float_bits(a) & dlr_float_bits(shifted) << 31;
    float result = dlr_bits_float(dlr_float_bits(a == 0 ? 0 : size) | (is_whole ? sign : 0));
    return (a < 0) & !is_whole ? NAN : result;
}

DLR_MATH bool suits_pow(float a, float b) {
    return (is_normal(fabsf(a)) | ((a == 0) & (b > 0))) & (fabsf(b) < 0x1p22f);
}

/* ---- Angles ---- */

/* sin(x + quarters * pi / 2), for |x| <= 2^20. The first part of pi / 2 has 33 bits, so its product is exact. */
DLR_MATH float turned_sine(float x, uint32_t quarters) {
    float shifted = (float)(x * (2 / PI) + ROUNDER - ROUNDER) + 0x1.8p23f;
    double whole = shifted - 0x1.8p23f;
    float r = (float)(x - whole * 0x1.921fb544p0 - whole * 0x1.0b4611a626331p-34), z = r * r;
    float sine = ((((z * (1.0f / 362880) - 1.0f / 5040) * z + 1.0f / 120) * z - 1.0f / 6) * z + 1.0f) * r;
    float cosine = ((((z * (-1.0f / 3628800) + 1.0f / 40320) * z - 1.0f / 720) * z + 1.0f / 24) * z - 0.5f) * z + 1.0f;
    quarters += dlr_float_bits(shifted);
    return dlr_bits_float(dlr_float_bits(quarters & 1 ? cosine : sine) ^ (quarters & 2) << 30);
}

/* A minimax polynomial for the first eighth of a turn, and reflections. Not for two zeros or two infinities. */
DLR_MATH float quick_atan2(float y, float x) {
    bool is_steep = fabsf(y) > fabsf(x);
    float t = fabsf((is_steep ? x : y) / (is_steep ? y : x)), z = t * t;
    float high = ((0.00297458655f * z - 0.0165811688f) * z + 0.043553515f) * z - 0.0758057611f;
    float angle = ((((high * z + 0.106789394f) * z - 0.142142089f) * z + 0.199941372f) * z - 0.33333167f) * z * t + t;
    angle = is_steep ? (float)(PI / 2) - angle : angle;
    return copysignf((int32_t)dlr_float_bits(x) < 0 ? (float)PI - angle : angle, y);
}

DLR_MATH float other_side(float x) { return sqrtf((1.0f - x) * (1.0f + x)); }

/* ---- Remainders ---- */

DLR_MATH bool suits_fmod(float a, float b) { return (fabsf(a) < 0x1p24f * fabsf(b)) & (fabsf(b) < INFINITY); }

/* The quotient has at most 25 bits, so all is exact. */
DLR_MATH float quick_fmod(float a, float b) {
    double size = fabsf(b), rest = fabsf(a) - (fabsf(a) / size + ROUNDER - ROUNDER) * size;
    return copysignf((float)(rest < 0 ? rest + size : rest), a);
}

DLR_MATH float quick_remainder(float a, float b) {
    float rest = quick_fmod(a, b);
    return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
}

/* ---- The loops ---- */

/* clang-format off */
#define QUICK_FUNCTIONS(X) \
    X(EXPM1,     1, a <= 80,                                      quick_expm1(a)) \
    X(ELU,       2, true,                                         a > 0 ? a : quick_expm1(a) * b) \
    X(SINH,      1, fabsf(a) <= 80,                               quick_sinh(a)) \
    X(COSH,      1, fabsf(a) <= 80,                               quick_cosh(a)) \
    X(LOG2,      1, is_normal(a),                                 (float)wide_log2(a)) \
    X(LOG10,     1, is_normal(a),                                 (float)(wide_log2(a) * 0.301029995663981195)) \
    X(POW,       2, suits_pow(a, b),                              quick_pow(a, b)) \
    X(SIN,       1, fabsf(a) <= 0x1p20f,                          turned_sine(a, 0)) \
    X(COS,       1, fabsf(a) <= 0x1p20f,                          turned_sine(a, 1)) \
    X(TAN,       1, fabsf(a) <= 0x1p20f,                          turned_sine(a, 0) / turned_sine(a, 1)) \
    X(ASIN,      1, true,                                         quick_atan2(a, other_side(a))) \
    X(ACOS,      1, true,                                         quick_atan2(other_side(a), a)) \
    X(ATAN,      1, true,                                         quick_atan2(a, 1)) \
    X(ATAN2,     2, is_normal(fabsf(a) + fabsf(b)),               quick_atan2(a, b)) \
    X(FMOD,      2, suits_fmod(a, b),                             quick_fmod(a, b)) \
    X(REMAINDER, 2, suits_fmod(a, b),                             quick_remainder(a, b))
/* clang-format on */

#define EACH_ELEMENT(arity, statement) \
    for (int64_t i = 0; i < count; i++) { \
        float a = ((const float *)first)[i], b = (arity) > 1 ? ((const float *)second)[i] : 0; \
        (void)a, (void)b; \
        statement; \
    }

/* The results wait in a buffer, since they may be due where the operands are. */
#define DEFINE_LOOP(id, arity, is_usual, formula) \
    static void quick_##id(void *result, const void *first, const void *second, const void *third, int64_t count) { \
        float values[DLR_CHUNK]; \
        int unusual = 0; \
        EACH_ELEMENT(arity, values[i] = (formula); unusual |= !(is_usual)) \
        if (unusual) \
            EACH_ELEMENT(arity, if (!(is_usual)) dlr_formula_loop(DLR_FUNCTION_##id)(values + i, &a, &b, third, 1)) \
        memcpy(result, values, (size_t)count * sizeof *values); \
    }
QUICK_FUNCTIONS(DEFINE_LOOP)

#define LIST_LOOP(id, ...) [DLR_FUNCTION_##id] = quick_##id,
const dlr_chunk_loop dlr_quick_loops[DLR_FUNCTION_COUNT] = {QUICK_FUNCTIONS(LIST_LOOP)};
