/* The keeper: starts the children of one attempt, finds the first cause if they fail, and sees that they all end. */
#include "channel.h"
#include "job_environment.h"
#include "parts.h"
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRACE (DLR_GRACE_MILLISECONDS / 1000.0)
#define LAUNCHER_GRACE 4.0 /* for srun or mpirun to end the ranks and clear up */
#define MOMENT 0.25

typedef struct child {
    pid_t process; /* 0 once it has ended */
    int channel;   /* -1 once closed */
    int status;    /* that it has announced, or 0 */
    bool has_left, has_reported, awaits_flush;
} child;

typedef struct keeper {
    const launch_plan *plan;
    child *children;
    int started, running, first_rank;
    char host[DLR_HOST_NAME_SIZE];
    int signals, front; /* descriptors; `front` is -1 once that process has died */

    bool any_joined;
    int deserter;    /* a child that exited with 0 but did not leave the job, or -1 */
    int stop_signal; /* the last that was passed on */
    int interrupt;   /* the signal that ends the job at once */
    int status;

    int culprit; /* the child whose failure was first, or -1 */
    double blamed_at;
    bool was_killed, has_told_ranks;
    char *verdict;   /* the line that names the failure */
    double deadline; /* for killing what still runs */
} keeper;

static void end_within(keeper *self, double seconds) {
    self->deadline = fmin(self->deadline, dlr_job_clock() + seconds);
}

static void signal_children(const keeper *self, int number) {
    for (int i = 0; i < self->started; i++)
        if (self->children[i].process) kill(self->children[i].process, number);
}

static void tell_ranks(keeper *self) {
    if (self->has_told_ranks || !self->verdict) return;
    self->has_told_ranks = true;
    char packet[1024];
    snprintf(packet, sizeof packet, "%c%s", DLR_PACKET_FAILED, self->verdict + strlen("dlrun: "));
    for (int i = 0; i < self->started; i++)
        if (self->children[i].channel >= 0)
            send(self->children[i].channel, packet, strlen(packet), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void confirm_flush(keeper *self) {
    for (child *rank = self->children; rank < self->children + self->started; rank++) {
        if (rank->awaits_flush && rank->channel >= 0)
            send(rank->channel, &(char){DLR_PACKET_FLUSH}, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
        rank->awaits_flush = false;
    }
}

/* Records the job's failure, as "rank R on HOST" and then the formatted text. */
__attribute__((format(printf, 3, 4))) static void blame(keeper *self, int index, const char *format, ...) {
    char text[DLR_PACKET_SIZE + 64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (asprintf(&self->verdict, "dlrun: rank %d on %s %s\n", self->first_rank + index, self->host, text) < 0)
        process_need(NULL);
    self->culprit = index;
    self->blamed_at = dlr_job_clock();
    self->status = self->children[index].status ? self->children[index].status : 1;
    end_within(self, GRACE);
    /* Under srun or mpirun the line must be out before the rank ends the job, and this process with it. */
    if (self->plan->mode == LAUNCH_TASK) {
        output_announce(self->verdict);
    } else {
        tell_ranks(self);
    }
}

static void read_channel(keeper *self, int index) {
    child *rank = &self->children[index];
    char packet[DLR_PACKET_SIZE];
    while (rank->channel >= 0) {
        ssize_t length = recv(rank->channel, packet, sizeof packet - 1, MSG_DONTWAIT);
        if (length < 0 && errno == ECONNRESET) continue; /* said once, ahead of the packets that are left */
        if (length < 0 && errno == EAGAIN) return;
        if (length <= 0) {
            close(rank->channel);
            rank->channel = -1;
            return;
        }
        packet[length] = '\0';
        self->any_joined = true;
        if (packet[0] == DLR_PACKET_LEFT) rank->has_left = true;
        if (packet[0] == DLR_PACKET_FLUSH) {
            rank->awaits_flush = true;
            output_flush();
        }
        if (packet[0] == DLR_PACKET_STATUS) rank->status = (int)strtol(packet + 1, NULL, 10);
        if (packet[0] != DLR_PACKET_FAILED) continue;
        rank->has_reported = true;
        if (!self->verdict && !self->interrupt) blame(self, index, "failed: %s", packet + 1);
    }
}

static void judge_death(keeper *self, int index, int number) {
    if (self->plan->mode == LAUNCH_TASK && number == self->stop_signal) {
        /* This is how mpirun ends the other ranks after a failure, so it is no news. */
        self->status = 128 + number;
        return;
    }
    /* A rank that lost this one may have said so before the death was seen here. */
    bool outranks_report = self->plan->mode == LAUNCH_HOST && !self->was_killed &&
                           !self->children[index].has_reported && dlr_job_clock() < self->blamed_at + MOMENT;
    if (self->verdict && !outranks_report) return;
    blame(self, index, "was killed by %s", process_signal_text(number));
    self->status = 128 + number;
    self->was_killed = true;
}

static void judge_exit(keeper *self, int index, int status) {
    bool is_orderly = self->children[index].has_left && (status == 0 || status == LAUNCH_STATUS_STOPPED);
    if (self->verdict) {
        if (index == self->culprit && status != 0 && status != LAUNCH_STATUS_STOPPED) self->status = status;
    } else if (is_orderly) {
        if (status != 0) self->status = status;
    } else if (status == 0) {
        if (self->deserter < 0) self->deserter = index;
    } else {
        blame(self, index, "exited with status %d", status);
        self->status = status;
    }
}

static void reap(keeper *self) {
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        int index = 0;
        while (index < self->started && self->children[index].process != ended) index++;
        if (index == self->started) continue; /* an orphan that was adopted */
        self->children[index].process = 0;
        self->running--;
        read_channel(self, index);
        if (self->interrupt) continue;
        if (self->plan->mode == LAUNCH_SPREAD) {
            self->status = process_exit_status(status);
        } else if (WIFSIGNALED(status)) {
            judge_death(self, index, WTERMSIG(status));
        } else {
            judge_exit(self, index, WEXITSTATUS(status));
        }
    }
}

static void interrupt(keeper *self, int number) {
    if (self->interrupt) return;
    self->interrupt = number;
    if (!self->verdict) self->status = 128 + number;
    bool spreads = self->plan->mode == LAUNCH_SPREAD;
    signal_children(self, spreads ? SIGTERM : number);
    end_within(self, spreads ? LAUNCHER_GRACE : number == SIGKILL ? 0 : MOMENT);
}

static void read_signals(keeper *self) {
    for (struct signalfd_siginfo signal; read(self->signals, &signal, sizeof signal) == sizeof signal;) {
        int number = (int)signal.ssi_signo;
        if (number == SIGTERM || number == SIGUSR1 || number == SIGUSR2) {
            self->stop_signal = number;
            /* On SIGTERM srun and mpirun kill their ranks, but they pass SIGUSR1 on. */
            signal_children(self, self->plan->mode == LAUNCH_SPREAD && number == SIGTERM ? SIGUSR1 : number);
        } else if (number != SIGCHLD) {
            interrupt(self, number);
        }
    }
}

static void lose_front(keeper *self) {
    close(self->front);
    self->front = -1;
    if (self->plan->mode == LAUNCH_TASK && !self->verdict) {
        /* To srun and mpirun that process was the rank. If they are killing the whole job, this one is next. */
        poll(NULL, 0, (int)(MOMENT * 1000));
        blame(self, 0, "was killed");
    }
    interrupt(self, SIGKILL);
}

static void wait_for_news(keeper *self, struct pollfd *waits) {
    waits[0] = (struct pollfd){.fd = self->signals, .events = POLLIN};
    waits[1] = (struct pollfd){.fd = self->front, .events = POLLIN};
    waits[2] = (struct pollfd){.fd = output_event(), .events = POLLIN};
    for (int i = 0; i < self->started; i++)
        waits[3 + i] = (struct pollfd){.fd = self->children[i].channel, .events = POLLIN};
    double left = fmax(0, self->deadline - dlr_job_clock());
    if (poll(waits, (nfds_t)self->started + 3, isinf(left) ? -1 : (int)(left * 1000) + 1) <= 0) return;

    read_signals(self);
    if (waits[1].revents) lose_front(self);
    if (waits[2].revents) {
        eventfd_t count;
        eventfd_read(output_event(), &count);
        tell_ranks(self);
        confirm_flush(self);
    }
    for (int i = 0; i < self->started; i++)
        if (waits[3 + i].revents) read_channel(self, i);
    reap(self);
    if (self->deserter >= 0 && self->any_joined && !self->verdict && !self->interrupt)
        blame(self, self->deserter, "exited early, with status 0, without leaving the job");
}

static size_t count_of(char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

/* The variables of a PMIx server that this process runs under would mislead our own, and its ranks. */
static void forget_outer_server(void) {
    static const char *const prefixes[] = {
        "PMIX_NAMESPACE=",  "PMIX_RANK=",          "PMIX_SERVER_",     "PMIX_DSTORE_",
        "PMIX_GDS_MODULE=", "PMIX_SECURITY_MODE=", "PMIX_PTL_MODULE=", "DLR_CHANNEL="};
    for (size_t i = count_of(environ); i-- > 0;) {
        for (size_t p = 0; p < sizeof prefixes / sizeof *prefixes; p++) {
            if (strncmp(environ[i], prefixes[p], strlen(prefixes[p])) != 0) continue;
            char *name = process_need(strndup(environ[i], strcspn(environ[i], "=")));
            unsetenv(name);
            free(name);
            break;
        }
    }
}

/* A new list of the variables in `first`, then those in `second` that have other names. The strings are shared. */
static char **merge_variables(char *const *first, char *const *second) {
    size_t first_count = count_of(first), count = first_count;
    char **merged = process_need(calloc(first_count + count_of(second) + 1, sizeof *merged));
    for (size_t i = 0; i < first_count; i++) merged[i] = first[i];
    for (; second && *second; second++) {
        size_t length = strcspn(*second, "=") + 1, i = 0;
        while (i < first_count && strncmp(first[i], *second, length) != 0) i++;
        if (i == first_count) merged[count++] = *second;
    }
    return merged;
}

static bool start_child(keeper *self, char *const *environment) {
    int index = self->started, channel[2] = {-1, -1};
    process_options options = {.command = self->plan->command, .is_launcher = self->plan->mode == LAUNCH_SPREAD};
    options.streams[0] = index == 0 ? STDIN_FILENO : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (options.streams[0] < 0 || !output_connect(index, options.streams + 1)) return false;
    if (!options.is_launcher && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) != 0) return false;
    char variable[64];
    snprintf(variable, sizeof variable, DLR_CHANNEL_VARIABLE "=%d", channel[1]);
    char **variables = merge_variables((char *[]){options.is_launcher ? NULL : variable, NULL}, environment);
    options.environment = variables;
    options.channel = channel[1];
    pid_t process = process_start(&options);
    free(variables);
    if (process < 0) return false;
    for (int stream = index == 0 ? 1 : 0; stream < 3; stream++) close(options.streams[stream]);
    if (channel[1] >= 0) close(channel[1]);
    self->children[self->started++] = (child){.process = process, .channel = channel[0]};
    self->running++;
    return true;
}

/* As merge_variables, with torchrun's variables for the next rank in front. They last until the next call. */
static char **with_place(const keeper *self, char *const *environment) {
    static char texts[4][32];
    snprintf(texts[0], sizeof *texts, "RANK=%d", self->started);
    snprintf(texts[1], sizeof *texts, "LOCAL_RANK=%d", self->started);
    snprintf(texts[2], sizeof *texts, "WORLD_SIZE=%d", self->plan->count);
    snprintf(texts[3], sizeof *texts, "LOCAL_WORLD_SIZE=%d", self->plan->count);
    return merge_variables((char *[]){texts[0], texts[1], texts[2], texts[3], NULL}, environment);
}

static bool start_children(keeper *self) {
    const launch_plan *plan = self->plan;
    if (plan->mode != LAUNCH_TASK) forget_outer_server();
    char **inherited = merge_variables(environ, NULL);
    bool ok = plan->mode != LAUNCH_HOST || server_start(plan->count);
    while (ok && self->started < plan->count) {
        char **own = plan->mode == LAUNCH_HOST ? server_environment(self->started) : NULL;
        ok = own || plan->mode != LAUNCH_HOST;
        char **placed = own ? with_place(self, own) : NULL;
        char **environment = merge_variables(placed, inherited);
        free(placed);
        if (ok && !(start_child(self, environment) && (self->started < plan->count || output_start()))) {
            fprintf(stderr, "dlrun: cannot start %s: %s\n", plan->command[0], strerror(errno));
            ok = false;
        }
        free(environment);
    }
    free(inherited);
    return ok;
}

/* Each rank takes four descriptors here. */
static void allow_descriptors(int ranks) {
    struct rlimit limit;
    rlim_t wanted = 4 * (rlim_t)ranks + 256;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* Waits for the last output to be taken: as long as the reader likes, unless the job is being interrupted. */
static void finish_output(keeper *self, struct pollfd *waits) {
    bool is_first_to_say = self->plan->mode == LAUNCH_HOST && !(self->was_killed && self->status == 128 + SIGPIPE);
    output_finish(is_first_to_say ? self->verdict : NULL);
    self->started = 0;
    self->deserter = -1;
    self->stop_signal = 0;
    self->deadline = INFINITY;
    while (!output_has_finished() && dlr_job_clock() < self->deadline) {
        if (self->interrupt || self->stop_signal) end_within(self, GRACE);
        wait_for_news(self, waits);
    }
    if (self->status == 0 && !(output_has_finished() && output_is_complete())) {
        if (output_has_finished()) fputs("dlrun: cannot write to standard output\n", stderr);
        self->status = 1;
    }
}

/* srun, unless it was given -K, lets the other tasks go on. */
static void end_step(const keeper *self) {
    const char *nodes = getenv("SLURM_STEP_NUM_NODES");
    if (self->verdict && nodes && strcmp(nodes, "1") != 0) {
        /* On the other nodes MPI complains at length about the lost rank. The cause should come after that. */
        poll(NULL, 0, (int)(MOMENT * 1000));
        fprintf(stderr, "%.*s\n", (int)strcspn(self->verdict, "\n"), self->verdict);
    }
    server_abort_step(self->status);
}

int keeper_run(const launch_plan *plan, const sigset_t *signals, int front) {
    prctl(PR_SET_NAME, "dlrun-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGPIPE, SIG_IGN);
    allow_descriptors(plan->count);
    keeper self = {.plan = plan, .front = front, .deserter = -1, .culprit = -1, .deadline = INFINITY};
    self.signals = signalfd(-1, signals, SFD_NONBLOCK | SFD_CLOEXEC);
    self.children = process_need(calloc((size_t)plan->count, sizeof *self.children));
    struct pollfd *waits = process_need(calloc((size_t)plan->count + 3, sizeof *waits));
    if (plan->mode == LAUNCH_TASK) self.first_rank = dlr_job_start().rank;
    dlr_job_host_name(self.host);
    output_prepare(&(output_options){.children = plan->count,
                                     .first_rank = self.first_rank,
                                     .tagged = plan->tag_output && plan->mode != LAUNCH_SPREAD,
                                     .shared = plan->mode == LAUNCH_TASK,
                                     .repeats_failure = plan->mode == LAUNCH_SPREAD});

    bool has_started = start_children(&self);
    while (has_started && self.running > 0 && dlr_job_clock() < self.deadline) wait_for_news(&self, waits);
    if (!has_started) self.status = LAUNCH_STATUS_NOT_STARTED;
    bool has_failed = self.status != 0 && self.status != LAUNCH_STATUS_STOPPED;
    /* What the ranks of a job that went well left running, such as a plot's viewer, is meant to stay. */
    if (has_failed) {
        signal_children(&self, SIGKILL);
        process_end_descendants();
    }
    if (has_started) finish_output(&self, waits);
    if (has_failed && plan->mode == LAUNCH_TASK && dlr_job_start().has_slurm_server) end_step(&self);
    free(waits);
    free(self.children);
    return self.status;
}
