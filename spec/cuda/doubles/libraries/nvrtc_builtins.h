/* What NVRTC gives a program without being asked, as far as ours use it, for the host's C++ compiler. */
#define DLR_HOST_KERNELS
#define __device__
#define __global__
#define NULL nullptr

typedef decltype(sizeof 0) size_t;

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned first = 1) : x(first), y(1), z(1) {}
};

extern "C" struct dlr_double_place { dim3 thread, block, block_size, grid_size; } dlr_double_place;
#define threadIdx dlr_double_place.thread
#define blockIdx dlr_double_place.block
#define blockDim dlr_double_place.block_size
#define gridDim dlr_double_place.grid_size

#define memcpy __builtin_memcpy
#define fabsf __builtin_fabsf
#define copysignf __builtin_copysignf

#define OF_ONE(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define OF_TWO(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
/* clang-format off */
OF_ONE(fabs) OF_ONE(sqrt) OF_ONE(exp) OF_ONE(expm1) OF_ONE(log) OF_ONE(log1p) OF_ONE(log2) OF_ONE(log10) OF_ONE(sin)
OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(sinh) OF_ONE(cosh) OF_ONE(tanh) OF_ONE(erf)
OF_ONE(erfc) OF_ONE(floor) OF_ONE(ceil) OF_ONE(nearbyint) OF_ONE(trunc)
OF_TWO(fmod) OF_TWO(pow) OF_TWO(atan2) OF_TWO(copysign)

inline float __int_as_float(int bits) { float value; memcpy(&value, &bits, sizeof value); return value; }
inline float __fmul_rn(float a, float b) { volatile float rounded = a * b; return rounded; }
inline double __dmul_rn(double a, double b) { volatile double rounded = a * b; return rounded; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned)((unsigned long long)a * b >> 32); }
/* clang-format on */

template <typename Arguments> Arguments dlr_double_arguments_of(void (*)(Arguments));

/* What runtime/modules.c looks for beside a kernel. */
#define DLR_DOUBLE_EXPORT(kernel) \
    using dlr_double_arguments = decltype(dlr_double_arguments_of(kernel)); \
    extern "C" const size_t dlr_double_argument_bytes = sizeof(dlr_double_arguments); \
    extern "C" void dlr_double_enter(void (*)(), const void *given) { kernel(*(const dlr_double_arguments *)given); }
