/* Exported models: the reader, and the ops that a graph then calls. */
#include "models.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *copy = malloc(size + !size);
    REQUIRE(copy != NULL);
    memcpy(copy, data, size);
    if (!fuzz_model(copy, size) && size >= HEADER_BYTES) {
        mend_header(copy, size);
        fuzz_model(copy, size);
    }
    free(copy);
    return 0;
}
