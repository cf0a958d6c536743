/* Messages between ranks of different hosts, over MPI. No call blocks in MPI but its start and its end.
 *
 * All groups share one lane for data. Ranks begin each call by swapping signatures, and two ranks that begin different
 * calls with each other could finish neither, so their messages need no other label. */
#ifndef DLR_PARALLEL_NETWORK_H
#define DLR_PARALLEL_NETWORK_H

#include "mpi/plugin.h"
#include <stdint.h>

/* So much data may travel with a signature. */
enum { DLR_ENCLOSURE_BYTES = 3840 };

/* The MPI's name and version, or why there is none; `text` has DLR_MESSAGE_SIZE bytes. */
bool dlr_network_describe(char *text);
/* Collective over the job. */
bool dlr_network_open(void);
bool dlr_network_is_open(void);
/* Whether a thread other than the one that opened it may use it. True if it is not open. */
bool dlr_network_takes_threads(void);
/* Tells all ranks that this one is ready, and returns whether they all are. Repeat it until then, with the same `flag`,
 * which must last. That is then the greatest of all ranks' flags. */
bool dlr_network_all_ready(int *flag);
/* After a failure in an entry (see entries.h): gives up the transfers under way. */
void dlr_network_abandon(void);
/* Once all ranks have: starts afresh, out of reach of what was sent before. */
void dlr_network_renew(void);
/* After a failure this only forgets MPI, whose own end would wait for the other ranks. */
void dlr_network_close(void);

/* Swaps the signature that dlr_vigil_about() has named with those of `ranks`, which may include this one, and checks
 * them. `bytes` of `enclosure` go along; dlr_network_enclosure(i) then has what ranks[i] enclosed. */
bool dlr_network_meet(const int *ranks, int count, const void *enclosure, size_t bytes);
const void *dlr_network_enclosure(int index);
/* The meetings that this rank has begun with `rank`. */
uint32_t dlr_network_meetings(int rank);

/* These begin transfers of any size with ranks that have been met, and dlr_network_wait() ends them all. */
bool dlr_network_send(int to, const void *data, size_t bytes);
bool dlr_network_receive(int from, void *data, size_t bytes);
bool dlr_network_wait(void);

/* Short messages outside the order of calls. `data` must last until the receiver has it. */
bool dlr_network_tell(dlr_lane lane, int to, const void *data, size_t bytes);
/* Returns whether there was one. */
bool dlr_network_take(dlr_lane lane, void *data, size_t most_bytes, int *from);
/* Tries for a moment to give the ranks of other hosts `failure`, which has static storage. */
void dlr_network_announce(const char *failure);

#endif
