/* One n by n matrix product by the BLAS library. */
#include <stdlib.h>

#include "roofline_events.h"

void dgemm_(char *, char *, int *, int *, int *, double *, double *, int *, double *, int *, double *,
            double *, int *);

int main(int argc, char **argv) {
    int n = atoi(argv[1]);
    double one = 1, zero = 0, *a = calloc(3 * n * n, sizeof(double)), *b = a + n * n, *c = b + n * n;
    for (int i = 0; i < n * n; i++) a[i] = b[i] = 1;
    ROOFLINE_EVENTS_INIT;
    ROOFLINE_EVENTS_START_REGION("dgemm");
    dgemm_("N", "N", &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n);
    ROOFLINE_EVENTS_STOP_REGION("dgemm");
    ROOFLINE_EVENTS_FINALIZE;
    return c[0] != n;
}
