/* Collectives among a group's ranks on one host, through shared memory. Each is part of the call that
 * dlr_vigil_about() has named, and first checks that the others are in the same one. */
#ifndef DLR_PARALLEL_TEAM_H
#define DLR_PARALLEL_TEAM_H

#include "combine.h"
#include "segment.h"

enum { DLR_MAX_TEAM = 1024 };

typedef struct dlr_team {
    int size, index;
    int *members; /* their ranks in the world */
    int *places;  /* and in the group */
    dlr_segment segment;
    uint32_t round;
    const void **sources; /* room for one from each member */
    int *missing;         /* likewise */
} dlr_team;

/* Collective over the members. The fields up to `places` are set, and the team now owns those arrays. */
bool dlr_team_open(dlr_team *team);
void dlr_team_close(dlr_team *team);
/* Goes back to before the first round. All members must, while none is in a call. */
void dlr_team_rewind(dlr_team *team);

bool dlr_team_barrier(dlr_team *team);
bool dlr_team_all_reduce(dlr_team *team, dlr_arithmetic arithmetic, void *data, size_t count);
/* `root` is an index in the team. */
bool dlr_team_broadcast(dlr_team *team, void *data, size_t bytes, int root);
/* Puts each member's `bytes` at its place in `out`. */
bool dlr_team_all_gather(dlr_team *team, const void *in, void *out, size_t bytes);
/* `in` has `count` elements for each member. */
bool dlr_team_reduce_scatter(dlr_team *team, dlr_arithmetic arithmetic, const void *in, void *out, size_t count);

#endif
