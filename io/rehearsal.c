#include "rehearsal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* A crash here must leave no core file and no message, and run none of the host's handlers. */
static void confine(void) {
    prctl(PR_SET_DUMPABLE, 0);
    setrlimit(RLIMIT_CPU, &(struct rlimit){2, 2});
    close(STDERR_FILENO);
    const int fatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGXCPU};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        signal(fatal[i], SIG_DFL);
        sigdelset(&blocked, fatal[i]);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

/* The verdict comes through a pipe, since a host that reaps its children itself would take the exit status. */
bool dlr_rehearse(void (*action)(void *argument), void *argument) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return true;
    char done = 0;
    pid_t child = fork();
    if (child == 0) {
        int report = fcntl(ends[1], F_DUPFD, STDERR_FILENO + 1);
        confine();
        action(argument);
        _exit(write(report, "y", 1) != 1);
    }
    close(ends[1]);
    while (child > 0 && read(ends[0], &done, 1) < 0 && errno == EINTR) continue;
    close(ends[0]);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    return child < 0 || done;
}
