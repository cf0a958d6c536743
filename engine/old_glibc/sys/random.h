/* glibc has getrandom() from 2.25. The kernel of a system with an older one may lack it too. */
#ifndef DLR_OLD_GLIBC_RANDOM_H
#define DLR_OLD_GLIBC_RANDOM_H

#include <fcntl.h>
#include <unistd.h>

#define GRND_NONBLOCK 1U

static inline ssize_t getrandom(void *buffer, size_t bytes, unsigned flags) {
    (void)flags;
    int device = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (device < 0) return -1;
    ssize_t count = read(device, buffer, bytes);
    close(device);
    return count;
}

#endif
