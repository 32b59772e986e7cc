#include "common/resident_memory.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "common/fields.h"

namespace attnops::bench {
namespace {

/// /proc gives sizes in KiB.
std::optional<double> proc_bytes(const char* path, std::string_view name) {
  const std::optional<std::string> text = find_field(std::ifstream(path), name);
  return text ? std::optional(std::stod(*text) * 1024) : std::nullopt;
}

/// Drops the allocator's free pages, and restarts the high-water mark from what is left.
bool reset_high_water_mark() {
#ifdef __GLIBC__
  malloc_trim(0);
  return static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);
#else
  return false;
#endif
}

}  // namespace

std::optional<double> peak_rise_bytes(const Call& call) {
  if (!reset_high_water_mark()) {
    return std::nullopt;
  }
  const std::optional<double> before = proc_bytes("/proc/self/status", "VmRSS");
  call();
  const std::optional<double> peak = proc_bytes("/proc/self/status", "VmHWM");
  return before && peak ? std::optional(std::max(*peak - *before, 0.0)) : std::nullopt;
}

double available_bytes() {
  double available =
      proc_bytes("/proc/meminfo", "MemAvailable").value_or(std::numeric_limits<double>::max());
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (double limit = 0; std::ifstream(path) >> limit) {
      available = std::min(available, limit - proc_bytes("/proc/self/status", "VmRSS").value_or(0));
    }
  }
  return available;
}

void settle_allocator() {
  constexpr size_t kJustUnderRecyclingLimit = (32 << 20) - (128 << 10);
  void* volatile block = std::malloc(kJustUnderRecyclingLimit);
  std::free(block);
}

void stop_allocator_caching() {
#ifdef __GLIBC__
  constexpr int kLargestCachedBytes = 64 << 10;
  mallopt(M_MMAP_THRESHOLD, kLargestCachedBytes);
  mallopt(M_TRIM_THRESHOLD, kLargestCachedBytes);
#endif
}

}  // namespace attnops::bench
