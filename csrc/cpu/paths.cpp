#include "cpu/paths.h"

#include <atomic>
#include <vector>

#include "cpu/aten_runtime.h"

namespace attnops::cpu {

namespace portable {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
extern const Kernels kBFloat16DotKernels;
}  // namespace avx512

namespace {

std::vector<Path> find_runnable_paths() {
  std::vector<Path> paths = {{"portable", &portable::kKernels}};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    paths.push_back({"avx2", &avx2::kKernels});
  }
#ifdef ATTNOPS_EMULATE_AVX512
  const bool has_avx512 = true;
  const bool has_bf16 = true;
#else
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  const bool has_bf16 = __builtin_cpu_supports("avx512bf16");
#endif
  if (has_avx512) {
    paths.push_back({"avx512", &avx512::kKernels});
  }
  if (has_avx512 && has_bf16) {
    paths.push_back({"avx512_bf16", &avx512::kBFloat16DotKernels});
  }
#endif
  return paths;
}

/// Narrowest first.
const std::vector<Path>& runnable_paths() {
  static const std::vector<Path> paths = find_runnable_paths();
  return paths;
}

const Path* default_path() {
  const std::string capability = aten_cpu_capability();
  const Path* chosen = &runnable_paths().front();
  for (const Path& path : runnable_paths()) {
    if (capability == "AVX512" || (capability == "AVX2" && path.name == "avx2")) {
      chosen = &path;
    }
  }
  return chosen;
}

std::atomic<const Path*>& selection() {
  static std::atomic<const Path*> path = default_path();
  return path;
}

}  // namespace

const Path& current_path() {
  return *selection().load();
}

bool use_path(std::string_view name) {
  for (const Path& path : runnable_paths()) {
    if (path.name == name) {
      selection() = &path;
      return true;
    }
  }
  return false;
}

}  // namespace attnops::cpu
