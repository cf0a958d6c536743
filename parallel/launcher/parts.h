/* What the launcher's files share. */
#ifndef DLR_LAUNCHER_PARTS_H
#define DLR_LAUNCHER_PARTS_H

#include "launcher.h"
#include <signal.h>
#include <sys/types.h>

/* keeper.c */

/* One run of the job. `signals` are blocked. `front` is a pipe that reaches its end when the front process dies. */
int keeper_run(const launch_plan *plan, const sigset_t *signals, int front);

/* processes.c */

typedef struct process_options {
    char *const *command;
    char *const *environment;
    int streams[3];   /* standard input, output and error */
    int channel;      /* stays open in the child, unless it is -1 */
    bool is_launcher; /* srun or mpirun, which needs time to clear up and must get signals only from us */
} process_options;

/* Returns the child, which dies with this thread; or -1, with errno set. */
pid_t process_start(const process_options *options);
/* Kills and reaps all descendants of a process that adopts orphans. */
void process_end_descendants(void);
/* The exit status that a shell would give for a status from waitpid(). */
int process_exit_status(int wait_status);
/* "SIGKILL", with what the signal tends to mean. */
const char *process_signal_text(int number);
/* For memory without which the launcher cannot go on: exits if `pointer` is NULL. */
void *process_need(void *pointer);

/* server.c: the first two print why they fail. */

bool server_start(int ranks);
/* The variables that lead this rank to the server, as a list that ends with NULL. */
char **server_environment(int rank);

/* Takes the place of a rank that has ended, to have Slurm's server end the step. It is silent, and may not return. */
void server_abort_step(int status);

/* output.c: a thread carries the children's output, so that a reader who stops reading cannot stop the keeper. */

typedef struct output_options {
    int children;
    int first_rank;
    bool tagged;
    bool shared;          /* other keepers write to the same place: pass on nothing but whole lines */
    bool repeats_failure; /* the first line about a failed rank is written again at the end */
} output_options;

void output_prepare(const output_options *options);
/* Makes the child's ends of its standard output and error. Returns false, with errno set. */
bool output_connect(int child, int ends[2]);
bool output_start(void);
/* Has the thread pass on what it can read now, and then `line`, unless that is NULL; the line is borrowed for good. */
void output_finish(const char *line);
/* Has the thread write `line` after what it can read now, and go on. Once only; the line is borrowed for good. */
void output_announce(const char *line);
/* Has the thread pass on the lines that it can read now. */
void output_flush(void);
/* A descriptor that becomes readable when any of these requests has been carried out. */
int output_event(void);
bool output_has_finished(void);
/* Once finished: whether standard output took everything, or its reader left. */
bool output_is_complete(void);

#endif
