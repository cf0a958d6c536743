/* For the doubles' own specs. A violation ends the process and staging lasts as long, so each trial is a child. */
#ifndef DLR_DOUBLE_APART_H
#define DLR_DOUBLE_APART_H

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

/* In the child, in place of cmocka's assertions. */
#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), _exit(1)))
#define OK(call) EXPECT((call) == 0)

/* The statements must run to their end; or must end the process, saying `text`. */
#define PASSES(...) REJECTS(NULL, __VA_ARGS__)
#define REJECTS(text, ...) \
    do { \
        int output; \
        pid_t child = start_child(&output); \
        if (!child) { \
            set_up(); \
            __VA_ARGS__; \
            _exit(0); \
        } \
        judge_child(child, output, text, __LINE__); \
    } while (0)

static inline pid_t start_child(int *output) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        dup2(ends[1], STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        /* cmocka's handlers would go on to the next test, in the child. */
        const int faults[] = {SIGSEGV, SIGILL, SIGBUS, SIGFPE, SIGSYS};
        for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) signal(faults[i], SIG_DFL);
    }
    close(ends[1]);
    *output = ends[0];
    return child;
}

static inline void judge_child(pid_t child, int output, const char *text, int line) {
    static char said[1 << 16];
    FILE *file = fdopen(output, "r");
    said[fread(said, 1, sizeof said - 1, file)] = 0;
    fclose(file);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (text ? !status || !strstr(said, text) : status)
        fail_msg("line %d: expected %s, got status %d and: %s", line, text ? text : "success", status, said);
}

#endif
