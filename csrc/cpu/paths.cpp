#include "cpu/paths.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu/aten_runtime.h"

#ifdef __x86_64__
#include <cpuid.h>

#include "cpu/x86_features.h"
#elif defined(__aarch64__)
#include "cpu/arm_features.h"
#endif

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
extern const Kernels kAmxKernels;
}  // namespace avx512
namespace neon {
extern const Kernels kKernels;
extern const Kernels kBFloat16DotKernels;
}  // namespace neon

namespace {

#ifdef __x86_64__
X86Features read_x86_features() {
  X86Features features;
  uint32_t unused = 0;
  __get_cpuid(1, &unused, &unused, &features.leaf1_ecx, &unused);
  __get_cpuid_count(7, 0, &unused, &features.leaf7_ebx, &features.leaf7_ecx, &features.leaf7_edx);
  __get_cpuid_count(7, 1, &features.leaf7_1_eax, &unused, &unused, &unused);
  if ((features.leaf1_ecx & bit_OSXSAVE) != 0) {
    asm volatile("xgetbv" : "=a"(features.saved_registers), "=d"(unused) : "c"(0));
  }
  return features;
}
#endif

std::vector<Path> find_runnable_paths() {
  std::vector<Path> paths = {{"portable", &portable::kKernels}};
#ifdef __x86_64__
  const X86Features features = read_x86_features();
  if (features.has_avx2()) {
    paths.push_back({"avx2", &avx2::kKernels});
  }
#ifdef ATTNOPS_EMULATE_AVX512
  const bool has_avx512 = true;
  const bool has_bf16 = true;
#else
  const bool has_avx512 = features.has_avx512();
  const bool has_bf16 = features.has_avx512_bf16();
#endif
  if (has_avx512) {
    paths.push_back({"avx512", &avx512::kKernels});
  }
  if (has_avx512 && has_bf16) {
    paths.push_back({"avx512_bf16", &avx512::kBFloat16DotKernels});
    paths.push_back({"amx", &avx512::kAmxKernels});
  }
#elif defined(__aarch64__)
  paths.push_back({"neon", &neon::kKernels});
  if (read_arm_features().has_bf16) {
    paths.push_back({"neon_bf16", &neon::kBFloat16DotKernels});
  }
#endif
  return paths;
}

/// Narrowest first.
const std::vector<Path>& runnable_paths() {
  static const std::vector<Path> paths = find_runnable_paths();
  return paths;
}

const Path* path_named(std::string_view name) {
  const auto found = std::ranges::find(runnable_paths(), name, &Path::name);
  return found == runnable_paths().end() ? nullptr : &*found;
}

/// AMX aside.
const Path* widest_path() {
  const std::string capability = aten_cpu_capability();
  const Path* chosen = &runnable_paths().front();
  for (const Path& path : runnable_paths()) {
    // ATen's narrowest code on Arm is NEON already.
    if ((capability == "AVX512" && path.name != "amx") ||
        (capability == "AVX2" && path.name == "avx2") || path.name.starts_with("neon")) {
      chosen = &path;
    }
  }
  return chosen;
}

const Path* amx_path() {
#ifdef __x86_64__
  if (widest_path()->name == "avx512_bf16" && read_x86_features().has_amx_bf16()) {
    return path_named("amx");
  }
#endif
  return nullptr;
}

std::atomic<const Path*> path_of_a_test = nullptr;

}  // namespace

const Path& current_path() {
  static const Path* const widest = widest_path();
  static const Path* const amx = amx_path();
  if (const Path* chosen = path_of_a_test) {
    return *chosen;
  }
  // oneDNN is asked at every call, since a program may turn it off and on again.
  return amx != nullptr && onednn_allows_amx() ? *amx : *widest;
}

bool is_made_by_intel() {
#ifdef __x86_64__
  static const bool is_intel = [] {
    uint32_t maker = 0;
    __get_cpuid_max(0, &maker);
    return maker == signature_INTEL_ebx;
  }();
  return is_intel;
#else
  return false;
#endif
}

bool multiplies_bytes([[maybe_unused]] int vector_bytes) {
#ifdef __x86_64__
  static const X86Features features = read_x86_features();
#ifdef ATTNOPS_EMULATE_AVX512
  const bool has_avx512_vnni = true;
#else
  const bool has_avx512_vnni = features.has_avx512_vnni();
#endif
  return vector_bytes == 64 ? has_avx512_vnni : vector_bytes == 32 && features.has_avx_vnni();
#elif defined(__aarch64__)
  static const bool has_i8mm = read_arm_features().has_i8mm;
  return has_i8mm;
#else
  return false;
#endif
}

bool use_path(std::string_view name) {
  const Path* path = path_named(name);
  if (path != nullptr) {
    path_of_a_test = path;
  }
  return path != nullptr;
}

}  // namespace attnops::cpu
