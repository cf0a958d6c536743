/* Conversions between element types. */
#ifndef DLR_CONVERT_H
#define DLR_CONVERT_H

#include "dlrun/types.h"
#include "shared_source.h"
#include <string.h>

DLR_SHARED uint32_t dlr_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DLR_SHARED float dlr_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

DLR_SHARED float dlr_from_float16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000u) << 16, rest = half & 0x7fffu;
    if (rest >= 0x7c00u) return dlr_bits_float(sign | 0x7f800000u | (rest & 0x3ffu) << 13);
    if (rest < 0x400u) return dlr_bits_float(sign | dlr_float_bits((float)rest * 0x1p-24f));
    return dlr_bits_float(sign | ((rest << 13) + (112u << 23))); /* the exponent biases differ by 112 */
}

/* Rounds to the nearest, ties to even. */
DLR_SHARED uint16_t dlr_to_float16(float value) {
    uint32_t bits = dlr_float_bits(value), sign = bits >> 16 & 0x8000u, rest = bits & 0x7fffffffu;
    if (rest > 0x7f800000u) return (uint16_t)(sign | 0x7e00u);
    if (rest >= 0x477ff000u) return (uint16_t)(sign | 0x7c00u); /* from 65520 up */
    /* Below 2^-14 the unit is 2^-24, which is also the unit of floats near 0.5: adding 0.5 does the rounding. */
    if (rest < 0x38800000u) return (uint16_t)(sign | (dlr_float_bits(dlr_bits_float(rest) + 0.5f) - 0x3f000000u));
    return (uint16_t)(sign | (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1u)) >> 13);
}

DLR_SHARED float dlr_from_bfloat16(uint16_t half) { return dlr_bits_float((uint32_t)half << 16); }

DLR_SHARED uint16_t dlr_to_bfloat16(float value) {
    uint32_t bits = dlr_float_bits(value);
    if ((bits & 0x7fffffffu) > 0x7f800000u) return 0x7fc0u;
    return (uint16_t)((bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

/* `value` as a float16 or bfloat16 would hold it; other types leave it alone. */
DLR_SHARED float dlr_rounded_to_half(dlr_dtype dtype, float value) {
    if (dtype == DLR_FLOAT16) return dlr_from_float16(dlr_to_float16(value));
    return dtype == DLR_BFLOAT16 ? dlr_from_bfloat16(dlr_to_bfloat16(value)) : value;
}

/* Truncates. C leaves the cases that do not fit undefined; here they saturate, and NaN is 0. */
DLR_SHARED int64_t dlr_real_to_integer(double value) {
    if (value >= 0x1p63) return INT64_MAX;
    if (value > -0x1p63) return (int64_t)value;
    return value < 0 ? INT64_MIN : 0;
}

DLR_SHARED double dlr_load_real(const void *data, dlr_dtype dtype, int64_t i) {
    switch (dtype) {
    case DLR_FLOAT32: return ((const float *)data)[i];
    case DLR_FLOAT64: return ((const double *)data)[i];
    case DLR_FLOAT16: return dlr_from_float16(((const uint16_t *)data)[i]);
    case DLR_BFLOAT16: return dlr_from_bfloat16(((const uint16_t *)data)[i]);
    case DLR_INT8: return ((const int8_t *)data)[i];
    case DLR_INT16: return ((const int16_t *)data)[i];
    case DLR_INT32: return ((const int32_t *)data)[i];
    case DLR_INT64: return (double)((const int64_t *)data)[i];
    case DLR_UINT16: return ((const uint16_t *)data)[i];
    case DLR_UINT32: return ((const uint32_t *)data)[i];
    case DLR_UINT64: return (double)((const uint64_t *)data)[i];
    default: return ((const uint8_t *)data)[i];
    }
}

DLR_SHARED int64_t dlr_load_integer(const void *data, dlr_dtype dtype, int64_t i) {
    if (dtype == DLR_INT64 || dtype == DLR_UINT64) return ((const int64_t *)data)[i];
    return dlr_real_to_integer(dlr_load_real(data, dtype, i));
}

/* Wraps around in the narrower integer types. */
DLR_SHARED void dlr_store_integer(void *data, dlr_dtype dtype, int64_t i, int64_t value) {
    switch (dtype) {
    case DLR_FLOAT32: ((float *)data)[i] = (float)value; break;
    case DLR_FLOAT64: ((double *)data)[i] = (double)value; break;
    case DLR_FLOAT16: ((uint16_t *)data)[i] = dlr_to_float16((float)value); break;
    case DLR_BFLOAT16: ((uint16_t *)data)[i] = dlr_to_bfloat16((float)value); break;
    case DLR_INT8:
    case DLR_UINT8: ((uint8_t *)data)[i] = (uint8_t)value; break;
    case DLR_INT16:
    case DLR_UINT16: ((uint16_t *)data)[i] = (uint16_t)value; break;
    case DLR_INT32:
    case DLR_UINT32: ((uint32_t *)data)[i] = (uint32_t)value; break;
    case DLR_BOOL: ((uint8_t *)data)[i] = value != 0; break;
    default: ((int64_t *)data)[i] = value; break;
    }
}

DLR_SHARED void dlr_store_real(void *data, dlr_dtype dtype, int64_t i, double value) {
    switch (dtype) {
    case DLR_FLOAT32: ((float *)data)[i] = (float)value; break;
    case DLR_FLOAT64: ((double *)data)[i] = value; break;
    case DLR_FLOAT16: ((uint16_t *)data)[i] = dlr_to_float16((float)value); break;
    case DLR_BFLOAT16: ((uint16_t *)data)[i] = dlr_to_bfloat16((float)value); break;
    case DLR_BOOL: ((uint8_t *)data)[i] = value != 0; break;
    default:
        if (dtype == DLR_UINT64 && value >= 0x1p63)
            ((uint64_t *)data)[i] = value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
        else
            dlr_store_integer(data, dtype, i, dlr_real_to_integer(value));
    }
}

/* Integers go through int64, so that none loses bits on the way. */
DLR_SHARED void dlr_convert_element(void *to, dlr_dtype to_type, int64_t i, const void *from, dlr_dtype from_type,
                                    int64_t j) {
    if (from_type <= DLR_BFLOAT16 || (from_type == DLR_UINT64 && to_type <= DLR_BFLOAT16))
        dlr_store_real(to, to_type, i, dlr_load_real(from, from_type, j));
    else
        dlr_store_integer(to, to_type, i, dlr_load_integer(from, from_type, j));
}

#endif
