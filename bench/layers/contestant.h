/* What main.c times. Each of engine.c, onednn.c and machine.c makes a program with it. */
#ifndef DLR_BENCH_CONTESTANT_H
#define DLR_BENCH_CONTESTANT_H

#include <stdint.h>

/* Starts up, and prints a line with its name and version. */
void contestant_start(void);
/* Drops the last job and prepares this one, whose numbers are described in layer.h or machine.c. */
void contestant_set_up(const char *kind, const int64_t *numbers);
void contestant_run(void);

/* Ends the program with this message. */
_Noreturn void give_up(const char *what, const char *why);

#endif
