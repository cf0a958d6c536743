/* A C program that embeds dlrun, for spec/parallel/embedded_spec.lua. Its argument says what rank 1 does. */
#include "job.h"
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int argc, char **argv) {
    char message[DLR_MESSAGE_SIZE];
    const dlr_job *job;
    if (dlr_job_join(&job, message) != DLR_OK) return fail(message);
    const char *mischief = argc > 1 && job->rank == 1 ? argv[1] : "";
    if (strcmp(mischief, "hang") == 0) {
        dlr_job_report("the link is down");
        for (;;) pause();
    }
    int all[16], mine = 10 * job->rank;
    size_t bytes = strcmp(mischief, "disagree") == 0 ? 1 : sizeof mine;
    if (job->size > 16) return fail("too many ranks");
    if (strcmp(mischief, "leave") != 0) {
        for (int round = 0; round < 3; round++, mine++) {
            if (dlr_job_exchange(&mine, bytes, all, message) == DLR_OK) continue;
            /* Both ranks see the fault. Rank 0 would hear of this one's end instead, if that came first. */
            while (*mischief && !dlr_job_failure()) usleep(1000);
            return fail(message);
        }
        printf("%s", job->id);
        for (int rank = 0; rank < job->size; rank++) printf(" %d@%s", all[rank], job->host_names[job->hosts[rank]]);
        printf("\n");
    }
    dlr_job_leave();
    return 0;
}
