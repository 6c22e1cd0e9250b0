/* The workload of the perf and Callgrind samples: a shared callee, recursion, a thread and a child process. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static long size;

static inline __attribute__((always_inline)) double average(double left, double right) {
  return 0.5 * (left + right);
}

__attribute__((noinline)) double smooth(double *values, int sweep_count) {
  for (int sweep = 0; sweep < sweep_count; sweep++)
    for (long i = 1; i < size - 1; i++) values[i] = average(values[i - 1], values[i + 1]);
  return values[size / 2];
}

__attribute__((noinline)) double *allocate_grid(void) {
  double *values = malloc(size * sizeof *values);
  for (long i = 0; i < size; i++) values[i] = i % 7;
  return values;
}

__attribute__((noinline)) double run_cycle(double *values, int level) {
  return level ? smooth(values, 4) + run_cycle(values, level - 1) : 0;
}

__attribute__((noinline)) void *run_worker(void *argument) {
  printf("%g\n", smooth(allocate_grid(), 8));
  return argument;
}

int main(int argc, char **argv) {
  size = atol(argv[1]);
  if (argc > 2 && fork() == 0) return run_worker(NULL) != NULL;
  pthread_t thread;
  pthread_create(&thread, NULL, run_worker, NULL);
  double *values = allocate_grid();
  printf("%g\n", smooth(values, 2) + run_cycle(values, 4));
  pthread_join(thread, NULL);
  wait(NULL);
}
