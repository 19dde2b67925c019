// Stands in for the SDK's header: a clock that counts whole microseconds, at 1.5 GHz.
#pragma once
#include <stdint.h>
#include <time.h>

#ifdef TEST_CLOCK_NS
extern uint64_t TEST_CLOCK_NS;
inline uint64_t clock_ns() { return TEST_CLOCK_NS; }
#else
inline uint64_t clock_ns() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}
#endif

inline uint64_t HAP_perf_get_time_us() { return clock_ns() / 1000; }
inline uint64_t HAP_perf_get_pcycles() { return clock_ns() * 3 / 2; }
