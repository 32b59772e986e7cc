#pragma once

#include "attnops/nn/state_dict.h"
#include "nn/checks.h"

namespace attnops::nn::detail {

/// A user's own `read` may not keep the promise of its shape.
inline at::Tensor read_checked(const Checks& checks, const std::string& name,
                               const StoredWeight& stored) {
  const at::Tensor values = stored.read();
  checks.require(values.defined(), "reading ", name, " must give a tensor, got none");
  checks.require(values.sizes() == at::IntArrayRef(stored.shape), "reading ", name,
                 " must give its shape ", at::IntArrayRef(stored.shape), ", got ", values.sizes());
  return values.detach();
}

}  // namespace attnops::nn::detail
