/* Makes the calls that its arguments encode: i init, f finalize, +NAME start, -NAME stop,
 * wNAME declare 10 flops and 20 bytes, nNAME declare negative work, tNAME a thread that spends
 * 20 ms in the region, and is joined. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <time.h>

#include "roofline_events.h"

static void *sleep_in_region(void *name) {
    struct timespec duration = {0, 20000000};
    start_perf_roofline_events((char *)name);
    nanosleep(&duration, NULL);
    stop_perf_roofline_events((char *)name);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    for (int index = 1; index < argc; index++) {
        char *name = argv[index] + 1;
        switch (argv[index][0]) {
        case 'i': init_perf_roofline_events(); break;
        case 'f': finalize_perf_roofline_events(); break;
        case '+': start_perf_roofline_events(name); break;
        case '-': stop_perf_roofline_events(name); break;
        case 'w': declare_perf_roofline_events(name, 10, 20, NULL); break;
        case 'n': declare_perf_roofline_events(name, -5, 20, NULL); break;
        case 't': pthread_create(&thread, NULL, sleep_in_region, name), pthread_join(thread, NULL); break;
        }
    }
    return 0;
}
