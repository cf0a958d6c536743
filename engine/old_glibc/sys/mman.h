/* glibc has memfd_create() from 2.27. The kernels of the systems with an older one have the call. */
#ifndef DLR_OLD_GLIBC_MMAN_H
#define DLR_OLD_GLIBC_MMAN_H

#include_next <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MFD_CLOEXEC 1U

static inline int memfd_create(const char *name, unsigned flags) {
    return (int)syscall(__NR_memfd_create, name, flags);
}

#endif
