#include "network.h"

#include "binding.h"
#include "plugins.h"
#include "queue.h"
#include "vigil.h"
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* MPI counts in ints. */
enum { MOST_MESSAGE_BYTES = 1 << 30 };

static const double ANNOUNCE_SECONDS = 0.5;

typedef struct greeting {
    dlr_signature signature;
    _Alignas(16) char enclosure[DLR_ENCLOSURE_BYTES];
} greeting;

typedef struct transfer {
    dlr_mpi_request request;
    int rank;
    bool is_receive;
    const greeting *expected; /* to be checked when it has come */
} transfer;

static struct {
    const dlr_mpi *mpi; /* NULL unless open */
    bool threads, in_barrier;
    dlr_mpi_request barrier;
    uint32_t *meetings;  /* by rank */
    greeting *greetings; /* one for each host, and then ours */
    int hosts;
    transfer *transfers;
    int *missing; /* as long as `transfers` */
    int count, capacity;
} network;

static const dlr_mpi *load(char *message) {
    /* Open MPI's own plug-ins may look for its symbols among the global ones. */
    static const dlr_plugin_file file = {"libdlrun_mpi.so",
                                         DLR_MPI_SYMBOL,
                                         NULL,
                                         sizeof(dlr_mpi),
                                         RTLD_GLOBAL,
                                         "install an MPI (Debian: libopenmpi-dev) or load its module, and build again",
                                         "load the module of the MPI that dlrun was built with"};
    return dlr_open_transport_plugin(&file, message);
}

bool dlr_network_describe(char *text) {
    const dlr_mpi *mpi = load(text);
    if (mpi) snprintf(text, DLR_MESSAGE_SIZE, "%s", mpi->version());
    return mpi;
}

static bool check(bool succeeded) {
    return succeeded || dlr_break("MPI failed in %s: %s", dlr_rank_text(dlr_joined->rank).text, network.mpi->error());
}

/* MPI's start and end block, for ever if hosts cannot reach each other. A thread then has the launcher end the job. */
static struct {
    pthread_t thread;
    bool running;
    atomic_bool over;
    const char *action;
} guard;

static void *keep_guard(void *unused) {
    double then = dlr_seconds(), waited = 0;
    while (!atomic_load(&guard.over) && (waited += dlr_seconds_awake(&then)) < dlr_joined->timeout) dlr_sleep(5e-3);
    if (atomic_load(&guard.over)) return unused;
    char cause[DLR_MESSAGE_SIZE];
    snprintf(
        cause, sizeof cause,
        "MPI did not %s within %g s: a rank has stalled, or the hosts cannot reach each other. If they have several "
        "networks, name one, as in OMPI_MCA_btl_tcp_if_include=eth0",
        guard.action, dlr_joined->timeout);
    dlr_job_report(cause);
    return unused;
}

static void post_guard(const char *action) {
    guard.action = action;
    atomic_store(&guard.over, false);
    guard.running = dlr_start_thread(&guard.thread, keep_guard);
}

static void dismiss_guard(void) {
    atomic_store(&guard.over, true);
    if (guard.running) pthread_join(guard.thread, NULL);
}

bool dlr_network_open(void) {
    const dlr_job *job = dlr_joined;
    char message[DLR_MESSAGE_SIZE];
    const dlr_mpi *mpi = load(message);
    if (!mpi)
        return dlr_break("a job on several hosts needs MPI, but for %s %s", dlr_rank_text(job->rank).text, message);
    if (!job->has_mpi_launcher)
        return dlr_break("a job on several hosts needs MPI, which cannot join under this launcher; use srun --mpi=pmix "
                         "or mpirun");
    for (int rank = 0; rank < job->size; rank++)
        if (job->hosts[rank] >= network.hosts) network.hosts = job->hosts[rank] + 1;
    network.meetings = calloc((size_t)job->size, sizeof *network.meetings);
    network.greetings = calloc((size_t)network.hosts + 1, sizeof *network.greetings);
    if (!network.meetings || !network.greetings) return dlr_break_for_memory();
    post_guard("start");
    bool started = mpi->start(job->rank, job->size, &network.threads);
    dismiss_guard();
    if (!started) return dlr_break("MPI cannot start in %s: %s", dlr_rank_text(job->rank).text, mpi->error());
    network.mpi = mpi;
    return true;
}

bool dlr_network_is_open(void) { return network.mpi; }
bool dlr_network_takes_threads(void) { return !network.mpi || network.threads; }
uint32_t dlr_network_meetings(int rank) { return network.mpi ? network.meetings[rank] : 0; }
const void *dlr_network_enclosure(int index) { return network.greetings[index].enclosure; }

bool dlr_network_all_ready(int *flag) {
    bool done = false;
    if (!network.in_barrier) network.in_barrier = check(network.mpi->barrier(flag, &network.barrier));
    if (network.in_barrier && check(network.mpi->test(&network.barrier, &done)) && done) network.in_barrier = false;
    return done;
}

static void forget_meetings(void) { memset(network.meetings, 0, (size_t)dlr_joined->size * sizeof *network.meetings); }

void dlr_network_abandon(void) {
    if (!network.mpi) return;
    for (int i = 0; i < network.count; i++)
        network.mpi->abandon(&network.transfers[i].request, network.transfers[i].is_receive);
    network.count = 0;
    forget_meetings(); /* so that nobody takes this rank's data to be on its way */
}

void dlr_network_renew(void) {
    if (!network.mpi) return;
    network.mpi->renew_data_lane();
    forget_meetings();
}

void dlr_network_close(void) {
    bool abandoned = network.mpi && dlr_broken();
    if (network.mpi && !abandoned) {
        post_guard("end");
        network.mpi->finish();
        dismiss_guard();
    }
    network.mpi = NULL;
    if (abandoned) return; /* it may still write to the buffers */
    free(network.meetings);
    free(network.greetings);
    free(network.transfers);
    free(network.missing);
    memset(&network, 0, sizeof network);
}

/* ---- Transfers ---- */

static transfer *add_transfer(int rank, bool is_receive, const greeting *expected) {
    if (network.count == network.capacity) {
        size_t capacity = 2 * (size_t)network.capacity + 16;
        transfer *transfers = realloc(network.transfers, capacity * sizeof *transfers);
        if (transfers) network.transfers = transfers;
        int *missing = transfers ? realloc(network.missing, capacity * sizeof *missing) : NULL;
        if (!missing) return dlr_break_for_memory(), NULL;
        network.missing = missing;
        network.capacity = (int)capacity;
    }
    network.transfers[network.count] = (transfer){.rank = rank, .is_receive = is_receive, .expected = expected};
    return &network.transfers[network.count++];
}

static int next_length(size_t bytes) { return bytes < MOST_MESSAGE_BYTES ? (int)bytes : MOST_MESSAGE_BYTES; }

bool dlr_network_send(int to, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += MOST_MESSAGE_BYTES) {
        transfer *added = add_transfer(to, false, NULL);
        const char *from = (const char *)data + at;
        if (!added || !check(network.mpi->send(DLR_LANE_DATA, to, from, next_length(bytes - at), &added->request)))
            return false;
    }
    return true;
}

static bool receive(int from, void *data, size_t bytes, const greeting *expected) {
    for (size_t at = 0; at < bytes; at += MOST_MESSAGE_BYTES) {
        transfer *added = add_transfer(from, true, expected);
        char *to = (char *)data + at;
        if (!added || !check(network.mpi->receive(DLR_LANE_DATA, from, to, next_length(bytes - at), &added->request)))
            return false;
    }
    return true;
}

bool dlr_network_receive(int from, void *data, size_t bytes) { return receive(from, data, bytes, NULL); }

/* Drops the transfers that are done, and lists the ranks of the others. */
static bool advance(void) {
    int kept = 0;
    bool is_well = true;
    for (int i = 0; i < network.count; i++) {
        transfer *next = &network.transfers[i];
        bool done = false;
        is_well = is_well && check(network.mpi->test(&next->request, &done));
        if (!done) {
            network.missing[kept] = next->rank;
            network.transfers[kept++] = *next;
        } else if (next->expected && !dlr_signatures_match(dlr_vigil_signature(), &next->expected->signature)) {
            is_well = dlr_break_for_mismatch(next->rank, &next->expected->signature);
        }
    }
    network.count = kept;
    return is_well;
}

/* MPI moves data only while it is called, and has nothing to sleep on. So the pauses grow with the wait, and stay short
 * while data is moving. */
static bool wait_for_transfers(bool underway) {
    dlr_vigil vigil = dlr_vigil_begin(underway);
    double longest_pause = underway ? 1e-4 : 2e-3;
    while (advance()) {
        if (network.count == 0) return dlr_vigil_end(&vigil);
        if (!dlr_vigil_look(&vigil, network.missing, network.count)) break;
        double waited = vigil.waited + (dlr_seconds() - vigil.last_look);
        if (waited >= dlr_spin_seconds()) dlr_sleep(waited / 16 < longest_pause ? waited / 16 : longest_pause);
    }
    if (dlr_in_entry) dlr_network_abandon(); /* now, while their memory is still theirs */
    return false;
}

bool dlr_network_wait(void) { return wait_for_transfers(true); }

bool dlr_network_meet(const int *ranks, int count, const void *enclosure, size_t bytes) {
    greeting *own = &network.greetings[network.hosts];
    own->signature = *dlr_vigil_signature();
    if (bytes) memcpy(own->enclosure, enclosure, bytes);
    for (int i = 0; i < count; i++) {
        if (ranks[i] == dlr_joined->rank) continue;
        network.meetings[ranks[i]]++;
        if (!receive(ranks[i], &network.greetings[i], sizeof *own, &network.greetings[i]) ||
            !dlr_network_send(ranks[i], own, offsetof(greeting, enclosure) + bytes))
            return false;
    }
    return wait_for_transfers(false);
}

/* ---- Short messages ---- */

/* After a failure MPI is left alone, since transfers that were given up would go on into memory that has been freed. */

bool dlr_network_tell(dlr_lane lane, int to, const void *data, size_t bytes) {
    return !dlr_broken() && check(network.mpi->send(lane, to, data, (int)bytes, NULL));
}

bool dlr_network_take(dlr_lane lane, void *data, size_t most_bytes, int *from) {
    return !dlr_broken() && check(network.mpi->take(lane, data, (int)most_bytes, from)) && *from >= 0;
}

void dlr_network_announce(const char *failure) {
    const dlr_job *job = dlr_joined;
    dlr_mpi_request *requests = network.mpi ? calloc((size_t)job->size, sizeof *requests) : NULL;
    if (!requests) return;
    int count = 0;
    for (int rank = 0; rank < job->size; rank++)
        if (job->hosts[rank] != job->hosts[job->rank])
            count += network.mpi->send(DLR_LANE_FAILURE, rank, failure, (int)strlen(failure) + 1, &requests[count]);
    double until = dlr_seconds() + ANNOUNCE_SECONDS;
    for (bool done; count > 0 && dlr_seconds() < until;) {
        if (!network.mpi->test(&requests[count - 1], &done) || done)
            count--;
        else
            dlr_sleep(1e-3);
    }
    free(requests);
}
