/* Runs the fuzzers' checks on their seeds and on every start of one, so that both stay true without libFuzzer. */
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>

#include "fuzz/readers.h"

#include <cmocka.h>

static size_t read_whole(const char *path, uint8_t *content, size_t capacity) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t size = fread(content, 1, capacity, file);
    fclose(file);
    return size;
}

static void assert_verdict(const char *path, bool opened) {
    if (opened == (strstr(path, "/refused_") != NULL)) fail_msg("%s", path);
}

static void replay(const char *pattern, bool as_prices) {
    glob_t paths;
    assert_int_equal(glob(pattern, 0, NULL, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        uint8_t content[4096];
        size_t size = read_whole(paths.gl_pathv[i], content, sizeof content);
        for (size_t length = 0; length < size; length++) fuzz_csv(content, length, as_prices);
        assert_verdict(paths.gl_pathv[i], fuzz_csv(content, size, as_prices));
    }
    globfree(&paths);
}

static void reads_csv_seeds(void **state) {
    (void)state;
    replay("spec/fuzz/seeds/csv/*", false);
}

static void reads_price_seeds(void **state) {
    (void)state;
    replay("spec/fuzz/seeds/prices/*", true);
}

/* Each whole, and one cut off and changed at every few bytes. */
static void reads_checkpoints(void **state) {
    (void)state;
    glob_t paths;
    assert_int_equal(glob("spec/interchange/fixtures/*.pt", 0, NULL, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        uint8_t content[16384];
        size_t size = read_whole(paths.gl_pathv[i], content, sizeof content);
        assert_verdict(paths.gl_pathv[i], fuzz_reader(content, size, false, NULL));
        for (size_t at = 0; strstr(paths.gl_pathv[i], "mixture_legacy") && at < size; at += 3) {
            assert_false(fuzz_reader(content, at, false, NULL));
            content[at] ^= 1 << at % 8;
            fuzz_reader(content, size, false, NULL);
            content[at] ^= 1 << at % 8;
        }
    }
    globfree(&paths);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(reads_csv_seeds), cmocka_unit_test(reads_price_seeds),
                                       cmocka_unit_test(reads_checkpoints)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
