/* Joining and leaving a job: who the ranks are, and which share a host or its cores. */
#include "channel.h"
#include "job_environment.h"
#include "job_private.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_TIMEOUT 600.0

/* What each rank tells the others at the start. */
typedef struct introduction {
    int host; /* the lowest rank there, or -1 if the launcher does not say */
    char host_name[DLR_HOST_NAME_SIZE];
    char id[DLR_JOB_ID_LENGTH + 1]; /* rank 0's becomes the job's */
    cpu_set_t cores;
    dlr_lifeline_address lifeline;
} introduction;

static enum { OUTSIDE, ALONE, CONNECTED, BROKEN, LEFT } state;
static dlr_job job;
static int core_sharers = 1;
static char why_broken[DLR_MESSAGE_SIZE];

static dlr_status read_timeout(char *message) {
    const char *text = getenv("DLR_TIMEOUT");
    job.timeout = DEFAULT_TIMEOUT;
    if (!text || !*text) return DLR_OK;
    char *end;
    job.timeout = strtod(text, &end);
    if (!*end && job.timeout > 0 && job.timeout <= 1e9) return DLR_OK;
    snprintf(message, DLR_MESSAGE_SIZE, "DLR_TIMEOUT is '%.60s'; expected a positive number of seconds", text);
    return DLR_ERROR_ARGUMENT;
}

/* Threads that start after this inherit a full mask, and so leave the signals to the program's own. */
static sigset_t block_signals(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

static dlr_status connect_to_launcher(int *host, char *message) {
    const char *space = getenv("PMIX_NAMESPACE");
    if (space) setenv(DLR_JOINED_VARIABLE, space, 1);
    sigset_t before = block_signals();
    dlr_status status = dlr_job_watch(message);
    dlr_job_tell(DLR_PACKET_JOINING, "");
    if (status == DLR_OK) status = dlr_job_connect(&job, host, message);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

static bool share_host(const introduction *a, const introduction *b) {
    return a->host == b->host && strcmp(a->host_name, b->host_name) == 0;
}

static void lay_out(const introduction *ranks, int *hosts, const char **names) {
    int host_count = 0;
    for (int rank = 0; rank < job.size; rank++) {
        int earlier = rank - 1;
        while (earlier >= 0 && !share_host(&ranks[earlier], &ranks[rank])) earlier--;
        hosts[rank] = earlier >= 0 ? hosts[earlier] : host_count++;
        names[hosts[rank]] = ranks[rank].host_name;
    }
    for (int rank = 0; rank < job.size; rank++) {
        if (hosts[rank] != hosts[job.rank]) continue;
        job.local_size++;
        job.local_rank += rank < job.rank;
        cpu_set_t common;
        CPU_AND(&common, &ranks[rank].cores, &ranks[job.rank].cores);
        core_sharers += rank != job.rank && CPU_COUNT(&common) > 0;
    }
    job.hosts = hosts;
    job.host_names = names;
    job.id = ranks[0].id;
}

static void hold_lifelines(const introduction *ranks) {
    const dlr_lifeline_address *earlier = NULL;
    bool has_later = false;
    for (int rank = 0; rank < job.size; rank++) {
        int distance = job.hosts[rank] - job.hosts[job.rank];
        if (distance == -1 && !earlier) earlier = &ranks[rank].lifeline;
        has_later |= distance == 1;
    }
    sigset_t before = block_signals();
    dlr_job_hold_lifelines(&job, earlier, has_later);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static dlr_status meet_ranks(int host, bool under_slurm, char *message) {
    static introduction *ranks; /* the job points into it for the life of the process */
    introduction mine;
    memset(&mine, 0, sizeof mine);
    mine.host = host;
    dlr_job_host_name(mine.host_name);
    dlr_job_new_id(mine.id);
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0) memset(&mine.cores, 0xff, sizeof mine.cores);
    bool needs_lifelines = under_slurm && host == job.rank;
    if (needs_lifelines) dlr_job_offer_lifeline(&mine.lifeline);

    size_t size = (size_t)job.size;
    ranks = calloc(size, sizeof *ranks + sizeof(const char *) + sizeof(int));
    if (!ranks) {
        snprintf(message, DLR_MESSAGE_SIZE, "out of memory");
        return DLR_ERROR_MEMORY;
    }
    dlr_status status = dlr_job_exchange(&mine, sizeof mine, ranks, message);
    if (status != DLR_OK) return status;
    const char **names = (const char **)(ranks + size);
    lay_out(ranks, (int *)(names + size), names);
    if (needs_lifelines) hold_lifelines(ranks);
    return DLR_OK;
}

static dlr_status join(char *message) {
    dlr_start start = dlr_job_start();
    if (start.problem) {
        snprintf(message, DLR_MESSAGE_SIZE, "%s", start.problem);
        return DLR_ERROR_UNSUPPORTED;
    }
    job.size = 1;
    state = start.has_pmix ? CONNECTED : ALONE;
    int host = 0;
    dlr_status status = start.has_pmix ? connect_to_launcher(&host, message) : DLR_OK;
    if (status == DLR_OK) status = read_timeout(message);
    return status == DLR_OK ? meet_ranks(host, start.has_slurm_server, message) : status;
}

static dlr_status refuse(char *message) {
    snprintf(message, DLR_MESSAGE_SIZE, "%s", state == BROKEN ? why_broken : "this process is no longer in a job");
    return DLR_ERROR_PEER;
}

/* Ranks that failed to meet are out of step for good. */
static dlr_status remember(dlr_status status, const char *message) {
    if (status == DLR_OK || state == BROKEN) return status;
    state = BROKEN;
    snprintf(why_broken, sizeof why_broken, "%s", message);
    return status;
}

dlr_status dlr_job_join(const dlr_job **joined, char *message) {
    if (state == BROKEN || state == LEFT) return refuse(message);
    dlr_status status = state == OUTSIDE ? remember(join(message), message) : DLR_OK;
    if (status == DLR_OK) *joined = &job;
    return status;
}

dlr_status dlr_job_exchange(const void *mine, size_t bytes, void *all, char *message) {
    if (state != ALONE && state != CONNECTED) return refuse(message);
    if (job.size > 1) return remember(dlr_job_gather(&job, mine, bytes, all, message), message);
    if (bytes) memmove(all, mine, bytes);
    return DLR_OK;
}

void dlr_job_leave(void) {
    if (state != CONNECTED || dlr_job_has_failed()) return;
    state = LEFT;
    /* Once any rank has ended with a status other than 0, mpirun kills the other ranks' keepers with what they hold. */
    if (job.has_mpi_launcher) dlr_job_flush_output();
    dlr_job_release_lifelines();
    dlr_job_disconnect(&job);
    dlr_job_tell(DLR_PACKET_LEFT, "");
}

int dlr_job_core_sharers(void) { return core_sharers; }
