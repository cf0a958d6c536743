/* PyTorch's checkpoints. An input that is neither container is taken as the data of a legacy one, in which no checksum
 * stands between the fuzzer and the pickle. */
#include "readers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char start[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.", no_keys[] = "].";
    if (size >= 4 && (memcmp(data, "PK", 2) == 0 || memcmp(data, start, 4) == 0)) {
        fuzz_reader(data, size, false, NULL);
        return 0;
    }
    size_t before = sizeof start - 1, after = sizeof no_keys - 1;
    uint8_t *file = malloc(before + size + after);
    REQUIRE(file != NULL);
    memcpy(file, start, before);
    memcpy(file + before, data, size);
    memcpy(file + before + size, no_keys, after);
    fuzz_reader(file, before + size + after, false, NULL);
    free(file);
    return 0;
}
