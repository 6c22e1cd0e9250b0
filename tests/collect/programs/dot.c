/* A dot product of the given length, distributed over the MPI ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "roofline_events.h"

int main(int argc, char **argv) {
    int ranks;
    double local_sum = 0, total;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const long count = (long)atof(argv[1]) / ranks;
    double *x = malloc(count * sizeof *x);
    for (long i = 0; i < count; i++) x[i] = 2;

    ROOFLINE_EVENTS_INIT;
    ROOFLINE_EVENTS_START_REGION("dot");
    for (long i = 0; i < count; i++) local_sum += x[i] * x[i];
    MPI_Allreduce(&local_sum, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    ROOFLINE_EVENTS_STOP_REGION("dot");
    ROOFLINE_EVENTS_DECLARE_WORK("dot", 2.0 * count, 8.0 * count, "fp64");
    ROOFLINE_EVENTS_FINALIZE;

    printf("%.0f\n", total);
    free(x);
    return MPI_Finalize();
}
