/* Named regions for a roofline, in C and C++. Part of perfgrove.
 *
 * Initialise and finalise in serial code. Start and stop a region in each thread that works in it.
 * Threads are matched by the region's name, and regions do not nest. A region has the flops and bytes
 * that the program declares, or those that `perfgrove count` counts.
 *
 * Finalising writes regions.csv, or the file that the variable PERFGROVE_REGIONS names.
 */
#ifndef PERFGROVE_ROOFLINE_EVENTS_H
#define PERFGROVE_ROOFLINE_EVENTS_H

#ifdef __cplusplus
extern "C" {
#endif

void init_perf_roofline_events(void);
void start_perf_roofline_events(const char *region);
void stop_perf_roofline_events(const char *region);
void finalize_perf_roofline_events(void);

/* Adds work to a region, from inside or outside it. All calls of all threads add up, so declare
 * either each thread's share or the total once. `precision` is "fp64", "fp32", "fp16" or NULL. */
void declare_perf_roofline_events(const char *region, double flops, double bytes, const char *precision);

#ifdef __cplusplus
}
#endif

#ifdef ROOFLINE_EVENTS
#define ROOFLINE_EVENTS_INIT init_perf_roofline_events()
#define ROOFLINE_EVENTS_START_REGION(region) start_perf_roofline_events(region)
#define ROOFLINE_EVENTS_STOP_REGION(region) stop_perf_roofline_events(region)
#define ROOFLINE_EVENTS_DECLARE_WORK(region, flops, bytes, precision) \
    declare_perf_roofline_events(region, flops, bytes, precision)
#define ROOFLINE_EVENTS_FINALIZE finalize_perf_roofline_events()
#else
#define ROOFLINE_EVENTS_INIT
#define ROOFLINE_EVENTS_START_REGION(region)
#define ROOFLINE_EVENTS_STOP_REGION(region)
#define ROOFLINE_EVENTS_DECLARE_WORK(region, flops, bytes, precision)
#define ROOFLINE_EVENTS_FINALIZE
#endif

#endif
