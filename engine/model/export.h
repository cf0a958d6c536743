/* What dl.export needs of the engine. Exported, but not stable. Plain C, for LuaJIT's FFI. */
#ifndef DLR_MODEL_EXPORT_H
#define DLR_MODEL_EXPORT_H

#include "dlrun/dlrun.h"

/* An op that a model file may name. See ops.c for the letters of `parameters`. */
typedef struct dlr_model_signature {
    const char *name;
    const char *parameters;
    int function; /* of dlr_pointwise(), or -1 if the op is the C function dlr_NAME */
} dlr_model_signature;

/* NULL past the last. */
DLR_API const dlr_model_signature *dlr_model_signature_at(int index);

/* As dlr_model_call() but op by op, so that the results round as those of the traced calls did. */
DLR_API dlr_status dlr_model_call_unplanned(dlr_context *ctx, dlr_model *model, dlr_tensor *const *inputs,
                                            int input_count, dlr_tensor **outputs, int output_count);

/* Continues zlib's CRC-32, which starts as 0. */
DLR_API uint32_t dlr_crc32(uint32_t crc, const void *data, size_t bytes);

/* The same address for tensors that share memory, and for no others. */
DLR_API const void *dlr_storage_of(const dlr_tensor *x);
/* Whether `x` came from dlr_number() or dlr_boolean(), and then its value. */
DLR_API bool dlr_number_of(const dlr_tensor *x, double *value);

#endif
