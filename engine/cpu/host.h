/* What this process may use of its machine. */
#ifndef DLR_CPU_HOST_H
#define DLR_CPU_HOST_H

#include "dlrun/dlrun.h"

enum { DLR_MAX_THREADS = 1024 };

/* The physical cores in the affinity mask, or the cgroup's CPU quota if that is lower. At least 1. */
DLR_API int dlr_host_cores(void);
/* The same for hardware threads: how many can run at once. */
int dlr_host_processors(void);
/* How many processors' time the cgroup allows; infinity without a limit. */
DLR_API double dlr_host_quota(void);
/* The machine's memory and swap, or the cgroup's limit if that is lower. */
size_t dlr_host_memory(void);

#endif
