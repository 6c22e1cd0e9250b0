/* Behaviour that a counter must handle, selected by the first argument. For x86-64. */
#include <emmintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "roofline_events.h"

static void add_numbers(const char *region, int count) {
    volatile double sum = 0;
    ROOFLINE_EVENTS_START_REGION(region);
    for (int i = 0; i < count; i++) sum += 1;
    ROOFLINE_EVENTS_STOP_REGION(region);
}

int main(int argc, char **argv) {
    ROOFLINE_EVENTS_INIT;
    if (!strcmp(argv[1], "avx512")) {
        /* Only in the counted run, so that the processor need not support it. */
        if (getenv("PERFGROVE_COUNT")) __asm__ volatile("vaddpd %zmm0, %zmm0, %zmm0");
        add_numbers("sum", 1);
    } else if (!strcmp(argv[1], "nested")) {
        ROOFLINE_EVENTS_START_REGION("outer");
        add_numbers("inner", 1);
    } else if (!strcmp(argv[1], "frequent")) {
        for (int call = 0; call < 200001; call++) add_numbers("sum", 1);
    } else if (!strcmp(argv[1], "fork")) {
        add_numbers("sum", 1000);
        if (fork() == 0) _exit(0);
        wait(NULL);
    } else {
        int count = 0;
        if (scanf("%d", &count) != 1) return 1;
        for (int call = 0; call < 3; call++) add_numbers("a, \"b\"/é", count), add_numbers("second", 7);
        for (int call = getenv("PERFGROVE_COUNT") ? 1 : 2; call > 0; call--) add_numbers("adaptive", 1);

        double *output = malloc(1 << 22);
        ROOFLINE_EVENTS_START_REGION("stream");
        for (int i = 0; i < 1 << 19; i += 2) _mm_stream_pd(output + i, _mm_set1_pd(1));
        ROOFLINE_EVENTS_STOP_REGION("stream");

        /* mov ecx, 0x10000; loop to itself; ret */
        void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, "\xb9\x00\x00\x01\x00\xe2\xfe\xc3", 8);
        ROOFLINE_EVENTS_START_REGION("generated");
        ((void (*)(void))code)();
        ROOFLINE_EVENTS_STOP_REGION("generated");
    }
    ROOFLINE_EVENTS_FINALIZE;
    return 0;
}
