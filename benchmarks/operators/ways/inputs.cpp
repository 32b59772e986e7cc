#include "operators/ways/inputs.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/logspace.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>

#include <array>
#include <cmath>

namespace attnops::bench {
namespace {

at::ScalarType scalar_type_of(Dtype dtype) {
  return std::array{at::kFloat, at::kBFloat16, at::kHalf, at::kDouble}.at(
      static_cast<size_t>(dtype));
}

class RandomTensors {
 public:
  explicit RandomTensors(const Setup& setup) : setup_(setup) {}

  at::Tensor normal(at::IntArrayRef sizes) const {
    return at::randn(sizes, generator_, scalar_type_of(setup_.dtype));
  }

  at::Tensor coin_flips(at::IntArrayRef sizes) const { return at::rand(sizes, generator_).lt(0.5); }

  /// (B, heads, rows, D), in the setup's layout.
  at::Tensor per_head(const Shape& shape, int64_t heads, int64_t rows, bool is_key = false) const {
    const int64_t width = shape.head_size;
    switch (setup_.layout) {
      case Layout::Blhd:
        return normal({shape.batch, rows, heads, width}).transpose(1, 2);
      case Layout::Lbhd:
        return normal({rows, shape.batch, heads, width}).permute({1, 2, 0, 3});
      case Layout::Sliced:
        return normal({shape.batch, heads, rows + 7, 2 * width})
            .narrow(2, 0, rows)
            .narrow(3, width, width);
      default:
        return is_key && setup_.layout == Layout::Bhds
                   ? normal({shape.batch, heads, width, rows}).mT()
                   : normal({shape.batch, heads, rows, width});
    }
  }

  at::Tensor leaf(const at::Tensor& values) const {
    return values.detach().requires_grad_(setup_.mode == Mode::Train);
  }

 private:
  Setup setup_;
  at::Generator generator_ = at::detail::createCPUGenerator(/*seed_val=*/0);
};

std::vector<at::Tensor> make_operands(const Problem& problem, const RandomTensors& random) {
  const Shape& shape = problem.shape;
  const auto like_query = [&] {
    return random.leaf(random.per_head(shape, shape.heads, shape.queries));
  };
  const auto like_key = [&](bool is_key) {
    return random.leaf(random.per_head(shape, problem.key_head_count(), shape.keys, is_key));
  };
  const auto lse = [&] {
    const at::Tensor values = random.normal({shape.batch, shape.heads, shape.queries});
    return random.leaf(values.to(c10::promoteTypes(values.scalar_type(), at::kFloat)));
  };
  if (problem.op == Operator::Merge) {
    return {like_query(), like_query(), lse(), lse()};
  }
  if (problem.returns_weights()) {
    return {like_query(), like_key(true)};
  }
  return {like_query(), like_key(true), like_key(false)};
}

at::Tensor make_mask(const Problem& problem, const RandomTensors& random) {
  constexpr int64_t kBlocks = 8;
  const Shape& shape = problem.shape;
  const auto block_of_each = [](int64_t count) {
    return at::arange(count).mul(kBlocks).floor_divide(count);
  };
  const auto kept_of = [&](int64_t count) {
    const std::vector<int64_t> kept = spread_lengths(shape.batch, (count + 1) / 2, count);
    return at::arange(count).lt(at::tensor(kept).view({-1, 1, 1, 1}));
  };
  switch (problem.mask) {
    case Mask::None:
      break;
    case Mask::Padding:
      return kept_of(shape.keys);
    case Mask::Rows:
      return kept_of(shape.queries).mT();
    case Mask::PerSample:
      return random.coin_flips({shape.batch, 1, shape.queries, shape.keys});
    case Mask::Bias:
      return random.normal({shape.queries, shape.keys});
    case Mask::TransposedBias:
      return random.normal({shape.keys, shape.queries}).mT();
    case Mask::Random:
      return random.coin_flips({shape.queries, shape.keys});
    case Mask::BlockDiagonal:
      return block_of_each(shape.queries).unsqueeze(1).eq(block_of_each(shape.keys));
    case Mask::Learned:
      return random.leaf(random.normal({1, shape.heads, shape.queries, shape.keys}));
  }
  return {};
}

at::Tensor make_grad_output(const Problem& problem, const at::Tensor& lengths,
                            const RandomTensors& random) {
  const Shape& shape = problem.shape;
  if (problem.op == Operator::Weights) {
    return random.normal({shape.batch, shape.heads, shape.queries, shape.keys});
  }
  if (problem.op == Operator::AveragedWeights) {
    return random.normal({shape.batch, shape.queries, shape.keys});
  }
  at::Tensor gradient = random.per_head(shape, shape.heads, shape.queries);
  if (lengths.defined()) {
    gradient.masked_fill_(at::arange(shape.queries).unsqueeze(1).ge(lengths.view({-1, 1, 1, 1})),
                          0);
  }
  return gradient;
}

/// (B, H, L, D) -> (tokens, H, D), as a new leaf.
at::Tensor without_padding(const at::Tensor& padded, const std::vector<int64_t>& lengths) {
  if (!padded.defined()) {
    return padded;
  }
  std::vector<at::Tensor> sequences;
  sequences.reserve(lengths.size());
  for (int64_t sample = 0; sample < padded.size(0); ++sample) {
    sequences.push_back(padded.detach()[sample].narrow(1, 0, lengths[sample]).transpose(0, 1));
  }
  return at::cat(sequences).contiguous().requires_grad_(padded.requires_grad());
}

}  // namespace

Inputs make_inputs(const Problem& problem, const Setup& setup) {
  const Shape& shape = problem.shape;
  const RandomTensors random(setup);
  Inputs inputs;
  inputs.operands = make_operands(problem, random);
  inputs.mask = make_mask(problem, random);
  if (problem.score == Score::Additive) {
    inputs.score_weight =
        random.leaf(random.normal({shape.heads, shape.head_size}).div(std::sqrt(shape.head_size)));
  }
  if (problem.relative_reach) {
    inputs.relative_bias =
        random.leaf(random.normal({shape.heads, 2 * *problem.relative_reach + 1}));
  }
  if (problem.alibi) {
    // The geometric slopes of the ALiBi paper.
    inputs.alibi_slopes =
        at::logspace(-8.0 / static_cast<double>(shape.heads), -8, shape.heads, /*base=*/2);
  }
  if (!problem.lengths.empty()) {
    inputs.lengths = at::tensor(problem.lengths);
  }
  if (setup.mode == Mode::Train) {
    inputs.grad_output = make_grad_output(problem, inputs.lengths, random);
  }
  return inputs;
}

Inputs pack_sequences(const Problem& problem, Inputs inputs) {
  for (at::Tensor& operand : inputs.operands) {
    operand = without_padding(operand, problem.lengths);
  }
  inputs.grad_output = without_padding(inputs.grad_output, problem.lengths);
  return inputs;
}

at::Tensor band_mask(const Problem& problem) {
  const int64_t diagonal = problem.first_query_position();
  at::Tensor band = at::ones({problem.shape.queries, problem.shape.keys}, at::kBool);
  if (problem.causal) {
    band.tril_(diagonal);
  }
  if (problem.window) {
    band.triu_(diagonal - *problem.window).tril_(diagonal + *problem.window);
  }
  return band;
}

double visible_pairs(const Problem& problem, const Inputs& inputs) {
  if (problem.mask == Mask::None || problem.has_float_mask()) {
    return static_cast<double>(problem.shape.heads) * pairs_in_band(problem);
  }
  const at::Tensor visible =
      problem.is_banded() ? inputs.mask.logical_and(band_mask(problem)) : inputs.mask;
  return score_count(problem) * visible.count_nonzero().item<double>() /
         static_cast<double>(visible.numel());
}

}  // namespace attnops::bench
