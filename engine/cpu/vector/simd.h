/* One vector of floats, as wide as the path being compiled. Routines are written once against it, with the compiler's
 * vector operators; `a * b + c` becomes a fused multiply-add where the path has one. Intrinsics stay in this file, so
 * that a build with DLR_EMULATE_AVX512 can run the AVX-512 tile shapes on a processor that lacks it. */
#ifndef DLR_CPU_VECTOR_SIMD_H
#define DLR_CPU_VECTOR_SIMD_H

#include "cpu/routine.h"
#include <string.h>

/* DLR_LANES (4, 8 or 16) and DLR_REGISTERS (16 or 32) come from the build. */
#ifndef DLR_LANES
#define DLR_LANES 4
#define DLR_REGISTERS 16
#endif

#if DLR_LANES == 16 && defined(__AVX512F__)
#define DLR_NATIVE_AVX512
#include <immintrin.h>
#elif DLR_LANES == 8 && defined(__AVX2__)
#define DLR_NATIVE_AVX2
#include <immintrin.h>
#elif DLR_LANES == 4 && defined(__SSE2__)
#include <emmintrin.h>
#elif DLR_LANES == 4 && defined(__aarch64__)
#define DLR_NATIVE_NEON
#include <arm_neon.h>
#endif

#define DLR_INLINE static inline __attribute__((always_inline))

typedef float vfloat __attribute__((vector_size(4 * DLR_LANES)));
typedef int32_t vint __attribute__((vector_size(4 * DLR_LANES))); /* comparisons give -1 or 0 in each lane */
typedef float vfloat_unaligned __attribute__((vector_size(4 * DLR_LANES), aligned(4), may_alias));

DLR_INLINE vfloat v_load(const float *from) { return *(const vfloat_unaligned *)from; }
DLR_INLINE void v_store(float *to, vfloat value) { *(vfloat_unaligned *)to = value; }
DLR_INLINE vfloat v_splat(float value) { return value - (vfloat){0}; }
DLR_INLINE vfloat v_select(vint mask, vfloat yes, vfloat no) {
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}
DLR_INLINE vfloat v_relu(vfloat value) { return (vfloat)(~(value < 0.0f) & (vint)value); }
DLR_INLINE vfloat v_gate(vfloat value, vfloat gate) { return (vfloat)(~(gate <= 0.0f) & (vint)value); }

/* NaN stays NaN. */
DLR_INLINE vfloat v_clamp(vfloat value, float low, float high) {
#if defined(DLR_NATIVE_AVX512)
    return _mm512_min_ps(v_splat(high), _mm512_max_ps(v_splat(low), value));
#elif defined(DLR_NATIVE_AVX2)
    return _mm256_min_ps(v_splat(high), _mm256_max_ps(v_splat(low), value));
#else
    return v_select(value < low, v_splat(low), v_select(value > high, v_splat(high), value));
#endif
}

typedef double vdouble __attribute__((vector_size(4 * DLR_LANES)));

/* Half a vector of floats. */
DLR_INLINE vdouble v_load_widened(const float *from) {
#if defined(DLR_NATIVE_AVX512)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(DLR_NATIVE_AVX2)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    vdouble value = {0};
    for (int i = 0; i < DLR_LANES / 2; i++) value[i] = from[i];
    return value;
#endif
}

/* Both give `b` where either is NaN. */
DLR_INLINE vfloat v_max(vfloat a, vfloat b) {
#if defined(DLR_NATIVE_AVX512)
    return _mm512_max_ps(a, b);
#elif defined(DLR_NATIVE_AVX2)
    return _mm256_max_ps(a, b);
#else
    return v_select(a > b, a, b);
#endif
}

DLR_INLINE vdouble v_max_doubles(vdouble a, vdouble b) {
#if defined(DLR_NATIVE_AVX512)
    return _mm512_max_pd(a, b);
#elif defined(DLR_NATIVE_AVX2)
    return _mm256_max_pd(a, b);
#else
    return (vdouble)v_select((vint)(a > b), (vfloat)a, (vfloat)b);
#endif
}

#ifdef DLR_NATIVE_AVX2
DLR_INLINE __m256i v_first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

/* The first `count` lanes, from 0 to DLR_LANES; the rest are zero, and their memory is not touched. */
DLR_INLINE vfloat v_load_some(const float *from, int64_t count) {
#if defined(DLR_NATIVE_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif defined(DLR_NATIVE_AVX2)
    return _mm256_maskload_ps(from, v_first_lanes(count));
#else
    vfloat value = {0};
    for (int i = 0; i < DLR_LANES; i++)
        if (i < count) value[i] = from[i];
    return value;
#endif
}

DLR_INLINE void v_store_some(float *to, vfloat value, int64_t count) {
#if defined(DLR_NATIVE_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), value);
#elif defined(DLR_NATIVE_AVX2)
    /* Masked stores are very slow on AMD's processors. */
    if (count == 8) {
        v_store(to, value);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(value, 1);
        to += 4;
    }
    if (count & 2) {
        memcpy(to, &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1) _mm_store_ss(to, rest);
#else
    for (int i = 0; i < DLR_LANES; i++)
        if (i < count) to[i] = value[i];
#endif
}

typedef uint64_t vwide __attribute__((vector_size(4 * DLR_LANES)));

/* The whole product of `factor` and the low half of each lane. */
DLR_INLINE vwide v_multiply_low(vwide value, uint32_t factor) {
#if defined(DLR_NATIVE_AVX512)
    return (vwide)_mm512_mul_epu32((__m512i)value, _mm512_set1_epi64(factor));
#elif defined(DLR_NATIVE_AVX2)
    return (vwide)_mm256_mul_epu32((__m256i)value, _mm256_set1_epi64x(factor));
#elif DLR_LANES == 4 && defined(__SSE2__)
    return (vwide)_mm_mul_epu32((__m128i)value, _mm_set1_epi64x(factor));
#else
    return (value & UINT32_MAX) * factor;
#endif
}

DLR_INLINE float v_sum(vfloat value) {
    typedef float quad __attribute__((vector_size(16)));
    quad parts[DLR_LANES / 4];
    memcpy(parts, &value, sizeof value);
    quad sum = parts[0];
    for (int i = 1; i < DLR_LANES / 4; i++) sum += parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* Writes the sums of four vectors, for less than four times the cost of one. */
DLR_INLINE void v_four_sums(float *to, vfloat a, vfloat b, vfloat c, vfloat d) {
#if defined(DLR_NATIVE_AVX512)
    vfloat ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    vfloat cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    vfloat all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee);
    __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    _mm_storeu_ps(to, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
#elif defined(DLR_NATIVE_AVX2)
    vfloat ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    vfloat cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    vfloat all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
    _mm_storeu_ps(to, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
#else
    to[0] = v_sum(a);
    to[1] = v_sum(b);
    to[2] = v_sum(c);
    to[3] = v_sum(d);
#endif
}

/* sum + a * b, fused where the path can, whatever the optimiser thinks. */
DLR_INLINE vfloat v_multiply_add(vfloat sum, vfloat a, vfloat b) {
#if defined(DLR_NATIVE_AVX512)
    return _mm512_fmadd_ps(a, b, sum);
#elif defined(DLR_NATIVE_AVX2)
    return _mm256_fmadd_ps(a, b, sum);
#elif defined(DLR_NATIVE_NEON)
    return vfmaq_f32(sum, a, b);
#else
    return sum + a * b;
#endif
}

/* The same, in the register of `sum`. Left to choose, compilers overwrite a factor instead, and a tile that fills
 * the registers then pays with moves and spills. */
DLR_INLINE vfloat v_accumulate(vfloat sum, vfloat a, vfloat b) {
#if defined(DLR_NATIVE_AVX512) || defined(DLR_NATIVE_AVX2)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return v_multiply_add(sum, a, b);
#endif
}

/* Unrolls the loop that follows, whose count is a small constant, so that its arrays live in registers. */
#ifdef __clang__
#define DLR_UNROLLED _Pragma("clang loop unroll(full)")
#else
#define DLR_UNROLLED _Pragma("GCC unroll 16")
#endif

/* Hides how a pointer or an index was computed. Otherwise the compiler adds up its parts again in the inner loop. */
#define DLR_OPAQUE(value) __asm__("" : "+r"(value))

/* Transposes a square of DLR_LANES vectors. */
DLR_INLINE void v_transpose(vfloat *square) {
#if defined(DLR_NATIVE_AVX512) || defined(DLR_NATIVE_AVX2)
#ifdef DLR_NATIVE_AVX512
#define DLR_WIDE(name) _mm512_##name
#else
#define DLR_WIDE(name) _mm256_##name
#endif
    /* First the 4 by 4 squares within each 128 bits, then those squares as wholes. */
    vfloat quads[DLR_LANES];
    DLR_UNROLLED for (int i = 0; i < DLR_LANES; i += 4) {
        vfloat a = DLR_WIDE(unpacklo_ps)(square[i], square[i + 1]), b = DLR_WIDE(unpackhi_ps)(square[i], square[i + 1]);
        vfloat c = DLR_WIDE(unpacklo_ps)(square[i + 2], square[i + 3]);
        vfloat d = DLR_WIDE(unpackhi_ps)(square[i + 2], square[i + 3]);
        quads[i] = DLR_WIDE(shuffle_ps)(a, c, 0x44);
        quads[i + 1] = DLR_WIDE(shuffle_ps)(a, c, 0xee);
        quads[i + 2] = DLR_WIDE(shuffle_ps)(b, d, 0x44);
        quads[i + 3] = DLR_WIDE(shuffle_ps)(b, d, 0xee);
    }
    DLR_UNROLLED for (int i = 0; i < 4; i++) {
#ifdef DLR_NATIVE_AVX512
        vfloat a = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0x88);
        vfloat b = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0xdd);
        vfloat c = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0x88);
        vfloat d = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0xdd);
        square[i] = _mm512_shuffle_f32x4(a, c, 0x88);
        square[i + 4] = _mm512_shuffle_f32x4(b, d, 0x88);
        square[i + 8] = _mm512_shuffle_f32x4(a, c, 0xdd);
        square[i + 12] = _mm512_shuffle_f32x4(b, d, 0xdd);
#else
        square[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
#endif
    }
#undef DLR_WIDE
#else
    float cells[DLR_LANES][DLR_LANES];
    memcpy(cells, square, sizeof cells);
    for (int i = 0; i < DLR_LANES; i++)
        for (int j = 0; j < DLR_LANES; j++) square[i][j] = cells[j][i];
#endif
}

#endif
