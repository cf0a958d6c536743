#include "memory.h"
#include <stdlib.h>
#include <string.h>

/* A cache would hide overruns and uses after free from the address sanitizer. */
#ifdef DLR_SANITIZE
static const bool caching = false;
#else
static const bool caching = true;
#endif

enum { CACHE_SLACK = 16 << 20, SMALL_CACHE_LIMIT = 8 << 20 };

bool dlr_grow(void *array, size_t *capacity, size_t needed, size_t element_size) {
    size_t wanted = needed < 8 ? 16 : 2 * needed;
    if (needed > SIZE_MAX / 2 / element_size) return false;
    void *old;
    memcpy(&old, array, sizeof old);
    void *grown = realloc(old, wanted * element_size);
    if (!grown) return false;
    memcpy(array, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}

/* There are four classes in each doubling, so a block is at most a quarter too large. */
static int class_of(size_t bytes) {
    uint64_t last = bytes < 64 ? 63 : bytes - 1;
    int shift = 61 - __builtin_clzll(last);
    return 4 * shift + (int)(last >> shift & 3);
}

static size_t class_size(int index) { return (size_t)(5 + index % 4) << (index / 4); }

static size_t block_size(size_t bytes) { return caching ? class_size(class_of(bytes)) : bytes + (bytes == 0); }

static void trim(dlr_device *device, size_t allowed) {
    for (int index = DLR_BLOCK_CLASSES - 1; index >= 0 && device->cached > allowed; index--) {
        dlr_shelf *shelf = &device->shelves[index];
        while (shelf->count && device->cached > allowed) {
            device->backend->release(device->state, shelf->blocks[--shelf->count], class_size(index));
            device->cached -= class_size(index);
        }
    }
}

void *dlr_block_take(dlr_device *device, size_t bytes) {
    if (bytes > device->limit || device->in_use > device->limit - bytes) return NULL;
    dlr_shelf *shelf = &device->shelves[class_of(bytes)];
    size_t size = block_size(bytes), in_use = device->in_use + bytes;
    size_t peak = in_use > device->peak ? in_use : device->peak;
    void *block;
    if (shelf->count) {
        block = shelf->blocks[--shelf->count];
        device->cached -= size;
    } else {
        /* Sizes that keep changing must not pile up: hold little more than the job has ever needed at once. */
        size_t bound = peak + peak / 2 + CACHE_SLACK;
        trim(device, (bound < device->limit ? bound : device->limit) - in_use);
        block = device->backend->allocate(device->state, size);
        if (!block) {
            trim(device, 0);
            block = device->backend->allocate(device->state, size);
        }
        if (!block) return NULL;
        device->system_allocations++;
    }
    device->in_use = in_use;
    device->peak = peak;
    return block;
}

void dlr_block_give(dlr_device *device, void *block, size_t bytes) {
    dlr_shelf *shelf = &device->shelves[class_of(bytes)];
    device->in_use -= bytes;
    if (caching && DLR_RESERVE(shelf->blocks, shelf->capacity, shelf->count + 1)) {
        shelf->blocks[shelf->count++] = block;
        device->cached += block_size(bytes);
    } else {
        device->backend->release(device->state, block, block_size(bytes));
    }
}

void dlr_blocks_free(dlr_device *device) {
    trim(device, 0);
    for (int index = 0; index < DLR_BLOCK_CLASSES; index++) free(device->shelves[index].blocks);
}

void *dlr_small_take(dlr_small_cache *cache, size_t bytes) {
    size_t index = (bytes - 1) / DLR_SMALL_UNIT, size = (index + 1) * DLR_SMALL_UNIT;
    void *object = index < DLR_SMALL_CLASSES ? cache->free[index] : NULL;
    if (object) {
        cache->free[index] = *(void **)object;
        cache->cached -= size;
    } else {
        object = malloc(size);
    }
    if (object) cache->in_use += size;
    return object;
}

void dlr_small_give(dlr_small_cache *cache, void *object, size_t bytes) {
    size_t index = (bytes - 1) / DLR_SMALL_UNIT, size = (index + 1) * DLR_SMALL_UNIT;
    cache->in_use -= size;
    if (!caching || index >= DLR_SMALL_CLASSES || cache->cached > SMALL_CACHE_LIMIT) {
        free(object);
        return;
    }
    *(void **)object = cache->free[index];
    cache->free[index] = object;
    cache->cached += size;
}

void dlr_small_free(dlr_small_cache *cache) {
    for (int index = 0; index < DLR_SMALL_CLASSES; index++) {
        while (cache->free[index]) {
            void *object = cache->free[index];
            cache->free[index] = *(void **)object;
            free(object);
        }
    }
}
