/* A worker of bench/contest.py, for jobs that are a word and whole numbers. */
#include "contestant.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LINE_SIZE = 512, MOST_NUMBERS = 16 };

void give_up(const char *what, const char *why) {
    fprintf(stderr, "Error: %s: %s\n", what, why);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void set_up(char *job) {
    int64_t numbers[MOST_NUMBERS] = {0};
    char *end_of_kind = job + strcspn(job, " "), *rest = end_of_kind;
    for (int i = 0; i < MOST_NUMBERS; i++) numbers[i] = strtoll(rest, &rest, 10);
    *end_of_kind = '\0';
    contestant_set_up(job, numbers);
    contestant_run();
    printf("ready");
}

static void time_runs(size_t count) {
    double *times = malloc((count + 1) * sizeof *times);
    if (!times) give_up("timing", "out of memory");
    times[0] = now();
    for (size_t i = 1; i <= count; i++) {
        contestant_run();
        times[i] = now();
    }
    for (size_t i = 1; i <= count; i++) printf("%.9f ", times[i] - times[i - 1]);
    free(times);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    contestant_start();
    char line[LINE_SIZE];
    while (fgets(line, sizeof line, stdin)) {
        char *job;
        size_t count = strtoul(line, &job, 10);
        if (count == 0)
            set_up(job + strspn(job, " "));
        else
            time_runs(count);
        printf("\n");
    }
    return 0;
}
