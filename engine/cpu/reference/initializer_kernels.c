/* The kernels that only initialisers use; see kernels/optim.h. */
#include "cpu/routine.h"
#include <float.h>
#include <math.h>

static double normal_below(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }

/* The x with normal_below(x) = p, for p up to 1/2. The logarithm of normal_below() is concave and the first guess lies
 * to the left, so Newton's steps rise to the root without overshooting. */
static double lower_quantile(double p) {
    double target = log(fmax(p, DBL_MIN)), x = -sqrt(-2 * target);
    for (int round = 0; round < 20; round++) {
        double below = normal_below(x), density = exp(-0.5 * x * x) * (0.5 * M_2_SQRTPI * M_SQRT1_2);
        double change = (target - log(below)) * below / density;
        x += change;
        if (change < 1e-8) break;
    }
    return x;
}

static void normal_quantile(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    /* Probabilities are precise only near 0, so an interval on the right is drawn as its mirror image. */
    bool mirrored = instr->numbers.num[0] > 0;
    double low = mirrored ? -instr->numbers.num[1] : instr->numbers.num[0];
    double high = mirrored ? -instr->numbers.num[0] : instr->numbers.num[1];
    double first = normal_below(low), width = normal_below(high) - first;
    double *values = instr->out[0]->data;
    for (int64_t i = 0, count = dlr_view_numel(instr->out[0]); i < count; i++) {
        double p = first + width * (mirrored ? 1 - values[i] : values[i]);
        double x = p <= 0.5 ? lower_quantile(p) : -lower_quantile(1 - p);
        x = fmin(fmax(x, low), high);
        values[i] = mirrored ? -x : x;
    }
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int lane = 0; lane < 4; lane++) sum[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++) sum[0] += a[i] * b[i];
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

static void orthonormalize(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    int64_t rows = instr->out[0]->shape[0], columns = instr->out[0]->shape[1];
    double *matrix = instr->out[0]->data;
    for (int64_t r = 0; r < rows; r++) {
        double *row = matrix + r * columns;
        for (const double *earlier = matrix; earlier < row; earlier += columns) {
            double shared = dot(row, earlier, columns);
            for (int64_t c = 0; c < columns; c++) row[c] -= shared * earlier[c];
        }
        double length = fmax(sqrt(dot(row, row, columns)), DBL_MIN);
        for (int64_t c = 0; c < columns; c++) row[c] /= length;
    }
}

DLR_ROUTINES(initializer) = {
    {DLR_KERNEL_NORMAL_QUANTILE, normal_quantile},
    {DLR_KERNEL_ORTHONORMALIZE, orthonormalize},
    {0},
};
