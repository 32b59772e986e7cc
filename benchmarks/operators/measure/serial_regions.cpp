#include "operators/measure/serial_regions.h"

#include <dlfcn.h>

#include <utility>

namespace {

thread_local double* seconds_in_regions = nullptr;

}  // namespace

/// Every parallel region that GCC compiles starts here, and a program's own definition wins.
extern "C" [[gnu::visibility("default")]] void
GOMP_parallel(  // NOLINT(readability-identifier-naming)
    void (*body)(void*), void* data, unsigned threads, unsigned flags) {
  static const auto start_region =
      reinterpret_cast<decltype(&GOMP_parallel)>(dlsym(RTLD_NEXT, "GOMP_parallel"));
  // A region within a region is not counted again.
  if (double* seconds = std::exchange(seconds_in_regions, nullptr)) {
    *seconds += attnops::bench::seconds_of([&] { start_region(body, data, 1, flags); });
    seconds_in_regions = seconds;
  } else {
    start_region(body, data, threads, flags);
  }
}

namespace attnops::bench {

RegionTimes time_with_serial_regions(const Call& call) {
  struct Stop {
    ~Stop() { seconds_in_regions = nullptr; }
  } stop;
  RegionTimes times;
  seconds_in_regions = &times.inside;
  const double total = seconds_of(call);
  return {times.inside, total - times.inside};
}

}  // namespace attnops::bench
