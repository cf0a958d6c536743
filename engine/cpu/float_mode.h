/* Denormal numbers, over each of which many processors take a hundred cycles. A kernel that does much arithmetic with
 * each value counts them as zero, and then restores the caller's mode; the pool's workers follow their caller. */
#ifndef DLR_CPU_FLOAT_MODE_H
#define DLR_CPU_FLOAT_MODE_H

#include "instr.h"

typedef uint64_t dlr_float_mode;

#if defined(__x86_64__)
enum { DLR_FLUSH_DENORMALS = 0x8040 }; /* as results, and as operands */
static inline dlr_float_mode dlr_get_float_mode(void) { return __builtin_ia32_stmxcsr(); }
static inline void dlr_set_float_mode(dlr_float_mode mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { DLR_FLUSH_DENORMALS = 1 << 24 };
static inline dlr_float_mode dlr_get_float_mode(void) {
    dlr_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void dlr_set_float_mode(dlr_float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
enum { DLR_FLUSH_DENORMALS = 0 };
static inline dlr_float_mode dlr_get_float_mode(void) { return 0; }
static inline void dlr_set_float_mode(dlr_float_mode mode) { (void)mode; }
#endif

static inline bool dlr_flushes_denormals(const dlr_instr *instr) {
    switch (instr->kernel) {
    case DLR_KERNEL_MATMUL:
    case DLR_KERNEL_CONV:
    case DLR_KERNEL_CONV_DATA:
    case DLR_KERNEL_CONV_WEIGHT:
    case DLR_KERNEL_POOLED_DATA:
    case DLR_KERNEL_POOLED_WEIGHT:
    case DLR_KERNEL_MOMENTS:
    case DLR_KERNEL_NORMALIZE:
    case DLR_KERNEL_NORMALIZE_SUMS:
    case DLR_KERNEL_NORMALIZE_GRAD:
    case DLR_KERNEL_SOFTMAX:
    case DLR_KERNEL_SOFTMAX_GRAD:
    case DLR_KERNEL_RECURRENT:
    case DLR_KERNEL_RECURRENT_GRAD:
    case DLR_KERNEL_SGD:
    case DLR_KERNEL_ADAM:
    case DLR_KERNEL_RMSPROP:
    case DLR_KERNEL_ADADELTA: return instr->in[0]->dtype != DLR_FLOAT64;
    default: return false;
    }
}

#define DLR_MODE_UNCHANGED UINT64_MAX

/* Sets this thread's mode for a routine of `instr`. Give the result to dlr_restore_float_mode() afterwards. */
static inline dlr_float_mode dlr_enter_float_mode(const dlr_instr *instr) {
    if (!dlr_flushes_denormals(instr)) return DLR_MODE_UNCHANGED;
    dlr_float_mode earlier = dlr_get_float_mode();
    dlr_set_float_mode(earlier | DLR_FLUSH_DENORMALS);
    return earlier;
}

static inline void dlr_restore_float_mode(dlr_float_mode earlier) {
    if (earlier != DLR_MODE_UNCHANGED) dlr_set_float_mode(earlier);
}

#endif
