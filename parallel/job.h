/* This process's place in a launched job, and the channel that PMIx gives it: enough for transports to find each other,
 * and to learn of failures. There is one for the process. Unless noted, only the thread that joined may call these.
 * A function that fails returns a status and writes the cause to `message`, which has DLR_MESSAGE_SIZE bytes. */
#ifndef DLR_PARALLEL_JOB_H
#define DLR_PARALLEL_JOB_H

#include "dlrun/dlrun.h"
#include "instr.h"

typedef struct dlr_job {
    int rank, size;
    int local_rank, local_size;    /* among the ranks of this host */
    const int *hosts;              /* for each rank, its host's number, counted from 0 in the order of the ranks */
    const char *const *host_names; /* by that number */
    const char *id;                /* the same on all ranks, and shared with no other job or restart */
    double timeout;                /* seconds that a rank may keep the others waiting: $DLR_TIMEOUT, else 600 */
    bool has_mpi_launcher;         /* whether MPI_Init can join this job */
} dlr_job;

/* Joins the job, or makes a job of one rank without a launcher. Later calls return the same one. */
DLR_API dlr_status dlr_job_join(const dlr_job **job, char *message);
/* Ends a job that went well, once all ranks have come here. MPI, if it is in use, has been finalised. */
DLR_API void dlr_job_leave(void);

/* Collective over all ranks, and slow: `all` receives every rank's `bytes` in order. Fails after job->timeout, and at
 * once if a rank leaves instead. */
DLR_API dlr_status dlr_job_exchange(const void *mine, size_t bytes, void *all, char *message);

/* For any thread. */

/* The first failure of another rank that this one knows of, as "rank 2 on node7 failed: cause"; else NULL. It only
 * reads a flag, and whatever waits for another rank asks at least every 100 ms. */
DLR_API const char *dlr_job_failure(void);
/* Makes this rank's failure known to the launcher, which ends all ranks within two seconds. Only the first call counts.
 * Does not exit. */
DLR_API void dlr_job_report(const char *cause);

/* For the dlrun program, which declares these to the FFI in cli/rank.lua. */

/* How many ranks, this one included, may run on the cores that this one may. */
DLR_API int dlr_job_core_sharers(void);
/* Reports `cause`, waits until the launcher has it, and asks for the job's end with `status`. Returns whether the cause
 * will be shown to the user. */
DLR_API bool dlr_job_abort(int status, const char *cause);

#endif
