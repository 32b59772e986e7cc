#pragma once

#include <functional>
#include <memory>

#include "cuda/device.h"

namespace attnops::tuning {

/// A GPU, or the emulator in a rehearsal. A program links one of them.
class TimedDevice : public cuda::Device {
 public:
  /// In either direction, after the queued work.
  virtual void copy(void* target, const void* source, int64_t bytes) = 0;
  /// The time that the work queued by one call of `queue` takes.
  virtual double seconds_of(const std::function<void()>& queue) = 0;

  bool is_emulated = false;
};

std::unique_ptr<TimedDevice> open_device();

}  // namespace attnops::tuning
