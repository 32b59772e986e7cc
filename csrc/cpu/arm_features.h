#pragma once

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

// Only the operating system may read an Arm CPU's features, so each has its own way to ask.
namespace attnops::cpu {

struct ArmFeatures {
  bool has_bf16 = false;
  bool has_i8mm = false;
};

inline ArmFeatures read_arm_features() {
#ifdef __APPLE__
  const auto has = [](const char* name) {
    int answer = 0;
    size_t size = sizeof answer;
    return sysctlbyname(name, &answer, &size, nullptr, 0) == 0 && answer != 0;
  };
  return {has("hw.optional.arm.FEAT_BF16"), has("hw.optional.arm.FEAT_I8MM")};
#else
  const auto bits = getauxval(AT_HWCAP2);
  return {(bits & HWCAP2_BF16) != 0, (bits & HWCAP2_I8MM) != 0};
#endif
}

}  // namespace attnops::cpu
