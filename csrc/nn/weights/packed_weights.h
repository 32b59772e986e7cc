#pragma once

#include <string>
#include <vector>

#include "attnops/nn/packed_weights.h"

namespace attnops::nn::detail {

/// The packed copies of one module's own weights. Once they are added, threads may share it.
class PackedWeights {
 public:
  /// `root` is the module that is being packed, whose names an error uses.
  PackedWeights(const torch::nn::Module& root, std::string_view wanted)
      : precision(wanted), root_(&root) {}

  /// Only while pack_weights runs. An undefined weight is left out.
  void add(const at::Tensor& weight, bool is_gated = false);
  /// The copy of which `weight` is a run of rows, if there is one.
  at::Tensor find(const at::Tensor& weight) const;
  int64_t bytes() const;

  const std::string precision;

 private:
  const torch::nn::Module* root_;
  std::vector<at::Tensor> copies_;
};

/// Of the module and all within it.
void drop_packed_weights(torch::nn::Module& module);

}  // namespace attnops::nn::detail
