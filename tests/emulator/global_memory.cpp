#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <cstring>
#include <map>
#include <mutex>

#include "emulator/memory.h"

namespace attnops::emulator {
namespace {

/// Larger allocations are sparse ones for testing offsets: only their bounds are checked.
constexpr size_t kMostTrackedBytes = size_t{64} << 20;

/// Records each allocation's exact extent.
class TrackingAllocator final : public c10::Allocator {
 public:
  /// Never destroyed, since tensors may outlive any static object.
  static TrackingAllocator& instance() {
    static auto* allocator = new TrackingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    if (bytes > 0) {
      std::memset(data, 0xFF, bytes <= kMostTrackedBytes ? bytes : 0);
      const std::scoped_lock lock(mutex_);
      sizes_[reinterpret_cast<uintptr_t>(data)] = bytes;
    }
    return {data, data, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  /// {start, bytes} of the last allocation that starts no later than `address`.
  std::pair<uintptr_t, size_t> before(uintptr_t address) {
    const std::scoped_lock lock(mutex_);
    const auto after = sizes_.upper_bound(address);
    return after == sizes_.begin() ? std::pair<const uintptr_t, size_t>{} : *std::prev(after);
  }

 private:
  static void release(void* data) {
    const std::scoped_lock lock(instance().mutex_);
    instance().sizes_.erase(reinterpret_cast<uintptr_t>(data));
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::map<uintptr_t, size_t> sizes_;
};

[[maybe_unused]] const bool kIsInstalled =
    (c10::SetCPUAllocator(&TrackingAllocator::instance(), /*priority=*/100), true);

/// An allocation that the current launch has touched.
struct Region {
  uintptr_t start;
  size_t bytes;
  std::vector<uint32_t> writers;  // a block's number for every 2 bytes, once any is written
};

std::vector<Region> regions;
uint32_t current_block = 0;

Region& region_of(uintptr_t address, size_t bytes) {
  const auto holds = [&](const Region& region) {
    return address >= region.start && address + bytes <= region.start + region.bytes;
  };
  if (const auto found = std::ranges::find_if(regions, holds); found != regions.end()) {
    return *found;
  }
  const auto [start, size] = TrackingAllocator::instance().before(address);
  if (!holds({start, size, {}})) {
    throw Fault(c10::str("a stray access to global memory, at byte ", address - start,
                         " of an allocation of ", size, ", in thread ", current_thread));
  }
  return regions.emplace_back(Region{start, size, {}});
}

}  // namespace

void start_launch_in_global_memory() {
  regions.clear();
  current_block = 0;
}

void start_block_in_global_memory() {
  ++current_block;
}

void check_global(const void* address, size_t bytes, size_t alignment, bool writes) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  if ((number & (alignment - 1)) != 0) {
    throw Fault("a misaligned access to global memory");
  }
  Region& region = region_of(number, bytes);
  if (writes && region.bytes <= kMostTrackedBytes) {
    region.writers.resize(region.bytes / 2 + 1);
  }
  if (region.writers.empty()) {
    return;
  }
  for (uint32_t& writer :
       std::span(region.writers).subspan((number - region.start) / 2, bytes / 2)) {
    if (writer != 0 && writer != current_block) {
      throw Fault("a race in global memory: a block touches what another has written");
    }
    writer = writes ? current_block : writer;
  }
}

}  // namespace attnops::emulator
