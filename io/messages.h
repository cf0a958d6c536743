/* safetensors held in memory, for sending. dl/io/tensor_files.lua repeats the declarations. */
#ifndef DLR_IO_MESSAGES_H
#define DLR_IO_MESSAGES_H

#include "dlrun/dlrun.h"

/* The bytes that dlr_save_tensors() would write to a .safetensors file, as a uint8 tensor on the host. */
DLR_API dlr_tensor *dlr_encode_tensors(dlr_context *ctx, const char *const *names, dlr_tensor *const *tensors,
                                       int64_t count, const dlr_metadata *metadata, int64_t metadata_count);
/* As dlr_file_open(), for bytes that must be safetensors: no other reader sees them. They are borrowed until the file
 * is closed. `name` stands for a path in errors. */
DLR_API dlr_file *dlr_file_open_bytes(dlr_context *ctx, const char *name, const void *bytes, size_t size);

#endif
