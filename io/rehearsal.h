/* Trying out a call that bad input can make crash or spin inside another library. */
#ifndef DLR_IO_REHEARSAL_H
#define DLR_IO_REHEARSAL_H

#include <stdbool.h>

/* Runs `action` in a child process, and returns false if it crashed or used up two seconds of processor time. What it
 * does to memory stays in the child. Returns true if no child can be made. */
bool dlr_rehearse(void (*action)(void *argument), void *argument);

#endif
