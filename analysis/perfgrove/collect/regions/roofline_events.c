/* The implementation of roofline_events.h. Part of perfgrove. It compiles as C99 and as C++, on POSIX.
 *
 * A usage error never terminates the program. It is reported immediately, and no table is written.
 */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include "roofline_events.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FLOPS, BYTES, FP64, FP32, FP16, AMOUNT_COUNT, CACHE_LINE = 128, MAX_PATH_LENGTH = 4096 };
enum { MONITOR_COMMAND = 0x1202, TOGGLE_COLLECT = 0x43540002, DUMP_STATS_AT = 0x43540003 };
static const char *const precisions[] = {"fp64", "fp32", "fp16"};

typedef struct Region {
    struct Region *next;
    char *name, *start_label;
    long long calls, nanoseconds;
    double amount[AMOUNT_COUNT];
    int has_work;
} Region;

/* The regions of one logical thread. A new thread reuses the state of a terminated one, so that
 * consecutive threads add up in time instead of counting as concurrent. */
typedef struct ThreadState {
    struct ThreadState *next;
    Region *regions, *open, *last_used;
    long long start_ns;
    int is_in_use;
} ThreadState;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t state_key;
static ThreadState *thread_states;
static int is_recording, is_counting, has_error;
static pid_t recording_pid;

static void report_error(const char *format, ...) {
    pthread_mutex_lock(&lock);
    if (!has_error) {
        char text[1024];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof text, format, arguments);
        va_end(arguments);
        fprintf(stderr, "perfgrove regions: error: %s. No table is written.\n", text);
    }
    has_error = 1;
    pthread_mutex_unlock(&lock);
}

static long long read_clock_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Return zeroed memory that shares no cache line with another thread's. */
static void *allocate_aligned(size_t size) {
    void *memory;
    size = (size / CACHE_LINE + 1) * CACHE_LINE;
    return posix_memalign(&memory, CACHE_LINE, size) ? NULL : memset(memory, 0, size);
}

static void release_thread_state(void *memory) {
    ThreadState *state = (ThreadState *)memory;
    if (state->open) report_error("a thread ended inside the region \"%s\"", state->open->name);
    pthread_mutex_lock(&lock);
    state->is_in_use = 0;
    pthread_mutex_unlock(&lock);
}

static ThreadState *get_thread_state(const char *name) {
    ThreadState *state, **slot = &thread_states;
    if (!is_recording || !name || !name[strspn(name, " \t\r\n")]) {
        report_error(is_recording ? "a region has no name"
                                  : "a region is used before init or after finalize");
        return NULL;
    }
    if ((state = (ThreadState *)pthread_getspecific(state_key))) return state;
    pthread_mutex_lock(&lock);
    while (*slot && (*slot)->is_in_use) slot = &(*slot)->next;
    if (!*slot) *slot = (ThreadState *)allocate_aligned(sizeof(ThreadState));
    if ((state = *slot)) state->is_in_use = 1;
    pthread_mutex_unlock(&lock);
    if (!state || pthread_setspecific(state_key, state)) report_error("out of memory");
    return state;
}

/* The search starts at the most recently used region, because programs enter regions cyclically. */
static Region *find_or_add_region(ThreadState *state, const char *name) {
    Region *region, **slot = &state->regions;
    for (region = state->last_used; region; region = region->next)
        if (!strcmp(region->name, name)) return state->last_used = region;
    while (*slot && strcmp((*slot)->name, name)) slot = &(*slot)->next;
    if (!*slot && (*slot = (Region *)allocate_aligned(sizeof(Region) + strlen(name) + 1)))
        (*slot)->name = strcpy((char *)(*slot + 1), name);
    if (!*slot) report_error("out of memory");
    return state->last_used = *slot;
}

/* Valgrind's client request ABI, for `perfgrove count`. The instructions have no effect on a real CPU. */
static void send_valgrind_request(unsigned long code, const char *argument) {
    unsigned long request[6] = {code, (unsigned long)argument, 0, 0, 0, 0};
#if defined(__GNUC__) && defined(__x86_64__)
    __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
                     : : "a"(request) : "rdx", "cc", "memory");
#elif defined(__GNUC__) && defined(__aarch64__)
    __asm__ volatile("mov x4, %0\n ror x12, x12, #3\n ror x12, x12, #13\n ror x12, x12, #51\n"
                     "ror x12, x12, #61\n orr x10, x10, x10"
                     : : "r"(request) : "x3", "x4", "cc", "memory");
#else
    (void)request;
#endif
}

/* Read the rank and job size from the launcher's environment variables. An unknown size is 0. */
static void read_rank(int *rank, int *size) {
    static const char *const variables[][2] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMI_RANK", "PMI_SIZE"},
        {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},              {"PALS_RANKID", ""},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},         {"PMIX_RANK", ""}};
    *rank = 0, *size = 1;
    for (size_t row = 0; row < sizeof variables / sizeof *variables; row++) {
        const char *rank_text = getenv(variables[row][0]), *size_text = getenv(variables[row][1]);
        if (rank_text && (size_text || !*variables[row][1])) {
            *rank = atoi(rank_text), *size = size_text ? atoi(size_text) : 0;
            return;
        }
    }
}

/* Callgrind writes out and resets its counts at each start and stop, under a label. Thread 0 does so for all
 * threads, with the monitor command "dump", so that its region can include the workers of OpenMP or BLAS.
 * Its own instructions outside regions are not collected, which keeps the output small. */
static void mark_init(void) {
    char label[64];
    int rank, size;
    read_rank(&rank, &size);
    snprintf(label, sizeof label, "dump perfgrove init %d", size == 1 ? 0 : rank);
    send_valgrind_request(TOGGLE_COLLECT, NULL);
    send_valgrind_request(DUMP_STATS_AT, label);
}

/* The name is in hexadecimal, so that the label is one word of ASCII. */
static char *build_start_label(const ThreadState *state, const char *name) {
    char *label = (char *)malloc(2 * strlen(name) + 64), *end;
    int thread = 0;
    if (!label) return NULL;
    for (const ThreadState *other = thread_states; other != state; other = other->next) thread++;
    end = label + sprintf(label, "dump perfgrove start %d ", thread);
    for (; *name; name++) end += sprintf(end, "%02x", (unsigned char)*name);
    return label;
}

static void mark_start(const ThreadState *state, Region *region) {
    if (!region->start_label && !(region->start_label = build_start_label(state, region->name))) {
        report_error("out of memory");
        return;
    }
    send_valgrind_request(state == thread_states ? MONITOR_COMMAND : DUMP_STATS_AT, region->start_label);
    if (state == thread_states) send_valgrind_request(TOGGLE_COLLECT, NULL);
}

static void mark_stop(void) {
    int is_thread_0 = pthread_getspecific(state_key) == thread_states;
    if (is_thread_0) send_valgrind_request(TOGGLE_COLLECT, NULL);
    send_valgrind_request(is_thread_0 ? MONITOR_COMMAND : DUMP_STATS_AT, "dump perfgrove stop");
}

static void check_finalized(void) {
    if (is_recording && getpid() == recording_pid) report_error("the program ends without finalize");
}

void init_perf_roofline_events(void) {
    if (is_recording) return;
    if (!recording_pid) {
        if (pthread_key_create(&state_key, release_thread_state)) {
            report_error("there is no thread-specific key left");
            return;
        }
        atexit(check_finalized);
    }
    recording_pid = getpid();
    is_recording = 1;
    is_counting = getenv("PERFGROVE_COUNT") != NULL;
    get_thread_state("the calling thread is thread 0");
    if (is_counting) mark_init();
}

void start_perf_roofline_events(const char *name) {
    ThreadState *state = get_thread_state(name);
    if (!state) return;
    if (state->open) {
        report_error("\"%s\" starts inside \"%s\", and regions cannot nest or overlap", name,
                     state->open->name);
        return;
    }
    state->open = find_or_add_region(state, name);
    state->start_ns = read_clock_ns();
    if (is_counting && state->open) mark_start(state, state->open);
}

void stop_perf_roofline_events(const char *name) {
    if (is_counting) mark_stop();
    long long stop_ns = read_clock_ns();
    ThreadState *state = get_thread_state(name);
    if (!state) return;
    if (!state->open || strcmp(state->open->name, name)) {
        report_error("\"%s\" stops in a thread that is not inside it", name);
        return;
    }
    state->open->nanoseconds += stop_ns - state->start_ns;
    state->open->calls++;
    state->open = NULL;
}

void declare_perf_roofline_events(const char *name, double flops, double bytes, const char *precision) {
    ThreadState *state = get_thread_state(name);
    Region *region = state ? find_or_add_region(state, name) : NULL;
    int column = FP64;
    if (!region) return;
    if (!(flops >= 0 && flops < 1e300 && bytes >= 0 && bytes < 1e300))
        report_error("\"%s\" declares %g flops and %g bytes: did an integer overflow?", name, flops,
                     bytes);
    region->has_work = 1;
    region->amount[FLOPS] += flops;
    region->amount[BYTES] += bytes;
    if (!precision || !*precision) return;
    while (column < AMOUNT_COUNT && strcmp(precision, precisions[column - FP64])) column++;
    if (column < AMOUNT_COUNT)
        region->amount[column] += flops;
    else
        report_error("\"%s\" declares the precision \"%s\", not fp64, fp32 or fp16", name, precision);
}

/* Move work from a thread that declared it, but never entered the region, to the first one that did. */
static void transfer_work(const Region *source) {
    for (ThreadState *state = thread_states; state; state = state->next)
        for (Region *region = state->regions; region; region = region->next)
            if (region->calls && !strcmp(region->name, source->name)) {
                for (int column = 0; column < AMOUNT_COUNT; column++)
                    region->amount[column] += source->amount[column];
                region->has_work = 1;
                return;
            }
    report_error("work is declared for \"%s\", which never started", source->name);
}

/* No number has a decimal point, which the program's locale might turn into a comma. */
static void write_rows(FILE *file, int rank) {
    int thread = 0, has_column[AMOUNT_COUNT] = {1, 1, 0, 0, 0};
    for (ThreadState *state = thread_states; state; state = state->next)
        for (Region *region = state->regions; region; region = region->next)
            for (int column = FP64; column < AMOUNT_COUNT; column++)
                has_column[column] |= region->amount[column] > 0;
    fputs("region,rank,thread,calls,seconds,flops,bytes", file);
    for (int column = FP64; column < AMOUNT_COUNT; column++)
        if (has_column[column]) fprintf(file, ",flops (%s)", precisions[column - FP64]);
    fputc('\n', file);
    for (ThreadState *state = thread_states; state; state = state->next, thread++)
        for (Region *region = state->regions; region; region = region->next) {
            if (!region->calls) continue;
            fputc('"', file);
            for (const char *character = region->name; *character; character++)
                fprintf(file, *character == '"' ? "%c\"" : "%c", *character);
            fprintf(file, "\",%d,%d,%lld,%llde-9", rank, thread, region->calls, region->nanoseconds);
            for (int column = 0; column < AMOUNT_COUNT; column++) {
                if (has_column[column]) fputc(',', file);
                if (column < FP64 ? region->has_work : region->amount[column] > 0)
                    fprintf(file, "%.0f", region->amount[column]);
            }
            fputc('\n', file);
        }
}

static void write_table(void) {
    const char *output_path = getenv("PERFGROVE_REGIONS");
    char path[MAX_PATH_LENGTH + 64], temporary_path[MAX_PATH_LENGTH + 128], suffix[48] = "";
    int rank, size, stem_length, directory_length, failed;
    FILE *file;
    if (!output_path || !*output_path) output_path = "regions.csv";
    if (strlen(output_path) >= MAX_PATH_LENGTH) {
        report_error("PERFGROVE_REGIONS is too long");
        return;
    }
    read_rank(&rank, &size);
    if (size > 1) snprintf(suffix, sizeof suffix, ".rank-%d-of-%d", rank, size);
    if (size < 1) snprintf(suffix, sizeof suffix, ".rank-%d", rank);
    stem_length = (int)strlen(output_path);
    if (stem_length > 4 && !strcmp(output_path + stem_length - 4, ".csv")) stem_length -= 4;
    snprintf(path, sizeof path, "%.*s%s.csv", stem_length, output_path, suffix);
    if (has_error) {
        unlink(path); /* An earlier run's table would be mistaken for this run's. */
        return;
    }
    directory_length = strrchr(path, '/') ? (int)(strrchr(path, '/') - path) + 1 : 0;
    snprintf(temporary_path, sizeof temporary_path, "%.*s.regions-%d-%ld", directory_length, path, rank,
             (long)getpid());
    if ((file = fopen(temporary_path, "w"))) {
        write_rows(file, size > 1 ? rank : 0);
        failed = ferror(file);
        if (!(fclose(file) | failed) && !rename(temporary_path, path)) return;
    }
    report_error("cannot write %s: %s", path, strerror(errno));
    unlink(temporary_path);
}

void finalize_perf_roofline_events(void) {
    if (!is_recording) {
        if (!recording_pid) report_error("finalize is called without init");
        return;
    }
    is_recording = 0;
    if (is_counting) send_valgrind_request(TOGGLE_COLLECT, NULL);
    for (ThreadState *state = thread_states; state; state = state->next) {
        if (state->open) report_error("the region \"%s\" is still open at finalize", state->open->name);
        for (Region *region = state->regions; region; region = region->next)
            if (!region->calls && region->has_work) {
                transfer_work(region);
                memset(region->amount, 0, sizeof region->amount);
            }
    }
    write_table();
}
