#include "job_environment.h"
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#define SLURM_NAMESPACE "slurm.pmix."

/* The variable's value, or -1 if that is no number from 0 to INT_MAX. */
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    if (!text || !*text) return -1;
    char *end;
    long long value = strtoll(text, &end, 10);
    return *end || value < 0 || value > INT_MAX ? -1 : (int)value;
}

/* `srun -n 8 --pty bash` makes a step of eight tasks, but what is typed into its shell runs once. */
static bool is_typed_into_slurm_shell(void) {
    if (number_in("SLURM_PTY_PORT") < 0 || getsid(0) == getpid()) return false;
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    if (terminal >= 0) close(terminal);
    return terminal >= 0;
}

/* How many copies of this command srun started. SLURM_NTASKS does not tell: salloc and sbatch set it too. */
static int slurm_tasks(void) {
    /* The step of an salloc shell has an id near 2^32. */
    if (getenv("SLURM_STEP_ID") && number_in("SLURM_STEP_ID") < 0) return 1;
    int tasks = number_in("SLURM_STEP_NUM_TASKS");
    return tasks > 1 && !is_typed_into_slurm_shell() ? tasks : 1;
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static dlr_start without_pmix(int tasks, const char *rank_variable, const char *problem) {
    return (dlr_start){.rank = number_in(rank_variable), .tasks = tasks, .problem = problem};
}

dlr_start dlr_job_start(void) {
    const dlr_start alone = {.tasks = 1};
    const char *space = getenv("PMIX_NAMESPACE"), *joined = getenv(DLR_JOINED_VARIABLE);
    if (space && joined && strcmp(space, joined) == 0) return alone;
    if (space && number_in("PMIX_RANK") >= 0) {
        dlr_start start = {.has_pmix = true, .rank = number_in("PMIX_RANK")};
        if (starts_with(space, SLURM_NAMESPACE)) {
            start.has_slurm_server = true;
            start.tasks = slurm_tasks();
            return start.tasks > 1 ? start : alone;
        }
        int tasks = number_in("OMPI_COMM_WORLD_SIZE");
        if (tasks > 0 && !starts_with(space, DLR_OWN_NAMESPACE)) start.tasks = tasks;
        return start;
    }
    if (slurm_tasks() > 1)
        return without_pmix(slurm_tasks(), "SLURM_PROCID",
                            "srun started several tasks without PMIx, so each would train alone. Type `srun --mpi=pmix "
                            "dlrun ...`; if `srun --mpi=list` shows no pmix, leave srun out and type `dlrun -np N ...` "
                            "in the allocation");
    if (number_in("PMI_SIZE") > 1)
        return without_pmix(number_in("PMI_SIZE"), "PMI_RANK",
                            "this mpiexec started several tasks without PMIx, so each would train alone. Type `dlrun "
                            "-np N ...`, or use Open MPI's mpirun");
    if (getenv("TORCHELASTIC_RUN_ID") && number_in("WORLD_SIZE") > 1)
        return without_pmix(number_in("WORLD_SIZE"), "RANK",
                            "torchrun started several tasks without PMIx, so each would train alone. Leave torchrun "
                            "out and give its flags to dlrun");
    return alone;
}

void dlr_job_host_name(char name[DLR_HOST_NAME_SIZE]) {
    const char *space = getenv("PMIX_NAMESPACE");
    const char *given = getenv(space && starts_with(space, SLURM_NAMESPACE) ? "SLURMD_NODENAME" : "PMIX_HOSTNAME");
    if (given && *given) {
        snprintf(name, DLR_HOST_NAME_SIZE, "%s", given);
    } else if (gethostname(name, DLR_HOST_NAME_SIZE) != 0) {
        snprintf(name, DLR_HOST_NAME_SIZE, "localhost");
    }
}

void dlr_job_new_id(char *id) {
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits)
        bits = (uint64_t)getpid() << 42 ^ (uint64_t)(dlr_job_clock() * 1e9);
    snprintf(id, DLR_JOB_ID_LENGTH + 1, "%016llx", (unsigned long long)bits);
}

double dlr_job_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
