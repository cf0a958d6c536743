#include "hdf5_library.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The error handler of a program that embeds dlrun and also uses libhdf5 itself. */
static H5E_auto2_t host_handler;
static void *host_handler_data;
static bool host_handler_known;

static void silence(void) { H5Eset_auto2(H5E_DEFAULT, NULL, NULL); }

void dlr_hdf5_enter(void) {
    static bool started;
    pthread_mutex_lock(&lock);
    host_handler_known = H5Eget_auto2(H5E_DEFAULT, &host_handler, &host_handler_data) >= 0;
    silence();
    /* After some damaged files libhdf5 complains at exit, unless it is silenced. This runs before its own handler. */
    if (!started) started = atexit(silence) == 0;
}

void dlr_hdf5_leave(void) {
    if (host_handler_known) H5Eset_auto2(H5E_DEFAULT, host_handler, host_handler_data);
    pthread_mutex_unlock(&lock);
}

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *error, void *state) {
    dlr_text *cause = state;
    if (depth > 0 || !error->desc) return 0;
    snprintf(cause->text, sizeof cause->text, "%s", error->desc);
    for (char *newline; (newline = strchr(cause->text, '\n'));) *newline = ' ';
    return 0;
}

dlr_text dlr_hdf5_cause(void) {
    dlr_text cause = {"libhdf5 gives no reason"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
    return cause;
}

void dlr_hdf5_release(hid_t id) {
    if (id >= 0) H5Idec_ref(id);
}

/* Built by hand, because the library has no 16-bit floats before 1.14.4. */
static hid_t short_float_type(size_t exponent_bits) {
    size_t mantissa_bits = 15 - exponent_bits;
    hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    if (H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits) >= 0 && H5Tset_size(type, 2) >= 0 &&
        H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1) >= 0) {
        return type;
    }
    dlr_hdf5_release(type);
    return -1;
}

static hid_t bool_type(void) {
    hid_t type = H5Tenum_create(H5T_STD_I8LE);
    if (H5Tenum_insert(type, "FALSE", &(int8_t){0}) >= 0 && H5Tenum_insert(type, "TRUE", &(int8_t){1}) >= 0)
        return type;
    dlr_hdf5_release(type);
    return -1;
}

hid_t dlr_hdf5_type(dlr_dtype dtype) {
    switch (dtype) {
    case DLR_FLOAT32: return H5Tcopy(H5T_IEEE_F32LE);
    case DLR_FLOAT64: return H5Tcopy(H5T_IEEE_F64LE);
    case DLR_FLOAT16: return short_float_type(5);
    case DLR_BFLOAT16: return short_float_type(8);
    case DLR_INT8: return H5Tcopy(H5T_STD_I8LE);
    case DLR_INT16: return H5Tcopy(H5T_STD_I16LE);
    case DLR_INT32: return H5Tcopy(H5T_STD_I32LE);
    case DLR_INT64: return H5Tcopy(H5T_STD_I64LE);
    case DLR_UINT8: return H5Tcopy(H5T_STD_U8LE);
    case DLR_UINT16: return H5Tcopy(H5T_STD_U16LE);
    case DLR_UINT32: return H5Tcopy(H5T_STD_U32LE);
    case DLR_UINT64: return H5Tcopy(H5T_STD_U64LE);
    case DLR_BOOL: return bool_type();
    default: return -1;
    }
}

hid_t dlr_hdf5_string_type(void) {
    hid_t type = H5Tcopy(H5T_C_S1);
    if (H5Tset_size(type, H5T_VARIABLE) >= 0 && H5Tset_cset(type, H5T_CSET_UTF8) >= 0) return type;
    dlr_hdf5_release(type);
    return -1;
}
