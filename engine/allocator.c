/* All host memory of the engine comes through here, from the host's allocator or the C library's. */
#include "context.h"
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16 };

/* Precedes a block of dlr_allocate(), which can then be freed without its context. */
typedef struct header {
    _Alignas(ALIGNMENT) void (*release)(void *user, void *block); /* NULL for free() */
    void *user;
} header;

bool dlr_has_host_allocator(const dlr_context *ctx) { return ctx && ctx->allocator.allocate; }

void *dlr_allocate_aligned(dlr_context *ctx, size_t bytes, size_t alignment) {
    if (dlr_has_host_allocator(ctx)) return ctx->allocator.allocate(ctx->allocator.user, bytes + !bytes, alignment);
    void *block;
    return posix_memalign(&block, alignment, bytes) == 0 ? block : NULL;
}

void dlr_free_aligned(dlr_context *ctx, void *block) {
    if (dlr_has_host_allocator(ctx))
        ctx->allocator.release(ctx->allocator.user, block);
    else
        free(block);
}

void *dlr_allocate_with(const dlr_allocator *allocator, size_t bytes) {
    if (bytes > PTRDIFF_MAX - sizeof(header)) return NULL;
    size_t total = sizeof(header) + bytes;
    header *start = allocator ? allocator->allocate(allocator->user, total, ALIGNMENT) : calloc(1, total);
    if (!start) return NULL;
    if (allocator) {
        *start = (header){allocator->release, allocator->user};
        memset(start + 1, 0, bytes);
    }
    return start + 1;
}

void *dlr_allocate(dlr_context *ctx, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return NULL;
    return dlr_allocate_with(dlr_has_host_allocator(ctx) ? &ctx->allocator : NULL, bytes);
}

void dlr_free(void *block) {
    if (!block) return;
    header *start = (header *)block - 1;
    if (start->release)
        start->release(start->user, start);
    else
        free(start);
}

char *dlr_copy_text(dlr_context *ctx, const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = dlr_allocate(ctx, 1, bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

static void *reallocate(dlr_context *ctx, void *old, size_t old_bytes, size_t bytes) {
    if (old && !dlr_has_host_allocator(ctx)) {
        header *start = realloc((header *)old - 1, sizeof(header) + bytes);
        return start ? start + 1 : NULL;
    }
    void *block = dlr_allocate(ctx, 1, bytes);
    if (!block || !old) return block;
    memcpy(block, old, old_bytes);
    dlr_free(old);
    return block;
}

bool dlr_grow(dlr_context *ctx, void *array, size_t *capacity, size_t needed, size_t element_size) {
    size_t wanted = needed < 8 ? 16 : 2 * needed;
    if (needed > SIZE_MAX / 4 / element_size) return false;
    void *old;
    memcpy(&old, array, sizeof old);
    void *grown = reallocate(ctx, old, *capacity * element_size, wanted * element_size);
    if (!grown) return false;
    memcpy(array, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}
