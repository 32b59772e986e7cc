#pragma once

#include <ATen/ops/empty.h>

#include "ops/common/cuda/call.h"
#include "support/device.h"

namespace attnops::test {

/// On a GPU or in the emulator.
inline bool tests_cuda_kernels() {
  return ops::start_cuda_call(at::empty({1}, tested_device)) != nullptr;
}

}  // namespace attnops::test
