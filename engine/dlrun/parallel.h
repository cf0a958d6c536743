/* Ranks, groups of them, and collectives. These calls are in the dlrun_parallel library. Part of dlrun.h.
 *
 * All ranks of a group make the same collective calls in the same order, with the same shapes, types and roots and on
 * the same kind of device; strides may differ. Ranks and roots count from 0 within the group. Collectives keep their
 * place among ops, also in a planned step, and autograd does not see them. Every rank gets the same bits.
 *
 * No call waits for ever. If ranks disagree, or one has failed, has left, or keeps the others waiting for longer than
 * the job's timeout, that is DLR_ERROR_PEER, and every later collective of the process fails too.
 *
 * Groups belong to the process, and to one thread at a time. */
#ifndef DLRUN_PARALLEL_H
#define DLRUN_PARALLEL_H

/* Ranks that make collective calls together: the world, or some of it. */
typedef struct dlr_group dlr_group;

/* ---- The world ---- */

/* All ranks of the job. Until dlr_world_join() it has only this one. The pointer never changes. */
DLR_API dlr_group *dlr_world(void);
/* Meets the other ranks that srun, mpirun or `dlrun -np` started, and takes this rank's GPU as the current one. Without
 * a launcher the world stays as it is. Only the first call does anything. */
DLR_API dlr_status dlr_world_join(dlr_context *ctx);
/* Ends this rank's part in a job that went well; call it from the thread that joined. Ranks that still wait for this
 * one get an error. It returns once the others have left too, and fails if a collective has. */
DLR_API dlr_status dlr_world_leave(dlr_context *ctx);
/* As dlr_set_log_sink(), for the world, which belongs to no context. A group's first rank warns there, on any thread,
 * of what a user should know, such as that ranks share a GPU. */
DLR_API void dlr_set_world_log_sink(dlr_log_sink sink, void *user);

/* ---- Groups ---- */

/* These accept no NULL. The local ones count the group's ranks on this host. */
DLR_API int dlr_group_rank(const dlr_group *group);
DLR_API int dlr_group_size(const dlr_group *group);
DLR_API int dlr_group_local_rank(const dlr_group *group);
DLR_API int dlr_group_local_size(const dlr_group *group);

/* These two are collective over `parent`, and set `*group` to NULL on ranks that are left out. */

/* The group whose rank i is ranks[i] of `parent`. All pass the same list. */
DLR_API dlr_status dlr_group_new(dlr_context *ctx, dlr_group *parent, const int64_t *ranks, int count,
                                 dlr_group **group);
/* A group for each `color` from 0 up, ordered by `key` and then as in `parent`. A negative color joins none. */
DLR_API dlr_status dlr_group_split(dlr_context *ctx, dlr_group *parent, int64_t color, int64_t key, dlr_group **group);
/* Collective over `group`: frees its buffers before the world is left. Later collectives on it are DLR_ERROR_STATE. */
DLR_API dlr_status dlr_group_close(dlr_context *ctx, dlr_group *group);

/* ---- Collectives ---- */

/* The mean needs a floating-point type. Integer sums wrap around, and the sum of bools is their "or". */
typedef enum dlr_combine { DLR_COMBINE_SUM = 0, DLR_COMBINE_MEAN, DLR_COMBINE_MIN, DLR_COMBINE_MAX } dlr_combine;

/* Those whose name ends in _ write to `x`, which may be a parameter, and return it. */

DLR_API dlr_tensor *dlr_all_reduce_(dlr_context *ctx, dlr_group *group, dlr_tensor *x, dlr_combine combine);
DLR_API dlr_tensor *dlr_broadcast_(dlr_context *ctx, dlr_group *group, dlr_tensor *x, int64_t root);
/* Every rank's `x`, stacked: [ranks, ...]. */
DLR_API dlr_tensor *dlr_all_gather(dlr_context *ctx, dlr_group *group, dlr_tensor *x);
/* Combines `x` [ranks * n, ...] and gives rank r the r-th part, [n, ...]. */
DLR_API dlr_tensor *dlr_reduce_scatter(dlr_context *ctx, dlr_group *group, dlr_tensor *x, dlr_combine combine);
/* Runs what a step has recorded, and returns when all ranks have called it. It does not wait for a GPU. */
DLR_API dlr_status dlr_barrier(dlr_context *ctx, dlr_group *group);

/* A send waits for its receive, so of two ranks that swap tensors one must receive first. */
DLR_API dlr_status dlr_send(dlr_context *ctx, dlr_group *group, dlr_tensor *x, int64_t to);
DLR_API dlr_tensor *dlr_receive_(dlr_context *ctx, dlr_group *group, dlr_tensor *x, int64_t from);

/* For the host's own memory. These first run what a step has recorded. `name` is what errors call the collective, and
 * ranks must agree on its first 31 characters. `all` has room for `bytes` from every rank. */
DLR_API dlr_status dlr_broadcast_bytes(dlr_context *ctx, dlr_group *group, const char *name, void *data, size_t bytes,
                                       int64_t root);
DLR_API dlr_status dlr_all_gather_bytes(dlr_context *ctx, dlr_group *group, const char *name, const void *mine,
                                        size_t bytes, void *all);

#endif
