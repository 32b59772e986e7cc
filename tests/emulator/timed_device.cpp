// Stands in for the tuner's GPU. Its times mean nothing.
#include "timed_device.h"

#include <c10/core/CPUAllocator.h>

#include <chrono>
#include <cstring>
#include <vector>

#include "emulator/emulator.h"

namespace attnops::tuning {
namespace {

class Emulator final : public TimedDevice {
 public:
  Emulator() {
    limits = emulator::settings.limits;
    is_emulated = true;
  }

  std::byte* allocate(int64_t bytes) override {
    memory_.push_back(c10::GetCPUAllocator()->allocate(bytes));
    return static_cast<std::byte*>(memory_.back().get());
  }

  void copy(void* target, const void* source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }

  double seconds_of(const std::function<void()>& queue) override {
    const auto start = std::chrono::steady_clock::now();
    queue();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  std::vector<c10::DataPtr> memory_;
};

}  // namespace

std::unique_ptr<TimedDevice> open_device() {
  return std::make_unique<Emulator>();
}

}  // namespace attnops::tuning
