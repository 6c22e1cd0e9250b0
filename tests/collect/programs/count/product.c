/* A single-precision matrix product with a transposed operand, in a region with no declared work. */
#include <stdio.h>
#include <stdlib.h>

#include "roofline_events.h"

int main(int argc, char **argv) {
    const size_t n = argc > 1 ? atoi(argv[1]) : 1024;
    float *left = malloc(n * n * sizeof(float)), *right = malloc(n * n * sizeof(float));
    float *product = calloc(n * n, sizeof(float));
    ROOFLINE_EVENTS_INIT;
    for (size_t index = 0; index < n * n; index++) left[index] = index % 7 * 0.5f, right[index] = 2;
#pragma omp parallel
    {
        ROOFLINE_EVENTS_START_REGION("product");
#pragma omp for
        for (size_t row = 0; row < n; row++)
            for (size_t column = 0; column < n; column++) {
                float sum = 0;
                for (size_t k = 0; k < n; k++) sum += left[row * n + k] * right[column * n + k];
                product[row * n + column] = sum;
            }
        ROOFLINE_EVENTS_STOP_REGION("product");
    }
    printf("%g\n", product[n * n - 1]);
    ROOFLINE_EVENTS_FINALIZE;
    return 0;
}
