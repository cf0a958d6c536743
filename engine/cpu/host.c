#include "cpu/host.h"
#include "binding.h"
#include <math.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <time.h>

/* The number at `position` in a small file; infinity if there is none, or if it says "max" or -1. */
static double read_number(const char *folder, const char *name, int position) {
    char path[1200], line[128] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return INFINITY;
    char *at = fgets(line, sizeof line, file);
    fclose(file);
    if (at && position) at = strchr(at, ' ');
    if (!at) return INFINITY;
    char *end;
    long long value = strtoll(at, &end, 10);
    return end == at || value < 0 ? INFINITY : (double)value;
}

static double quota_in(const char *folder) {
    return fmin(read_number(folder, "cpu.max", 0) / read_number(folder, "cpu.max", 1),
                read_number(folder, "cpu.cfs_quota_us", 0) / read_number(folder, "cpu.cfs_period_us", 0));
}

static double memory_in(const char *folder) {
    return fmin(read_number(folder, "memory.max", 0), read_number(folder, "memory.limit_in_bytes", 0));
}

/* The lowest limit in our cgroup and those above it, since Slurm sets its own on the job, not on the task. Lines of
 * /proc/self/cgroup are "0::/path" in version 2 and "id:controllers:/path" in version 1. */
static double cgroup_limit(const char *controller, double (*limit_in)(const char *folder)) {
    double limit = INFINITY;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return limit;
    char line[1024], folder[1100];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = 0;
        if (*controllers && !strstr(controllers, controller)) continue;
        for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
            *slash = 0;
            if (snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", controllers, path) < (int)sizeof folder)
                limit = fmin(limit, limit_in(folder));
        }
    }
    fclose(file);
    return limit;
}

double dlr_host_quota(void) { return cgroup_limit("cpu", quota_in); }

/* Two hardware threads of one core share its arithmetic units, so a second worker there only costs. */
int dlr_host_cores(void) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    CPU_ZERO(&cores);
    bool siblings = read_number("/sys/devices/system/cpu/smt", "active", 0) == 1;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char folder[64];
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/topology", cpu);
        double first = siblings ? read_number(folder, "thread_siblings_list", 0) : cpu;
        CPU_SET(first < CPU_SETSIZE ? (int)first : cpu, &cores);
    }
    return (int)fmax(1, fmin(fmin(CPU_COUNT(&cores), DLR_MAX_THREADS), ceil(dlr_host_quota())));
}

int dlr_host_processors(void) {
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : DLR_MAX_THREADS;
    return (int)fmax(1, fmin(count, ceil(dlr_host_quota())));
}

size_t dlr_host_memory(void) {
    struct sysinfo info;
    double machine = sysinfo(&info) == 0 ? ((double)info.totalram + (double)info.totalswap) * info.mem_unit : 0x1p62;
    return (size_t)fmin(machine, cgroup_limit("memory", memory_in));
}

double dlr_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
