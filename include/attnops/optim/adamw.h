#pragma once

#include <torch/optim/adamw.h>

#include "attnops/export.h"

namespace attnops::optim {

/// torch::optim::AdamW, with a step that passes over each parameter once. It has that class's
/// constructors, options and state, and each of the two loads the other's checkpoints.
class ATTNOPS_API AdamW : public torch::optim::AdamW {
 public:
  using torch::optim::AdamW::AdamW;

  at::Tensor step(LossClosure closure = nullptr) override;
};

}  // namespace attnops::optim
