/* What each rank is doing, for those that wait for it, and the failure that ends all collectives.
 *
 * Within a host ranks read each other's reports from shared memory. Across hosts they ask, and are answered by a rank
 * that itself waits or has left. None of this costs anything until a wait has grown long.
 *
 * A function of the transports that returns false has called dlr_break(). Unless noted they run on one thread at a
 * time; see queue.h. Ranks are those of the world. */
#ifndef DLR_PARALLEL_PRESENCE_H
#define DLR_PARALLEL_PRESENCE_H

#include "job.h"
#include "signature.h"

/* NULL until the world is joined. */
extern const dlr_job *dlr_joined;

/* The number of the REPL's last entry, or 0 without a REPL, and whether that is still running; see entries.h. */
extern uint64_t dlr_entry;
extern bool dlr_in_entry;

typedef enum dlr_activity { DLR_WORKING, DLR_WAITING, DLR_ENDED_ENTRY, DLR_LEFT, DLR_DEAD } dlr_activity;

typedef struct dlr_report {
    int32_t activity;
    int32_t awaited;   /* the first rank that it waits for */
    int32_t underway;  /* whether that rank is known to have reached the same call */
    uint32_t meetings; /* in an answer: the calls that it has begun with the asker; see dlr_network_meetings() */
    uint64_t wait;     /* numbers its waits; or the entry that it has ended */
    uint64_t looks;    /* grows for as long as it keeps looking */
    dlr_signature signature;
} dlr_report;

typedef struct dlr_news {
    dlr_report report;
    double heard; /* when that last changed */
} dlr_news;

/* Collective over the ranks of this host, which are `neighbours`. */
bool dlr_presence_open(const int *neighbours);
void dlr_presence_close(void);
/* Whether the ranks of this host have too few processors to spin on. They must all have opened their presence. */
bool dlr_presence_crowded(void);
/* A rank's place among those of this host, or -1. */
int dlr_neighbour_index(int rank);

void dlr_presence_publish(const dlr_report *report);
/* Answers questions, and takes in answers and other ranks' failures. */
bool dlr_presence_serve(void);
/* What was last learnt of a rank; NULL before the presence is open. */
const dlr_news *dlr_presence_news(int rank);
/* Renews that: at once for a rank of this host, and else by a question. */
bool dlr_presence_ask(int rank);
/* Says that this rank has left. It stays to say so until all ranks have. */
bool dlr_presence_leave(void);
/* Waits for all ranks, for as long as it takes and without the means of collectives. Sets `*flag` if any of them has.
 */
bool dlr_presence_gather(bool *flag);
/* Takes back a dlr_break() in an entry, and returns whether there was one. A failure of the job soon shows again. */
bool dlr_presence_forgive(void);

/* Ends collectives in this process, and tells the other ranks why. They repeat the text, so it must name the rank that
 * it is about. Only the first call counts. Returns false.
 *
 * In an entry nobody is told, so that calls which all their ranks have reached are never cut short. */
bool dlr_break(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool dlr_break_for_memory(void);

/* For any thread. */

/* As dlr_break(), but tells only this host. */
void dlr_break_locally(const char *cause);
/* The cause, or NULL while all is well. */
const char *dlr_broken(void);
/* The same, after asking the job and the other ranks of this host. */
const char *dlr_find_failure(void);
/* "rank 2 on node7". */
dlr_phrase dlr_rank_text(int rank);
void dlr_sleep(double seconds);

#endif
