/* Allocators that count, and refuse a chosen call: one for a context, and one that stands in for the C library's. */
#ifndef DLR_SPEC_ALLOCATORS_H
#define DLR_SPEC_ALLOCATORS_H

#include "support/trials.h"
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>

typedef struct ledger {
    atomic_long calls, live;
    atomic_long refused; /* the number of the call that is to fail, or -1 */
    bool ours_only;      /* grants the calls of other libraries than dlrun's, and leaves them out of `calls` */
    bool may_leak;       /* for the fault of another library */
} ledger;

static inline bool grant(ledger *book) { return book->calls++ != book->refused; }

static inline void *entered(ledger *book, void *block) {
    book->live += block != NULL;
    return block;
}

static ledger by_libc = {.refused = -1}, by_host = {.refused = -1};

#if defined(__GLIBC__) && !defined(DLR_SANITIZE) /* the sanitizer has an allocator of its own, and turns caches off */
enum { COUNTING_LIBC = 1 };

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *old, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

static bool grant_to(const void *caller) {
    Dl_info library;
    if (by_libc.ours_only && !(dladdr(caller, &library) && strstr(library.dli_fname, "libdlrun"))) return true;
    return grant(&by_libc);
}
#define GRANTED grant_to(__builtin_return_address(0))

static void *unless_refused(void *block) {
    if (!block) errno = ENOMEM;
    return entered(&by_libc, block);
}

DLR_API void *malloc(size_t bytes) { return unless_refused(GRANTED ? __libc_malloc(bytes) : NULL); }
DLR_API void *calloc(size_t count, size_t bytes) {
    return unless_refused(GRANTED ? __libc_calloc(count, bytes) : NULL);
}
DLR_API void *aligned_alloc(size_t alignment, size_t bytes) {
    return unless_refused(GRANTED ? __libc_memalign(alignment, bytes) : NULL);
}

DLR_API void *realloc(void *old, size_t bytes) {
    void *block = unless_refused(GRANTED ? __libc_realloc(old, bytes + !bytes) : NULL);
    by_libc.live -= old && block;
    return block;
}

DLR_API int posix_memalign(void **memory, size_t alignment, size_t bytes) {
    *memory = aligned_alloc(alignment, bytes);
    return *memory ? 0 : ENOMEM;
}

DLR_API void free(void *block) {
    by_libc.live -= block != NULL;
    __libc_free(block);
}

#define UNCOUNTED_MEMALIGN __libc_memalign
#define UNCOUNTED_FREE __libc_free
/* NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
#else
#include <malloc.h>
enum { COUNTING_LIBC = 0 };
#define UNCOUNTED_MEMALIGN memalign
#define UNCOUNTED_FREE free
#endif

/* Its blocks are full of NaN, which shows wherever zeros were counted on. */
static inline void *host_allocate(void *book, size_t bytes, size_t alignment) {
    assert_true(bytes > 0 && (alignment == 16 || alignment == 64));
    void *block = entered(book, grant(book) ? UNCOUNTED_MEMALIGN(alignment, bytes) : NULL);
    return block ? memset(block, 0xff, bytes) : NULL;
}

static inline void host_release(void *book, void *block) {
    assert_non_null(block);
    ((ledger *)book)->live--;
    UNCOUNTED_FREE(block);
}

/* On `by_host`. It may be NULL, or have an error. */
static inline dlr_context *new_hosted_context(void) {
    const dlr_allocator allocator = {host_allocate, host_release, &by_host};
    return dlr_context_new(&(dlr_context_options){
        .size = sizeof(dlr_context_options), .threads = 1, .memory_limit = 1 << 30, .allocator = &allocator});
}

/* Runs `action` once to count its calls, and then with each of them refused in turn. It returns a value that it
 * computed, or NaN after an error. Nothing may leak, and what succeeds must be right. Returns how many runs failed. */
static inline long refuse_each(ledger *book, double (*action)(const void *argument), const void *argument) {
    action(argument); /* libraries allocate some things once */
    long before = book->calls, failures = 0;
    double expected = action(argument);
    assert_false(isnan(expected));
    for (long n = 0, needed = book->calls - before; n < needed; n++) {
        long live = by_libc.live;
        book->refused = book->calls + n;
        double actual = action(argument);
        book->refused = -1;
        failures += isnan(actual);
        if (!isnan(actual) && actual != expected)
            fail_msg("without allocation %ld: %.9g, not %.9g", n, actual, expected);
        if (by_host.live || (by_libc.live != live && !book->may_leak))
            fail_msg("without allocation %ld: %ld of the host's blocks and %ld of libc's leak", n, (long)by_host.live,
                     by_libc.live - live);
    }
    return failures;
}

#endif
