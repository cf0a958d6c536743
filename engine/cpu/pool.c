/* Workers spin briefly between jobs and then sleep on a futex. A worker joins a job only if it arrives in time, and the
 * caller waits only for those that joined. So a worker that is asleep, or that lost its core to another process, delays
 * nobody. No more threads run than the process has processors: others could only take a core from one at work. */
#include "cpu/pool.h"
#include "cpu/cpu.h"
#include "cpu/float_mode.h"
#include "cpu/host.h"
#include "memory.h"
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The state word: the job's number, whether it is open, and how many workers are inside. */
enum { INSIDE = (1 << 11) - 1, OPEN = 1 << 11, JOB = 1 << 12 };

/* Long enough to bridge the script's work between two steps, short enough not to matter to other users. */
#define SPIN_SECONDS 500e-6
enum { SPINS_PER_YIELD = 128 };

typedef struct share {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
    dlr_pool *pool;
    pthread_t thread;
} share;

struct dlr_pool {
    _Alignas(64) _Atomic uint32_t state;
    _Atomic int sleepers, sleeping_callers;
    _Atomic bool stopping;
    dlr_context *ctx;
    dlr_pool_task task;
    void *argument;
    dlr_float_mode float_mode; /* the caller's */
    int threads, started;      /* at most, and the workers among them */
    pid_t process;             /* that started the workers, or 0 */
    share shares[];
};

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void work(dlr_pool *pool, int thread) {
    for (int i = 0; i < pool->threads; i++) {
        share *from = &pool->shares[(thread + i) % pool->threads];
        while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
            int64_t task = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
            if (task < from->end) pool->task(pool->argument, task, thread);
        }
    }
}

/* One thread's wait for the state to change. */
typedef struct waiting {
    _Atomic int *sleepers;
    unsigned spins;
    double deadline;
} waiting;

/* Spins once or, when that has gone on for long, sleeps while the state is `state`. */
static void wait_a_little(dlr_pool *pool, waiting *wait, uint32_t state) {
    relax(++wait->spins);
    if (wait->spins % SPINS_PER_YIELD) return;
    if (wait->deadline == 0) wait->deadline = dlr_seconds() + SPIN_SECONDS;
    if (dlr_seconds() < wait->deadline) return;
    atomic_fetch_add(wait->sleepers, 1);
    syscall(SYS_futex, &pool->state, FUTEX_WAIT_PRIVATE, state, NULL, NULL, 0);
    atomic_fetch_sub(wait->sleepers, 1);
}

static void wake(dlr_pool *pool, const _Atomic int *sleepers) {
    if (atomic_load(sleepers)) syscall(SYS_futex, &pool->state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Returns the state once its job number is no longer `seen`. */
static uint32_t await_job(dlr_pool *pool, uint32_t seen) {
    uint32_t state;
    for (waiting wait = {&pool->sleepers}; (state = atomic_load(&pool->state)) / JOB == seen;)
        wait_a_little(pool, &wait, state);
    return state;
}

static void *worker(void *argument) {
    share *own = argument;
    dlr_pool *pool = own->pool;
    for (uint32_t seen = 0; !atomic_load(&pool->stopping);) {
        uint32_t state = await_job(pool, seen);
        while ((state & OPEN) && !atomic_compare_exchange_weak(&pool->state, &state, state + 1)) continue;
        seen = state / JOB;
        if (!(state & OPEN)) continue;
        dlr_set_float_mode(pool->float_mode);
        work(pool, (int)(own - pool->shares));
        if ((atomic_fetch_sub(&pool->state, 1) & INSIDE) == 1) wake(pool, &pool->sleeping_callers);
    }
    return NULL;
}

/* Signals stay with the host's threads. If a worker cannot start, the others do its share. */
static void start(dlr_pool *pool) {
    sigset_t all, earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    pool->process = getpid();
    for (; pool->started + 1 < pool->threads; pool->started++) {
        share *own = &pool->shares[pool->started + 1];
        own->pool = pool;
        if (pthread_create(&own->thread, NULL, worker, own) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
}

static void announce(dlr_pool *pool, uint32_t flags) {
    atomic_fetch_add(&pool->state, JOB + flags);
    wake(pool, &pool->sleepers);
}

dlr_pool *dlr_pool_new_in(dlr_context *ctx, int threads) {
    if (threads > 1) threads = (int)dlr_min64(threads, dlr_host_processors());
    size_t bytes = sizeof(dlr_pool) + (size_t)threads * sizeof(share);
    dlr_pool *pool = dlr_allocate_aligned(ctx, bytes, 64);
    if (!pool) return NULL;
    memset(pool, 0, bytes);
    pool->ctx = ctx;
    pool->threads = threads;
    return pool;
}

dlr_pool *dlr_pool_new(int threads) { return dlr_pool_new_in(NULL, threads); }

void dlr_pool_free(dlr_pool *pool) {
    if (!pool) return;
    if (pool->process == getpid()) { /* a forked child has no workers */
        atomic_store(&pool->stopping, true);
        announce(pool, 0);
        for (int t = 1; t <= pool->started; t++) pthread_join(pool->shares[t].thread, NULL);
    }
    dlr_free_aligned(pool->ctx, pool);
}

void dlr_parallel(dlr_pool *pool, int64_t count, dlr_pool_task task, void *argument) {
    if (count <= 1 || pool->threads == 1) {
        for (int64_t i = 0; i < count; i++) task(argument, i, 0);
        return;
    }
    if (!pool->process) start(pool);
    pool->task = task;
    pool->argument = argument;
    pool->float_mode = dlr_get_float_mode();
    int64_t each = count / pool->threads, spare = count % pool->threads, next = 0;
    for (int t = 0; t < pool->threads; t++) {
        atomic_store_explicit(&pool->shares[t].next, next, memory_order_relaxed);
        next += each + (t < spare);
        pool->shares[t].end = next;
    }
    announce(pool, OPEN);
    work(pool, 0);
    /* If a worker has lost its core, the caller's sleep lets the system move it to this one. */
    uint32_t state = atomic_fetch_and(&pool->state, ~(uint32_t)OPEN) & ~(uint32_t)OPEN;
    for (waiting wait = {&pool->sleeping_callers}; state & INSIDE; state = atomic_load(&pool->state))
        wait_a_little(pool, &wait, state);
}
