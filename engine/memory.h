/* Caches between the engine and the system's allocators, so that a loop in its steady state allocates nothing. */
#ifndef DLR_MEMORY_H
#define DLR_MEMORY_H

#include "backend.h"

enum { DLR_BLOCK_CLASSES = 16 * 64, DLR_SMALL_CLASSES = 32, DLR_SMALL_UNIT = 64 };

typedef struct dlr_shelf {
    void **blocks;
    size_t count, capacity;
} dlr_shelf;

/* A back end and its memory. */
typedef struct dlr_device {
    dlr_context *ctx;
    const dlr_backend *backend;
    void *state;
    char name[24];
    int index;         /* of a GPU */
    const char *build; /* of its plug-in */
    unsigned checked;  /* the parts of the self-check that it has passed */
    struct dlr_device *next;

    void *arena; /* for the temporaries of all plans, since only one runs at a time */
    size_t arena_bytes;
    size_t constant_bytes; /* see plan/constants.h */

    size_t in_use, cached, peak, limit;
    uint64_t system_allocations;
    bool uncached;  /* so that a memory checker sees each tensor's bounds */
    int class_bits; /* each doubling of size has 2^class_bits shelves, at most 16 */
    dlr_shelf shelves[DLR_BLOCK_CLASSES];
} dlr_device;

/* Device memory. Returns NULL past the limit, or if the back end has none even after the cache was emptied. */
void *dlr_block_take(dlr_device *device, size_t bytes);
/* Takes this very block if it was given back lately, and else returns NULL. */
void *dlr_block_retake(dlr_device *device, const void *block, size_t bytes);
void dlr_block_give(dlr_device *device, void *block, size_t bytes);
/* Shrinks the cache to `allowed` bytes, and returns whether that freed anything. */
bool dlr_blocks_trim(dlr_device *device, size_t allowed);
void dlr_blocks_free(dlr_device *device);
/* Returns whether there was an arena. The next plan makes a new one. */
bool dlr_arena_free(dlr_device *device);

/* Host memory for headers, graph nodes and the CPU's smallest blocks, aligned to DLR_SMALL_UNIT: free lists by size.
 * New objects are cut from one region while it lasts, whose pages take memory only once they are used; but not if
 * the host has given an allocator. */
typedef struct dlr_small_cache {
    dlr_context *ctx;
    void *free[DLR_SMALL_CLASSES];
    size_t in_use;
    size_t cached; /* outside the region */
    char *region;
    size_t region_used;
} dlr_small_cache;

/* Whether objects of this size are cached; under the address sanitizer none are. Others may be taken all the same. */
bool dlr_is_small(size_t bytes);
void *dlr_small_take(dlr_small_cache *cache, size_t bytes);
void dlr_small_give(dlr_small_cache *cache, void *object, size_t bytes);
void dlr_small_free(dlr_small_cache *cache);

static inline void dlr_prefetch(const void *object, size_t bytes) {
    for (size_t at = 0; at < bytes; at += DLR_SMALL_UNIT) __builtin_prefetch((const char *)object + at, 1);
}

/* Host memory that is not cleared, from the allocator of `ctx`, which may be NULL. See also dlr_allocate(). */
void *dlr_allocate_aligned(dlr_context *ctx, size_t bytes, size_t alignment);
void dlr_free_aligned(dlr_context *ctx, void *block);
/* As dlr_allocate(), for the context itself. `allocator` may be NULL. */
void *dlr_allocate_with(const dlr_allocator *allocator, size_t bytes);
bool dlr_has_host_allocator(const dlr_context *ctx);

/* Makes room for `needed` elements in the array whose address is `array`, and which is NULL or for dlr_free(). On
 * failure nothing changes. */
bool dlr_grow(dlr_context *ctx, void *array, size_t *capacity, size_t needed, size_t element_size);
#define DLR_RESERVE(ctx, array, capacity, needed) \
    ((needed) <= (capacity) || dlr_grow(ctx, (void *)&(array), &(capacity), needed, sizeof(__typeof__(*(array)))))

#endif
