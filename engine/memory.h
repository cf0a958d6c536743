/* Caches between the engine and the system's allocators, so that a loop in its steady state allocates nothing. */
#ifndef DLR_MEMORY_H
#define DLR_MEMORY_H

#include "instr.h"

enum { DLR_BLOCK_CLASSES = 4 * 64, DLR_SMALL_CLASSES = 32, DLR_SMALL_UNIT = 64 };

typedef struct dlr_shelf {
    void **blocks;
    size_t count, capacity;
} dlr_shelf;

/* A back end and its memory. */
typedef struct dlr_device {
    const dlr_backend *backend;
    void *state;
    size_t in_use, cached, peak, limit;
    uint64_t system_allocations;
    dlr_shelf shelves[DLR_BLOCK_CLASSES];
} dlr_device;

/* Device memory. Returns NULL past the limit, or if the back end has none even after the cache was emptied. */
void *dlr_block_take(dlr_device *device, size_t bytes);
void dlr_block_give(dlr_device *device, void *block, size_t bytes);
void dlr_blocks_free(dlr_device *device);

/* Host memory for headers and graph nodes: free lists by size. */
typedef struct dlr_small_cache {
    void *free[DLR_SMALL_CLASSES];
    size_t in_use, cached;
} dlr_small_cache;

void *dlr_small_take(dlr_small_cache *cache, size_t bytes);
void dlr_small_give(dlr_small_cache *cache, void *object, size_t bytes);
void dlr_small_free(dlr_small_cache *cache);

/* Makes room for `needed` elements in the malloc'ed array whose address is `array`. On failure nothing changes. */
bool dlr_grow(void *array, size_t *capacity, size_t needed, size_t element_size);
#define DLR_RESERVE(array, capacity, needed) \
    ((needed) <= (capacity) || dlr_grow((void *)&(array), &(capacity), needed, sizeof(__typeof__(*(array)))))

#endif
