/* On x86-64, libdlrun_serve.a calls these for float64. A static glibc has three or four versions of each plain
 * function, with a table each, which come to 230 kB; the long double ones are a few instructions. */
#include <math.h>

double dlr_compact_acos(double x) { return (double)acosl(x); }
double dlr_compact_asin(double x) { return (double)asinl(x); }
double dlr_compact_atan(double x) { return (double)atanl(x); }
double dlr_compact_atan2(double y, double x) { return (double)atan2l(y, x); }
double dlr_compact_tan(double x) { return (double)tanl(x); }
