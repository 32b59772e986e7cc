#pragma once

#include <torch/nn/module.h>

#include <functional>

#include "attnops/nn/neighborhood_attention.h"
#include "attnops/nn/norm.h"

namespace examples::vision {

/// Is shown each block's attention, its input, and how many pixels wide each of its tokens is.
using Observer =
    std::function<void(attnops::nn::NeighborhoodAttention&, const at::Tensor&, int64_t)>;

/// Two stages of neighbourhood attention. Each starts by halving the grid, and has wider tokens
/// than the one before.
class Model : public torch::nn::Module {
 public:
  explicit Model(int64_t classes);

  /// images (B, rows, columns), from 0 to 1 and of any size -> logits (B, classes).
  at::Tensor forward(const at::Tensor& images, const Observer& observe = nullptr);

 private:
  struct Block {
    attnops::nn::Norm norm1, norm2;
    attnops::nn::NeighborhoodAttention attention;
    torch::nn::Linear expand, contract;
  };
  struct Stage {
    torch::nn::Linear merge;
    attnops::nn::Norm norm;
    std::vector<Block> blocks;
  };

  std::vector<Stage> stages_;
  attnops::nn::Norm norm_{nullptr};
  torch::nn::Linear output_{nullptr};
};

/// The weights of one query of a sample x (1, rows, columns, E), averaged over the heads:
/// (rows, columns).
at::Tensor weights_of(attnops::nn::NeighborhoodAttention& attention, const at::Tensor& x,
                      int64_t row, int64_t column);

}  // namespace examples::vision
