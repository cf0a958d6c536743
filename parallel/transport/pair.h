/* Send and receive between two ranks of one host, through shared memory. */
#ifndef DLR_PARALLEL_PAIR_H
#define DLR_PARALLEL_PAIR_H

#include <stdbool.h>
#include <stddef.h>

/* Collective over the ranks of this host, which are `neighbours`. */
bool dlr_pairs_open(const int *neighbours);
void dlr_pairs_close(void);
/* As dlr_team_rewind(). */
void dlr_pairs_rewind(void);
/* Does the send or the receive that dlr_vigil_about() has named. */
bool dlr_pair_transfer(void *data, size_t bytes);

#endif
