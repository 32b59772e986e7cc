#include "operators/measure/machine.h"

#include <fstream>
#include <sstream>

#include "common/fields.h"

namespace attnops::bench {
namespace {

std::string cpu_field(std::string_view name) {
  return find_field(std::ifstream("/proc/cpuinfo"), name).value_or("");
}

/// Virtual machines often give a vague model name, and Arm gives none, so the numbers go with it.
std::string cpu_name() {
  if (const std::string name = cpu_field("model name"); !name.empty()) {
    return name + " (family " + cpu_field("cpu family") + ", model " + cpu_field("model") + ")";
  }
  if (const std::string part = cpu_field("CPU part"); !part.empty()) {
    return "Arm (implementer " + cpu_field("CPU implementer") + ", part " + part + ")";
  }
  return "unknown";
}

}  // namespace

Machine inspect_machine(const std::string& build_info, const Baseline& baseline, int threads) {
  const std::string path = find_field(std::istringstream(build_info), "CPU path").value_or("");
  const bool has_amx = cpu_field("flags").find("amx_bf16") != std::string::npos;
  return {.cpu = cpu_name(),
          .threads = threads,
          .build_info = build_info,
          .baseline = baseline,
          .peak = measure_fma_peak(path, threads),
          .bfloat16_targets_apply = path == "avx512_bf16" && !has_amx};
}

}  // namespace attnops::bench
