/* Multiplies two n by n matrices with OpenMP. Each thread declares its own rows. Also valid C++. */
#include <stdio.h>
#include <stdlib.h>

#include "roofline_events.h"

int main(int argc, char **argv) {
    const int n = argc > 1 ? atoi(argv[1]) : 96;
    double *a = (double *)calloc(3 * (size_t)n * n, sizeof(double)), *b = a + n * n, *c = b + n * n;
    for (int i = 0; i < n * n; i++) a[i] = 1, b[i] = 2;

    ROOFLINE_EVENTS_INIT;
#pragma omp parallel
    {
        ROOFLINE_EVENTS_START_REGION("matmul");
#pragma omp for
        for (int i = 0; i < n; i++) {
            for (int k = 0; k < n; k++)
                for (int j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * b[k * n + j];
            ROOFLINE_EVENTS_DECLARE_WORK("matmul", 2.0 * n * n, 32.0 * n, "fp64");
        }
        ROOFLINE_EVENTS_STOP_REGION("matmul");
    }
    ROOFLINE_EVENTS_FINALIZE;

    printf("%.0f\n", c[n * n - 1]);
    free(a);
    return 0;
}
