#pragma once

#include "attnops/flex_value.h"
#include "ops/common/record.h"

namespace attnops::ops::flex {

/// A function, as the operators take it. Both are empty for no function.
struct Recording {
  std::string text;
  Tensors tensors;
};

/// As in PyTorch, a tensor of no axes may be on the CPU. It is then moved to `device`.
Recording record(const attnops::flex::ScoreMod& function, at::Device device);
Recording record(const attnops::flex::MaskMod& function, at::Device device);

}  // namespace attnops::ops::flex
