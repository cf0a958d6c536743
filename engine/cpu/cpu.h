/* The CPU back end. */
#ifndef DLR_CPU_CPU_H
#define DLR_CPU_CPU_H

#include "backend.h"
#include "binding.h"
#include "cpu/pool.h"

typedef struct dlr_cpu dlr_cpu;

extern const dlr_backend dlr_cpu_backend;

/* The back end's state, with one thread and the best path; NULL if there is no memory. `ctx` may be NULL. */
dlr_cpu *dlr_cpu_new(dlr_context *ctx);
void dlr_cpu_free(dlr_cpu *cpu);

/* As dlr_pool_new(), from the context's allocator. */
dlr_pool *dlr_pool_new_in(dlr_context *ctx, int threads);

bool dlr_cpu_set_threads(dlr_cpu *cpu, int threads);
int dlr_cpu_threads(const dlr_cpu *cpu);
bool dlr_cpu_set_path(dlr_cpu *cpu, const char *name);
const char *dlr_cpu_path(const dlr_cpu *cpu);
void dlr_cpu_set_winograd(dlr_cpu *cpu, bool allowed);
bool dlr_cpu_winograd(const dlr_cpu *cpu);
/* The paths that can run here, for messages. */
dlr_text dlr_cpu_paths(void);

#endif
