#include <cuda_runtime.h>

#include <chrono>
#include <stdexcept>

#include "timed_device.h"

namespace attnops::tuning {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(status));
  }
}

/// Memory comes from one block, since cudaMalloc would wait for the device inside the timing.
class Gpu final : public TimedDevice {
 public:
  Gpu() {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0));
    limits = {cuda::compiled_capability(), properties.multiProcessorCount,
              static_cast<int>(properties.sharedMemPerBlockOptin), properties.maxGridSize[0]};
    check(cudaMalloc(&memory_, kBytes));
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() override { cudaFree(memory_); }

  std::byte* allocate(int64_t bytes) override {
    std::byte* start = memory_ + used_;
    used_ += core::round_up(bytes, 256);
    check(used_ <= kBytes ? cudaSuccess : cudaErrorMemoryAllocation);
    return start;
  }

  void copy(void* target, const void* source, int64_t bytes) override {
    check(cudaMemcpy(target, source, bytes, cudaMemcpyDefault));
  }

  double seconds_of(const std::function<void()>& queue) override {
    constexpr int kCalls = 10;
    const int64_t kept = used_;
    queue();
    check(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) {
      used_ = kept;
      queue();
    }
    check(cudaDeviceSynchronize());
    used_ = kept;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kCalls;
  }

 private:
  static constexpr int64_t kBytes = int64_t{1} << 30;

  std::byte* memory_ = nullptr;
  int64_t used_ = 0;
};

}  // namespace

std::unique_ptr<TimedDevice> open_device() {
  return std::make_unique<Gpu>();
}

}  // namespace attnops::tuning
