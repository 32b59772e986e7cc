#include "vision/model.h"

#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include "attnops/neighborhood.h"

namespace examples::vision {
namespace {

namespace nn = attnops::nn;

constexpr std::array<int64_t, 2> kWidths = {32, 64};
constexpr int64_t kHeadSize = 16;
constexpr int64_t kKernel = 5;
constexpr int64_t kBlocks = 2;

/// (B, X, Y, C) -> (B, X / 2, Y / 2, side^2 C), rounded up: each token's square of the finer grid.
/// A side of 4 overlaps the neighbours' squares.
at::Tensor halve(const at::Tensor& x, int64_t side) {
  const int64_t margin = side / 2 - 1;
  return at::constant_pad_nd(x,
                             {0, 0, margin, margin + x.size(2) % 2, margin, margin + x.size(1) % 2})
      .unfold(1, side, 2)
      .unfold(2, side, 2)
      .flatten(3);
}

int64_t side_of(size_t stage) {
  return stage == 0 ? 4 : 2;
}

}  // namespace

Model::Model(int64_t classes) {
  const auto add = [&](const auto& part) {
    return register_module(fmt::to_string(children().size()), part);
  };
  const auto add_norm = [&](int64_t width) { return add(nn::Norm(nn::LayerOptions(width, 1))); };
  int64_t channels = 1;
  for (const int64_t width : kWidths) {
    const int64_t side = side_of(stages_.size());
    Stage stage{add(torch::nn::Linear(side * side * channels, width)), add_norm(width), {}};
    const auto options =
        nn::NeighborhoodAttentionOptions(width, width / kHeadSize, {kKernel, kKernel})
            .relative_bias(true);
    for (int64_t block = 0; block < kBlocks; ++block) {
      stage.blocks.push_back(
          {add_norm(width), add_norm(width), add(nn::NeighborhoodAttention(options)),
           add(torch::nn::Linear(width, 2 * width)), add(torch::nn::Linear(2 * width, width))});
      // Heads that start out looking different ways learn shapes far sooner than even ones.
      stage.blocks.back().attention->relative_bias.detach().normal_(0, 2);
    }
    stages_.push_back(std::move(stage));
    channels = width;
  }
  norm_ = add_norm(channels);
  output_ = add(torch::nn::Linear(channels, classes));
}

at::Tensor Model::forward(const at::Tensor& images, const Observer& observe) {
  at::Tensor x = images.unsqueeze(3) - 0.25;
  for (size_t n = 0; n < stages_.size(); ++n) {
    Stage& stage = stages_[n];
    x = stage.norm(stage.merge(halve(x, side_of(n))));
    for (Block& block : stage.blocks) {
      const at::Tensor input = block.norm1(x);
      if (observe) {
        observe(block.attention, input, int64_t{2} << n);
      }
      x = x + block.attention(input);
      x = x + block.contract(block.expand(block.norm2(x)).relu());
    }
  }
  return output_(norm_(x).mean({1, 2}));
}

at::Tensor weights_of(nn::NeighborhoodAttention& attention, const at::Tensor& x, int64_t row,
                      int64_t column) {
  // A query's output is its weighted sum of the values, so their gradient is its weights.
  const at::AutoGradMode records(true);
  const int64_t heads = attention->options.num_heads();
  const auto parts = attention->qkv(x).detach().unflatten(-1, {3, heads, -1}).unbind(-3);
  const at::Tensor values = at::zeros_like(parts[2].slice(-1, 0, 1)).requires_grad_();
  const at::Tensor out =
      attnops::neighborhood_attention(parts[0], parts[1], values,
                                      attnops::NeighborhoodOptions(attention->options.kernel_size())
                                          .relative_bias(attention->relative_bias.detach()));
  return torch::autograd::grad({out[0][row][column].mean()}, {values})[0][0].sum({2, 3});
}

}  // namespace examples::vision
