#include "memory.h"
#include "binding.h"
#include <sys/mman.h>

/* A cache would hide overruns and uses after free from the address sanitizer. */
#ifdef DLR_SANITIZE
static const bool caching = false;
#else
static const bool caching = true;
#endif

enum { CACHE_SLACK = 16 << 20, SMALL_CACHE_LIMIT = 8 << 20, REGION_BYTES = 32 << 20 };

/* With 2^b classes in each doubling, a block is at most a 2^b-th too large. */
static int class_of(const dlr_device *device, size_t bytes) {
    uint64_t last = bytes < 64 ? 63 : bytes - 1;
    int bits = device->class_bits, shift = 63 - bits - __builtin_clzll(last);
    return (shift << bits) + (int)(last >> shift) - (1 << bits);
}

static size_t class_size(const dlr_device *device, int index) {
    int bits = device->class_bits;
    return (size_t)((1 << bits) + 1 + (index & ((1 << bits) - 1))) << (index >> bits);
}

static bool caches(const dlr_device *device) { return caching && !device->uncached; }

static size_t block_size(const dlr_device *device, size_t bytes) {
    return caches(device) ? class_size(device, class_of(device, bytes)) : bytes + (bytes == 0);
}

bool dlr_blocks_trim(dlr_device *device, size_t allowed) {
    bool freed = device->cached > allowed;
    for (int index = DLR_BLOCK_CLASSES - 1; index >= 0 && device->cached > allowed; index--) {
        dlr_shelf *shelf = &device->shelves[index];
        while (shelf->count && device->cached > allowed) {
            device->backend->release(device->state, shelf->blocks[--shelf->count], class_size(device, index));
            device->cached -= class_size(device, index);
        }
    }
    return freed;
}

void *dlr_block_take(dlr_device *device, size_t bytes) {
    if (bytes > device->limit || device->in_use > device->limit - bytes) return NULL;
    dlr_shelf *shelf = &device->shelves[class_of(device, bytes)];
    size_t size = block_size(device, bytes), in_use = device->in_use + bytes;
    size_t peak = in_use > device->peak ? in_use : device->peak;
    void *block;
    if (shelf->count) {
        block = shelf->blocks[--shelf->count];
        device->cached -= size;
    } else {
        /* Sizes that keep changing must not pile up: hold little more than the job has ever needed at once. */
        size_t bound = peak + peak / 2 + CACHE_SLACK;
        dlr_blocks_trim(device, (bound < device->limit ? bound : device->limit) - in_use);
        block = device->backend->allocate(device->state, size);
        if (!block && dlr_blocks_trim(device, 0)) block = device->backend->allocate(device->state, size);
        if (!block) return NULL;
        device->system_allocations++;
    }
    device->in_use = in_use;
    device->peak = peak;
    return block;
}

void *dlr_block_retake(dlr_device *device, const void *block, size_t bytes) {
    enum { DEPTH = 512 };
    dlr_shelf *shelf = &device->shelves[class_of(device, bytes)];
    for (size_t i = shelf->count; block && i-- > 0 && shelf->count - i <= DEPTH;) {
        if (shelf->blocks[i] != block) continue;
        shelf->blocks[i] = shelf->blocks[shelf->count - 1];
        shelf->blocks[shelf->count - 1] = (void *)block;
        return dlr_block_take(device, bytes);
    }
    return NULL;
}

void dlr_block_give(dlr_device *device, void *block, size_t bytes) {
    dlr_shelf *shelf = &device->shelves[class_of(device, bytes)];
    device->in_use -= bytes;
    if (caches(device) && DLR_RESERVE(device->ctx, shelf->blocks, shelf->capacity, shelf->count + 1)) {
        shelf->blocks[shelf->count++] = block;
        device->cached += block_size(device, bytes);
    } else {
        device->backend->release(device->state, block, block_size(device, bytes));
    }
}

bool dlr_arena_free(dlr_device *device) {
    if (!device->arena) return false;
    dlr_block_give(device, device->arena, device->arena_bytes);
    device->arena = NULL;
    device->arena_bytes = 0;
    return true;
}

void dlr_blocks_free(dlr_device *device) {
    dlr_blocks_trim(device, 0);
    for (int index = 0; index < DLR_BLOCK_CLASSES; index++) dlr_free(device->shelves[index].blocks);
}

bool dlr_is_small(size_t bytes) { return caching && bytes - 1 < (size_t)DLR_SMALL_CLASSES * DLR_SMALL_UNIT; }

static void *new_small(dlr_small_cache *cache, size_t size) {
    if (!dlr_is_small(size) || cache->region_used + size > REGION_BYTES || dlr_has_host_allocator(cache->ctx))
        return dlr_allocate_aligned(cache->ctx, size, DLR_SMALL_UNIT);
    if (!cache->region) {
        void *region = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (region == MAP_FAILED) return dlr_allocate_aligned(cache->ctx, size, DLR_SMALL_UNIT);
        cache->region = region;
    }
    cache->region_used += size;
    return cache->region + cache->region_used - size;
}

static bool in_region(const dlr_small_cache *cache, const void *object) {
    return (uintptr_t)object - (uintptr_t)cache->region < cache->region_used;
}

void *dlr_small_take(dlr_small_cache *cache, size_t bytes) {
    size_t index = (bytes - 1) / DLR_SMALL_UNIT, size = (index + 1) * DLR_SMALL_UNIT;
    void *object = index < DLR_SMALL_CLASSES ? cache->free[index] : NULL;
    if (object) {
        cache->free[index] = *(void **)object;
        if (cache->free[index]) dlr_prefetch(cache->free[index], size);
        if (!in_region(cache, object)) cache->cached -= size;
    } else {
        object = new_small(cache, size);
    }
    if (object) cache->in_use += size;
    return object;
}

void dlr_small_give(dlr_small_cache *cache, void *object, size_t bytes) {
    size_t index = (bytes - 1) / DLR_SMALL_UNIT, size = (index + 1) * DLR_SMALL_UNIT;
    cache->in_use -= size;
    if (!in_region(cache, object)) {
        if (!dlr_is_small(size) || cache->cached > SMALL_CACHE_LIMIT) {
            dlr_free_aligned(cache->ctx, object);
            return;
        }
        cache->cached += size;
    }
    *(void **)object = cache->free[index];
    cache->free[index] = object;
}

void dlr_small_free(dlr_small_cache *cache) {
    for (int index = 0; index < DLR_SMALL_CLASSES; index++) {
        while (cache->free[index]) {
            void *object = cache->free[index];
            cache->free[index] = *(void **)object;
            if (!in_region(cache, object)) dlr_free_aligned(cache->ctx, object);
        }
    }
    if (cache->region) munmap(cache->region, REGION_BYTES);
}
