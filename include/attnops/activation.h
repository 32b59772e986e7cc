#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "attnops/export.h"

// The switch that sends PyTorch's own attention through attnops, in every thread of the process.
// docs/reference/switch.md says which calls it takes. Any thread may call these at any time.
namespace attnops {

/// Whose calls the switch takes.
enum class Devices : uint8_t { kCpu, kCpuAndCuda };

/// The switch is on while there have been more calls of this than of deactivate.
ATTNOPS_API void activate(Devices devices = Devices::kCpu);

/// Undoes the latest activate, or ATTNOPS_ACTIVATE. Without one, it does nothing.
ATTNOPS_API void deactivate();

/// Holds the switch on for as long as it lives, whatever calls deactivate.
class ATTNOPS_API Activated {
 public:
  explicit Activated(Devices devices = Devices::kCpu);
  Activated(const Activated&) = delete;
  Activated& operator=(const Activated&) = delete;
  ~Activated();

 private:
  Devices devices_;
};

/// The forward calls that the switch has met.
struct ActivationCounts {
  int64_t taken = 0;
  /// Those that went on to PyTorch, by reason. A reason with no calls is absent.
  std::map<std::string, int64_t> passed;
};

/// Since the library was loaded, or since the last reset.
ATTNOPS_API ActivationCounts activation_counts(bool reset = false);

}  // namespace attnops
