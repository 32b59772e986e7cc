#pragma once

#include <functional>
#include <string>
#include <vector>

#include "attnops/nn/packed_weights.h"
#include "nn/checks.h"

namespace attnops::nn::detail {

class LeftOutWeights;

/// The packed copies of one module's own weights. Once it is filled, threads may share it.
struct PackedWeights {
  /// The copy of which `weight` is a run of rows, if there is one.
  at::Tensor find(const at::Tensor& weight) const;

  std::string precision;
  std::vector<at::Tensor> copies;
  /// Null unless load_for_inference packed the module. All that it packed share this.
  std::shared_ptr<LeftOutWeights> left_out;
};

/// The modules in the tree that can have packed weights.
std::vector<HoldsPackedWeights*> packable_parts(torch::nn::Module& module);

void check_precision(const Checks& checks, std::string_view precision);

/// Gives a matrix's packed copy.
using Pack = std::function<at::Tensor(const Matrix&)>;

void pack_part(HoldsPackedWeights& part, std::string_view precision, const Pack& pack);

/// Packs every part of a module that has no copies. If one fails, none is left with any.
void pack_parts(const Checks& checks, torch::nn::Module& module, std::string_view precision,
                const Pack& pack);

/// Of the module and all within it.
void drop_packed_weights(torch::nn::Module& module);

}  // namespace attnops::nn::detail
