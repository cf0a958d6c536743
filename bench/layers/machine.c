/* The limits of the machine, with a thread on each core that the process may use. The jobs are "peak N", which is N
 * floating-point operations in registers, and "memory N", which reads and writes N bytes in all. */
#include "contestant.h"
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHAINS = 12 }; /* independent sums: more than latency times units on any of our processors */

static cpu_set_t cores;
static int64_t share; /* of the operations or the floats, for each thread */
static float *floats; /* NULL for the peak */
static volatile float factor = 0.5f, sink;

#define DEFINE_PEAK(name, lanes) \
    static void name(int64_t operations) { \
        typedef float vector __attribute__((vector_size(4 * (lanes)))); \
        vector sums[CHAINS], half = factor - (vector){0}; \
        for (int i = 0; i < CHAINS; i++) sums[i] = half + (float)i; \
        for (int64_t done = 0; done < operations; done += 2 * CHAINS * (lanes)) { \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * half + half; \
        } \
        for (int i = 1; i < CHAINS; i++) sums[0] += sums[i]; \
        for (int i = 0; i < (lanes); i++) sink = sums[0][i]; \
    }

DEFINE_PEAK(peak_of_4, 4)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) DEFINE_PEAK(peak_of_8, 8) __attribute__((target("avx512f")))
DEFINE_PEAK(peak_of_16, 16)
#endif

    static void (*peak)(int64_t) = peak_of_4;

/* Each element is read twice and written once, and a write finds its line in cache already. */
static void stream(float *restrict sums, const float *restrict terms) {
    for (int64_t i = 0; i < share; i++) sums[i] += terms[i];
}

static void *work(void *own) {
    if (own)
        stream(own, (float *)own + share);
    else
        peak(share);
    return NULL;
}

void contestant_start(void) {
    if (sched_getaffinity(0, sizeof cores, &cores) != 0) give_up("sched_getaffinity", "failed");
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) peak = peak_of_8;
    if (__builtin_cpu_supports("avx512f")) peak = peak_of_16;
#endif
    printf("the machine\n");
}

void contestant_set_up(const char *kind, const int64_t *numbers) {
    free(floats);
    floats = NULL;
    share = numbers[0] / CPU_COUNT(&cores);
    if (strcmp(kind, "peak") == 0) return;
    share /= 3 * (int64_t)sizeof *floats;
    size_t count = 2 * (size_t)(share * CPU_COUNT(&cores));
    floats = malloc(count * sizeof *floats);
    if (!floats) give_up(kind, "out of memory");
    for (size_t i = 0; i < count; i++) floats[i] = 1;
}

void contestant_run(void) {
    pthread_t threads[CPU_SETSIZE];
    int count = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &cores)) continue;
        cpu_set_t own;
        CPU_ZERO(&own);
        CPU_SET(core, &own);
        pthread_attr_t settings;
        pthread_attr_init(&settings);
        pthread_attr_setaffinity_np(&settings, sizeof own, &own);
        int status = pthread_create(&threads[count], &settings, work, floats ? floats + 2 * share * count : NULL);
        if (status != 0) give_up("pthread_create", strerror(status));
        pthread_attr_destroy(&settings);
        count++;
    }
    while (count > 0) pthread_join(threads[--count], NULL);
}
