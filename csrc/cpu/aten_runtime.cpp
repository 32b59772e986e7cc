#include "cpu/aten_runtime.h"

#include <ATen/Parallel.h>
#include <ATen/Version.h>

namespace attnops::cpu {

std::string aten_cpu_capability() {
  return at::get_cpu_capability();
}

int64_t available_threads() {
  return at::in_parallel_region() ? 1 : at::get_num_threads();
}

void run_on_threads(int64_t threads, const std::function<void()>& work) {
  at::parallel_for(0, threads, 1, [&](int64_t, int64_t) { work(); });
}

}  // namespace attnops::cpu
