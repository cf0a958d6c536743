/* The operands of the optim kernels. */
#ifndef DLR_KERNELS_OPTIM_H
#define DLR_KERNELS_OPTIM_H

/* The updates read and write the parameter w = out[0] and its state out[1..3], from the gradient in[0]. All have one
 * shape and share no memory. The gradient has the parameter's type; state is float64 if that is, and else float32.
 * State in brackets may be absent, and its line is then left out. Capitals are the numbers below, and a stored value
 * too small to be a normal float becomes zero. Each update starts with g = SIGN * in[0] + DECAY * w, in which a DECAY
 * of 0 adds nothing even to an infinite w.
 *
 * SGD       out = w, [b]           b = MOMENTUM b + INTAKE g, then g = b, or g + MOMENTUM b if attr[0] (Nesterov)
 *                                  w -= RATE g
 * ADAM      out = w, v, m, [top]   v = KEEP v + (1 - KEEP) g^2;  m += INTAKE (g - m)
 *                                  top = max(top, v), which then stands for v
 *                                  w = SHRINK w - RATE m / (CORRECTION sqrt(v) + EPSILON)
 * RMSPROP   out = w, v, [b], [m]   v = KEEP v + (1 - KEEP) g^2
 *                                  m += (1 - KEEP) (g - m), and max(v - m^2, 0) then stands for v
 *                                  g /= sqrt(v) + EPSILON
 *                                  b = MOMENTUM b + g, then g = b
 *                                  w -= RATE g
 * ADADELTA  out = w, v, u          v = KEEP v + (1 - KEEP) g^2;  g *= sqrt(u + EPSILON) / sqrt(v + EPSILON)
 *                                  u = KEEP u + (1 - KEEP) g^2;  w -= RATE g
 *
 * These two serve initialisers, and rewrite a row-major float64 out[0]:
 * NORMAL_QUANTILE  Each value in [0, 1) becomes that quantile of the standard normal limited to [num[0], num[1]].
 * ORTHONORMALIZE   Gram-Schmidt over the rows of a matrix that has no more rows than columns. */
#define DLR_OPTIM_KERNELS(X) X(SGD) X(ADAM) X(RMSPROP) X(ADADELTA) X(NORMAL_QUANTILE) X(ORTHONORMALIZE)

typedef enum dlr_update_number {
    DLR_UPDATE_SIGN,
    DLR_UPDATE_DECAY,
    DLR_UPDATE_RATE,
    DLR_UPDATE_MOMENTUM,
    DLR_UPDATE_INTAKE,
    DLR_UPDATE_KEEP,
    DLR_UPDATE_EPSILON,
    DLR_UPDATE_CORRECTION,
    DLR_UPDATE_SHRINK
} dlr_update_number;

enum { DLR_UPDATE_OUTPUTS = 4 };

#endif
