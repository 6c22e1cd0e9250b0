/* Usage: triad LENGTH REPETITIONS. The region is opened in serial code, around a parallel loop.
 * Under MPI, rank r works on (r + 1) * LENGTH elements. */
#include <stdio.h>
#include <stdlib.h>

#include "roofline_events.h"

__attribute__((noinline)) void compute_triad(long n, double *restrict a, double *b, double *c) {
#pragma omp parallel for
    for (long i = 0; i < n; i++) a[i] = b[i] + 3.0 * c[i];
}

int main(int argc, char **argv) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    const long n = atol(argv[1]) * (rank ? atoi(rank) + 1 : 1);
    double *a = malloc(3 * n * sizeof(double)), *b = a + n, *c = b + n;
    for (long i = 0; i < n; i++) a[i] = b[i] = c[i] = 1;
    ROOFLINE_EVENTS_INIT;
    for (int repetition = atoi(argv[2]); repetition > 0; repetition--) {
        ROOFLINE_EVENTS_START_REGION("triad");
        compute_triad(n, a, b, c);
        ROOFLINE_EVENTS_STOP_REGION("triad");
    }
    ROOFLINE_EVENTS_FINALIZE;
    printf("%g\n", a[n - 1]);
    return 0;
}
