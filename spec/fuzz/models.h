/* The check of the reader of exported models, for its harness and for spec/export/model_spec.c. */
#ifndef DLR_SPEC_FUZZ_MODELS_H
#define DLR_SPEC_FUZZ_MODELS_H

#include "model/export.h"
#include "readers.h"

enum { HEADER_WORDS = 6, HEADER_BYTES = 8 * HEADER_WORDS, MOST_PORTS = 16 };

/* Gives a file the lengths and checksums that its content has, so that the reader goes on to that. */
static inline void mend_header(uint8_t *data, size_t size) {
    uint64_t header[HEADER_WORDS];
    memcpy(header, data, sizeof header);
    if (header[2] > size - HEADER_BYTES) header[2] = size - HEADER_BYTES;
    header[3] = size - HEADER_BYTES - header[2];
    header[4] = dlr_crc32(0, data + HEADER_BYTES, header[2]);
    header[5] = dlr_crc32(0, data + HEADER_BYTES + header[2], header[3]);
    memcpy(data, header, sizeof header);
}

/* On ones, it gives tensors that can be read, or an error; and it leaves its inputs alone. */
static inline void check_run(dlr_context *ctx, dlr_model *model, int64_t batch) {
    dlr_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS];
    int count = 0, output_count = 0;
    dlr_scope_begin(ctx);
    for (const dlr_model_entry *entry; count < MOST_PORTS && (entry = dlr_model_input(model, count)); count++) {
        int64_t shape[DLR_MAX_DIMS];
        for (int d = 0; d < entry->ndim; d++) shape[d] = entry->shape[d] < 0 ? batch : entry->shape[d];
        inputs[count] = dlr_full(ctx, entry->dtype, shape, entry->ndim, 1);
    }
    while (output_count < MOST_PORTS && dlr_model_output(model, output_count)) output_count++;
    dlr_status status = dlr_model_call(ctx, model, inputs, count, outputs, output_count);
    REQUIRE((status == DLR_OK) == !dlr_error(ctx));
    for (int index = 0; index < output_count; index++) REQUIRE((status == DLR_OK) == (outputs[index] != NULL));
    dlr_clear_error(ctx);
    dlr_step_discard(ctx);
    for (int index = 0; index < count && status == DLR_OK; index++) {
        double same = dlr_item(ctx, dlr_all(ctx, dlr_eq(ctx, inputs[index], dlr_number(ctx, 1)), NULL, 0, false));
        REQUIRE(same == 1 || dlr_error_status(ctx) == DLR_ERROR_MEMORY);
        dlr_clear_error(ctx);
    }
    dlr_scope_end(ctx);
}

/* Returns whether the bytes loaded. The context's small memory limit keeps runs short. */
static inline bool fuzz_model(const uint8_t *data, size_t size) {
    static dlr_context *ctx;
    dlr_context_options options = {.size = sizeof options, .threads = 1, .memory_limit = 1 << 20};
    if (!ctx) ctx = dlr_context_new(&options);
    dlr_model *model = dlr_model_from_data(ctx, data, size);
    REQUIRE(model ? !dlr_error(ctx) : dlr_error_status(ctx) == DLR_ERROR_FILE && strstr(dlr_error(ctx), "the data"));
    dlr_clear_error(ctx);
    if (model) check_run(ctx, model, (int64_t)(size / 8 % 4));
    dlr_model_free(model);
    return model != NULL;
}

#endif
