/* What the job's own files share. */
#ifndef DLR_PARALLEL_JOB_PRIVATE_H
#define DLR_PARALLEL_JOB_PRIVATE_H

#include "job.h"

/* job_failure.c */

/* Takes over the channel, if there is one, and starts the thread that listens for failures. */
dlr_status dlr_job_watch(char *message);
/* Sends a packet to the keeper; returns whether there is one. */
bool dlr_job_tell(char kind, const char *text);
/* Waits until the keeper, if there is one, has passed on this rank's lines so far, or the job has failed. */
void dlr_job_flush_output(void);
/* Sets what dlr_job_failure() returns, unless it is set. */
void dlr_job_note_failure(const char *text);
/* Returns dlr_job_failure() as soon as there is one, or NULL after `seconds`. */
const char *dlr_job_await_failure(double seconds);
bool dlr_job_has_failed(void);

/* job_lifeline.c */

typedef struct dlr_lifeline_address {
    char host[256];
    int port; /* 0 if there is none */
} dlr_lifeline_address;

/* Starts to listen. `address` is zeroed, and stays so on failure. */
void dlr_job_offer_lifeline(dlr_lifeline_address *address);
/* Connects to the host before this one, unless `earlier` is NULL, and takes the connection of the one after. */
void dlr_job_hold_lifelines(const dlr_job *joined, const dlr_lifeline_address *earlier, bool has_later);
/* From now on a neighbour may end. None does before all ranks have begun to leave. */
void dlr_job_release_lifelines(void);

/* job_pmix.c */

/* Fills in the job's rank, size and has_mpi_launcher. `host` receives the lowest rank of this host, or -1. */
dlr_status dlr_job_connect(dlr_job *job, int *host, char *message);
/* dlr_job_exchange() for a job that is connected. */
dlr_status dlr_job_gather(const dlr_job *job, const void *mine, size_t bytes, void *all, char *message);
/* Waits for all ranks to come here. */
void dlr_job_disconnect(const dlr_job *job);
/* Asks srun or mpirun to end the job. For any thread; it may not return. */
void dlr_job_end_all(int status);

#endif
