#include "cpu/aten_runtime.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>

namespace attnops::cpu {

std::string aten_cpu_capability() {
  return at::get_cpu_capability();
}

int64_t available_threads() {
  return at::in_parallel_region() ? 1 : at::get_num_threads();
}

// at::parallel_for is a template, so it would run on our compiler's OpenMP runtime, and Clang's is
// not PyTorch's. A TensorIterator's loop is compiled inside LibTorch.
void run_on_threads(int64_t threads, const std::function<void()>& work) {
  if (threads <= 1) {
    work();
    return;
  }
  // Building one takes microseconds.
  thread_local at::TensorIterator places;
  if (places.ntensors() == 0 || places.numel() != threads) {
    const at::TensorBase bytes = at::detail::empty_cpu({threads}, at::kByte);
    places = at::TensorIteratorConfig().add_owned_const_input(bytes).build();
  }
  places.for_each([&](char**, const int64_t*, int64_t, int64_t) { work(); }, /*grain_size=*/1);
}

}  // namespace attnops::cpu
