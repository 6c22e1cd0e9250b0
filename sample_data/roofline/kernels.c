/* Four OpenMP kernels in named regions. README.md has the commands that made regions.csv from it. */
#include <stdio.h>
#include <stdlib.h>

#include "roofline_events.h"

enum { SIDE = 5000, N = SIDE * SIDE, ORDER = 600, STEPS = 5 };

int main(void) {
    double *a = malloc(N * sizeof *a), *b = malloc(N * sizeof *b), *c = malloc(N * sizeof *c), sum = 0;
    if (!a || !b || !c) return 1;
#pragma omp parallel for
    for (int i = 0; i < N; i++) a[i] = 0, b[i] = 1, c[i] = 2;

    ROOFLINE_EVENTS_INIT;
    for (int step = 0; step < STEPS; step++) {
#pragma omp parallel
        {
            ROOFLINE_EVENTS_START_REGION("triad");
#pragma omp for
            for (int i = 0; i < N; i++) a[i] = b[i] + 0.5 * c[i];
            ROOFLINE_EVENTS_STOP_REGION("triad");

            ROOFLINE_EVENTS_START_REGION("dot");
#pragma omp for reduction(+ : sum)
            for (int i = 0; i < N; i++) sum += a[i] * b[i];
            ROOFLINE_EVENTS_STOP_REGION("dot");

            ROOFLINE_EVENTS_START_REGION("stencil");
#pragma omp for
            for (int i = SIDE; i < N - SIDE; i++) a[i] = 0.25 * (b[i - 1] + b[i + 1] + b[i - SIDE] + b[i + SIDE]);
            ROOFLINE_EVENTS_STOP_REGION("stencil");

            ROOFLINE_EVENTS_START_REGION("matmul");
#pragma omp for
            for (int i = 0; i < ORDER; i++)
                for (int k = 0; k < ORDER; k++)
                    for (int j = 0; j < ORDER; j++) a[i * ORDER + j] += b[i * ORDER + k] * c[k * ORDER + j];
            ROOFLINE_EVENTS_STOP_REGION("matmul");
        }
        /* The bytes are the least that each kernel must move: every array once in each direction used. */
        ROOFLINE_EVENTS_DECLARE_WORK("triad", 2.0 * N, 24.0 * N, "fp64");
        ROOFLINE_EVENTS_DECLARE_WORK("dot", 2.0 * N, 16.0 * N, "fp64");
        ROOFLINE_EVENTS_DECLARE_WORK("stencil", 4.0 * (N - 2 * SIDE), 16.0 * (N - SIDE), "fp64");
        ROOFLINE_EVENTS_DECLARE_WORK("matmul", 2.0 * ORDER * ORDER * ORDER, 32.0 * ORDER * ORDER, "fp64");
    }
    ROOFLINE_EVENTS_FINALIZE;

    printf("%g %g\n", sum, a[0]);
    return 0;
}
