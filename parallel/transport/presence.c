#include "presence.h"

#include "binding.h"
#include "cpu/host.h"
#include "network.h"
#include "segment.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A rank's part of the host's segment. While it lives it also holds a lock on one byte of that file. */
typedef struct desk {
    _Alignas(128) atomic_uint version; /* odd while the report is being written */
    dlr_report report;
    atomic_uint gatherings; /* that it has come to */
    atomic_bool flags[2];   /* which it brought to the last two */
    cpu_set_t processors;
    char failure[DLR_MESSAGE_SIZE];
} desk;

typedef struct office {
    atomic_int failed; /* 1 + the index of the first desk with a failure */
    desk desks[];
} office;

typedef struct peer {
    dlr_news news;
    int index;         /* of its desk, or -1 on another host */
    bool asked;        /* and has not answered yet */
    dlr_report answer; /* ours to it, which MPI may still be reading */
} peer;

const dlr_job *dlr_joined;
uint64_t dlr_entry;
bool dlr_in_entry;

static dlr_segment segment;
static int segment_file = -1;
static office *host;
static peer *peers;
static dlr_report mine;

static char failure[DLR_MESSAGE_SIZE];
static atomic_bool failed;
static pthread_mutex_t failure_lock = PTHREAD_MUTEX_INITIALIZER;

dlr_phrase dlr_rank_text(int rank) {
    dlr_phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "rank %d on %.64s", rank,
             dlr_joined->host_names[dlr_joined->hosts[rank]]);
    return phrase;
}

void dlr_sleep(double seconds) { nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL); }

static desk *own_desk(void) { return &host->desks[peers[dlr_joined->rank].index]; }

/* ---- Failures ---- */

const char *dlr_broken(void) { return atomic_load_explicit(&failed, memory_order_acquire) ? failure : NULL; }

void dlr_break_locally(const char *cause) {
    pthread_mutex_lock(&failure_lock);
    if (!dlr_broken()) {
        snprintf(failure, sizeof failure, "%s", cause);
        atomic_store(&failed, true);
        if (host && !dlr_in_entry) {
            memcpy(own_desk()->failure, failure, sizeof failure);
            atomic_compare_exchange_strong(&host->failed, &(int){0}, 1 + peers[dlr_joined->rank].index);
        }
    }
    pthread_mutex_unlock(&failure_lock);
}

bool dlr_break(const char *format, ...) {
    if (dlr_broken()) return false;
    char cause[DLR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    dlr_break_locally(cause);
    if (!dlr_in_entry) dlr_network_announce(failure);
    return false;
}

bool dlr_presence_forgive(void) { return atomic_exchange(&failed, false); }

bool dlr_break_for_memory(void) {
    return dlr_break("%s has no memory left for the buffers of collectives", dlr_rank_text(dlr_joined->rank).text);
}

const char *dlr_find_failure(void) {
    int first = host ? atomic_load(&host->failed) : 0;
    const char *cause = first ? host->desks[first - 1].failure : dlr_job_failure();
    if (cause) dlr_break_locally(cause);
    return dlr_broken();
}

/* ---- This host ---- */

static struct flock life_lock(int index) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
}

bool dlr_presence_open(const int *neighbours) {
    int count = dlr_joined->local_size;
    if (!dlr_segment_share(&segment, sizeof(office) + (size_t)count * sizeof(desk), neighbours, count, &segment_file))
        return false;
    peers = calloc((size_t)dlr_joined->size, sizeof *peers);
    if (!peers) return dlr_break_for_memory();
    for (int rank = 0; rank < dlr_joined->size; rank++) peers[rank].index = -1;
    for (int i = 0; i < count; i++) peers[neighbours[i]].index = i;
    host = (office *)segment.data;
    if (sched_getaffinity(0, sizeof(cpu_set_t), &own_desk()->processors) != 0)
        memset(&own_desk()->processors, 0xff, sizeof(cpu_set_t));
    /* Others test the lock only once there is a report. */
    struct flock lock = life_lock(peers[dlr_joined->rank].index);
    if (fcntl(segment_file, F_SETLK, &lock) != 0)
        return dlr_break("%s cannot lock its part of the shared memory", dlr_rank_text(dlr_joined->rank).text);
    dlr_presence_publish(&(dlr_report){.activity = DLR_WORKING});
    return true;
}

void dlr_presence_close(void) {
    host = NULL;
    dlr_segment_unmap(&segment);
    if (segment_file >= 0) close(segment_file);
    segment_file = -1;
    free(peers);
    peers = NULL;
}

int dlr_neighbour_index(int rank) { return peers[rank].index; }

bool dlr_presence_crowded(void) {
    cpu_set_t pool = own_desk()->processors, common;
    int rivals = 0;
    for (int i = 0; i < dlr_joined->local_size; i++) {
        CPU_AND(&common, &own_desk()->processors, &host->desks[i].processors);
        if (CPU_COUNT(&common) == 0) continue;
        CPU_OR(&pool, &pool, &host->desks[i].processors);
        rivals++;
    }
    return rivals > CPU_COUNT(&pool) || dlr_joined->local_size > dlr_host_quota();
}

void dlr_presence_publish(const dlr_report *report) {
    mine = *report;
    if (!host) return;
    desk *own = own_desk();
    atomic_fetch_add(&own->version, 1);
    atomic_thread_fence(memory_order_release);
    own->report = mine;
    atomic_fetch_add(&own->version, 1);
}

static void learn(peer *of, const dlr_report *report) {
    if (memcmp(&of->news.report, report, sizeof *report) != 0) of->news = (dlr_news){*report, dlr_seconds()};
}

static void read_desk(peer *of) {
    desk *theirs = &host->desks[of->index];
    if (atomic_load(&theirs->version) == 0) return;
    /* The lock comes first: a rank that leaves gives it up after its last report. */
    struct flock lock = life_lock(of->index);
    bool gone = fcntl(segment_file, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
    unsigned version = atomic_load(&theirs->version);
    dlr_report report = theirs->report;
    atomic_thread_fence(memory_order_acquire);
    bool whole = version % 2 == 0 && version == atomic_load(&theirs->version);
    if (gone && !(whole && report.activity == DLR_LEFT))
        learn(of, &(dlr_report){.activity = DLR_DEAD});
    else if (whole)
        learn(of, &report);
}

/* ---- Any host ---- */

const dlr_news *dlr_presence_news(int rank) { return peers ? &peers[rank].news : NULL; }

bool dlr_presence_ask(int rank) {
    peer *of = &peers[rank];
    if (rank == dlr_joined->rank) {
        learn(of, &mine);
    } else if (of->index >= 0) {
        read_desk(of);
    } else if (!of->asked && dlr_network_is_open()) {
        of->asked = true;
        return dlr_network_tell(DLR_LANE_QUESTION, rank, NULL, 0);
    }
    return true;
}

static bool serve_other_hosts(void) {
    int from;
    dlr_report report;
    char cause[DLR_MESSAGE_SIZE];
    if (dlr_network_take(DLR_LANE_FAILURE, cause, sizeof cause, &from)) dlr_break_locally(cause);
    while (dlr_network_take(DLR_LANE_QUESTION, NULL, 0, &from)) {
        peers[from].answer = mine;
        peers[from].answer.meetings = dlr_network_meetings(from);
        dlr_network_tell(DLR_LANE_ANSWER, from, &peers[from].answer, sizeof mine);
    }
    while (dlr_network_take(DLR_LANE_ANSWER, &report, sizeof report, &from)) {
        peers[from].asked = false;
        learn(&peers[from], &report);
    }
    return !dlr_broken();
}

bool dlr_presence_serve(void) {
    /* Other hosts go first, as they bring the cause itself, and the job only the news that some rank ended on it. */
    return (!dlr_network_is_open() || serve_other_hosts()) && !dlr_find_failure();
}

static bool all_answered(void) {
    for (int rank = 0; rank < dlr_joined->size; rank++)
        if (peers[rank].asked) return false;
    return true;
}

static bool all_neighbours_gone(void) {
    for (int rank = 0; rank < dlr_joined->size; rank++)
        if (dlr_presence_ask(rank) && peers[rank].news.report.activity < DLR_LEFT) return false;
    return true;
}

/* There is no deadline: a rank may well go on for hours after the others have finished. */
static bool serve_until(bool (*finished)(void)) {
    for (double pause = 1e-4; !finished(); pause = pause < 0.01 ? 2 * pause : pause) {
        if (!dlr_presence_serve()) return false;
        dlr_sleep(pause);
    }
    return !dlr_broken();
}

static int gathered_flag;

static bool all_gathered(void) {
    if (dlr_network_is_open()) return dlr_network_all_ready(&gathered_flag);
    unsigned own = atomic_load(&own_desk()->gatherings);
    for (int i = 0; i < dlr_joined->local_size; i++) {
        if ((int)(atomic_load(&host->desks[i].gatherings) - own) < 0) return false;
        gathered_flag |= atomic_load(&host->desks[i].flags[own % 2]);
    }
    return true;
}

bool dlr_presence_gather(bool *flag) {
    unsigned number = atomic_load(&own_desk()->gatherings) + 1;
    gathered_flag = *flag;
    atomic_store(&own_desk()->flags[number % 2], *flag);
    atomic_store(&own_desk()->gatherings, number);
    bool is_well = serve_until(all_gathered);
    *flag = gathered_flag;
    return is_well;
}

bool dlr_presence_leave(void) {
    dlr_presence_publish(&(dlr_report){.activity = DLR_LEFT});
    if (!dlr_network_is_open()) return serve_until(all_neighbours_gone);
    /* Once every rank has had its answers, no message is on its way. */
    return serve_until(all_answered) && serve_until(all_gathered);
}
