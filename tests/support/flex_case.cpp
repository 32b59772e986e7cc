#include "support/flex_case.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/autograd.h>

#include <random>

#include "support/accuracy.h"
#include "support/device.h"

namespace attnops::test {
namespace {

at::Tensor operator<<(const at::Tensor& a, const at::Tensor& b) {
  return a.bitwise_left_shift(b);
}

at::Tensor operator>>(const at::Tensor& a, const at::Tensor& b) {
  return a.bitwise_right_shift(b);
}

enum FlexTable : uint8_t { kByDistance, kByPair, kByKey, kScalar, kLabels, kFlags };

/// Grows pools of integers, floats and bools. Floats stay of a modest size, and a function that
/// jumps is given only exact ones, where rounding cannot move the jump.
template <class X>
class RandomFunction {
 public:
  RandomFunction(const FlexArguments<X>& given, uint64_t seed)
      : given_(given),
        random_(seed),
        integers_{given.b, given.h, given.i, given.j, given.i - given.j, given.j * 2 - given.i * 2},
        bools_{given.i >= given.j, given.at(kFlags, {given.j})} {}

  X mask() {
    for (int n = 0; n < 6; ++n) {
      integers_.push_back(next_integer());
      bools_.push_back(next_bool());
    }
    const X scattered = bools_.back() ^ bools_[random_() % 2];
    // Gaps that are wide enough to cut a tile into stretches, and to leave blocks unlisted.
    const X squares = floor_divide(given_.i, 24) + floor_divide(given_.j, 50) + given_.h;
    return random_() % 2 == 0 ? scattered : scattered & (squares % 2 == 0);
  }

  X score() {
    reals_ = {given_.score, given_.at(kScalar, {})};
    bools_.push_back(given_.score > given_.score * 2);
    X logit = given_.score;
    for (int n = 0; n < 8; ++n) {
      integers_.push_back(next_integer());
      bools_.push_back(next_bool());
      reals_.push_back(next_real());
      logit = logit + reals_.back() * 0.25;
    }
    return logit;
  }

 private:
  X pick(const std::vector<X>& pool) { return pool[random_() % pool.size()]; }

  X next_integer() {
    const X a = pick(integers_);
    const X b = pick(integers_);
    const X condition = pick(bools_);
    // clang-format off
    switch (random_() % 18) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * b % 1009;
      case 3: return floor_divide(a, b | 1);
      case 4: return a % (b | 1);
      case 5: return minimum(a, b);
      case 6: return maximum(-a, b);
      case 7: return abs(a) & b;
      case 8: return ~a ^ b;
      case 9: return a << (b & 3);
      case 10: return a >> (b & 7);
      case 11: return clamp(a, -3, 9);
      case 12: return where(condition, a, b);
      case 13: return pow(a % 5 - 2, b & 3);
      case 14: return (a * 37).to(at::kChar).to(at::kLong);
      case 15: return floor_divide(a * 5'000'000'011 + b, 3'000'000'019);
      case 16: return relu(a) + condition;
      default: return given_.at(kLabels, {given_.b, a % 14 - 7}).to(at::kLong);
    }
    // clang-format on
  }

  X next_bool() {
    const X a = pick(integers_);
    const X b = pick(integers_);
    const X p = pick(bools_);
    const X q = pick(bools_);
    // clang-format off
    switch (random_() % 8) {
      case 0: return a == b;
      case 1: return a != b;
      case 2: return a < b;
      case 3: return a <= b;
      case 4: return a > b;
      case 5: return p & ~q;
      case 6: return p | q;
      default: return (a % 3).to(at::kBool);
    }
    // clang-format on
  }

  X next_real() {
    const X a = pick(reals_);
    const X b = pick(reals_);
    const X n = pick(integers_);
    const X condition = pick(bools_);
    const X exact = (n % 23 - 11).to(given_.real) / 4;
    const auto& [score, sample, h, i, j, tables, real] = given_;
    // clang-format off
    switch (random_() % 28) {
      case 0: return a - b;
      case 1: return tanh(a) * b;
      case 2: return a / (b * b + 1);
      case 3: return minimum(a, b);
      case 4: return maximum(a, -b);
      case 5: return clamp(a, -0.4, 0.7);
      case 6: return abs(a) + relu(b);
      case 7: return exp(sin(a));
      case 8: return exp2(cos(a * 3));
      case 9: return log(a * a + 0.5);
      case 10: return log2(sigmoid(a));
      case 11: return log1p(a * a);
      case 12: return sqrt(a * a + 0.25) + rsqrt(b * b + 1);
      case 13: return pow(sigmoid(a) + 0.5, tanh(b));
      case 14: return pow(tanh(a), 3) + pow(sin(b), 2);
      case 15: return where(condition, a, b);
      case 16: return exact * tanh(a);
      case 17: return floor(exact) + exact % 0.75 + floor_divide(exact, -1.25);
      case 18: return (exact * 1.01).to(at::kBFloat16).to(real) + (exact / 3).to(at::kHalf).to(real);
      case 19: return exact.to(at::kInt).to(real);
      case 20: return given_.at(kByDistance, {h, clamp(j - i, -5, 5)});
      case 21: return given_.at(kByDistance, {h, n % 11}) * tanh(a);
      case 22: return given_.at(kByPair, {i, j});
      case 23: return given_.at(kByPair, {i, n % tables[kByPair].size(1)});
      case 24: return given_.at(kByKey, {sample, j}) * sin(a);
      case 25: return given_.at(kByKey, {sample, floor_divide(j, 7)});
      case 26: return given_.at(kByDistance, {h, i % 11}) * score;
      default: return given_.at(kByDistance, {h, sample}) * exact;
    }
    // clang-format on
  }

  const FlexArguments<X>& given_;
  std::mt19937_64 random_;
  std::vector<X> integers_, bools_, reals_;
};

/// `leaves` are query, key, value and the tables. Gives the output and lse.
using FlexWay = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>& leaves)>;

std::vector<at::Tensor> by_library(const FlexCase& c, std::vector<at::Tensor> leaves) {
  using flex::Value;
  for (at::Tensor& leaf : leaves) {
    leaf = copy_to(tested_device, leaf);
  }
  const std::vector tables(leaves.begin() + 3, leaves.end());
  const at::ScalarType real = c.dtype == at::kDouble ? at::kDouble : at::kFloat;
  auto options = FlexOptions().enable_gqa(true);
  if (c.score_mod.recorded) {
    options.score_mod(
        [&](const Value& score, const Value& b, const Value& h, const Value& i, const Value& j) {
          return c.score_mod.recorded({score, b, h, i, j, tables, real});
        });
  }
  if (c.mask_mod.recorded) {
    const auto mask_mod = [&](const Value& b, const Value& h, const Value& i, const Value& j) {
      return c.mask_mod.recorded({0, b, h, i, j, tables, real});
    };
    options.block_mask(create_block_mask(mask_mod, c.batch, c.heads, c.queries, c.keys,
                                         tested_device, c.block_size));
  }
  const FlexResults results = flex_attention_with_lse(leaves[0], leaves[1], leaves[2], options);
  return {copy_to(at::kCPU, results.out), copy_to(at::kCPU, results.lse)};
}

std::vector<at::Tensor> by_dense_tensors(const FlexCase& c, const std::vector<at::Tensor>& leaves) {
  const auto for_each_head = [&](const at::Tensor& x) {
    return x.repeat_interleave(c.heads / c.key_heads, 1);
  };
  const FlexArguments<at::Tensor> given{
      leaves[0].matmul(for_each_head(leaves[1]).mT()) / std::sqrt(c.depth),
      at::arange(c.batch).view({-1, 1, 1, 1}),
      at::arange(c.heads).view({-1, 1, 1}),
      at::arange(c.queries).view({-1, 1}),
      at::arange(c.keys),
      {leaves.begin() + 3, leaves.end()},
      at::kDouble};
  const at::Tensor logits = c.score_mod.dense ? c.score_mod.dense(given) : given.score;
  const at::Tensor visible =
      (c.mask_mod.dense ? c.mask_mod.dense(given) : at::ones({}, at::kBool)).expand_as(given.score);
  const at::Tensor sees = visible.any(-1, true);
  const at::Tensor shown = at::where(sees, at::where(visible, logits, -INFINITY), 0);
  return {at::where(sees, shown.softmax(-1), 0).matmul(for_each_head(leaves[2])),
          at::where(sees.squeeze(-1), shown.logsumexp(-1), -INFINITY)};
}

Results results_of(const FlexWay& way, std::vector<at::Tensor> leaves,
                   const at::Tensor& cotangent) {
  std::vector<at::Tensor> learned;
  for (at::Tensor& leaf : leaves) {
    if (leaf.is_floating_point()) {
      learned.push_back(leaf = leaf.detach().requires_grad_());
    }
  }
  const std::vector<at::Tensor> outputs = way(leaves);
  const std::vector<at::Tensor> gradients = torch::autograd::grad(
      outputs, learned,
      {cotangent.to(outputs[0].dtype()), cotangent.select(-1, 0).to(outputs[1].dtype())}, false,
      false, /*allow_unused=*/true);
  Results results{{"output", outputs[0]}, {"lse", outputs[1].nan_to_num(NAN, NAN, -1)}};
  for (size_t n = 0; n < learned.size(); ++n) {
    results["gradient " + std::to_string(n)] =
        gradients[n].defined() ? gradients[n] : at::zeros_like(learned[n]);
  }
  return results;
}

}  // namespace

FlexCase random_flex_case(uint64_t seed) {
  std::mt19937_64 random(seed);
  at::Generator generator = at::detail::createCPUGenerator(seed);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  FlexCase c{.batch = up_to(2), .key_heads = up_to(2), .queries = up_to(90), .keys = up_to(90)};
  c.heads = c.key_heads * up_to(2);
  c.keys += seed % 3 == 0 ? 260 : 0;  // more than a tile
  c.depth = up_to(20);
  c.dtype = std::array{at::kFloat, at::kDouble, at::kBFloat16, at::kHalf, at::kFloat}[random() % 5];
  constexpr std::array<int64_t, 6> kSizes = {1, 5, 16, 24, 50, 128};
  c.block_size = {kSizes.at(random() % 6), kSizes.at(random() % 6)};
  c.threads = static_cast<int>(up_to(3));
  const auto normal = [&](at::IntArrayRef sizes) {
    return at::randn(sizes, generator, c.dtype == at::kDouble ? at::kDouble : at::kFloat);
  };
  c.tables = {
      normal({11, c.heads}).t(),
      normal({c.queries, c.keys}),
      normal({c.batch, c.keys}),
      normal({}),
      at::randint(-4, 4, {c.batch, 7}, generator, random() % 2 == 0 ? at::kLong : at::kShort),
      normal({c.keys}) > 0};
  if (random() % 8 != 0) {
    c.score_mod = FlexFunction([seed](const auto& x) { return RandomFunction(x, seed).score(); });
  }
  if (random() % 4 != 0) {
    c.mask_mod = FlexFunction([seed](const auto& x) { return RandomFunction(x, ~seed).mask(); });
  }
  return c;
}

testing::AssertionResult follows_its_functions(const FlexCase& c) {
  at::Generator generator = at::detail::createCPUGenerator(c.queries);
  const auto normal = [&](int64_t heads, int64_t rows) {
    return at::randn({c.batch, heads, rows, c.depth}, generator).to(c.dtype);
  };
  std::vector leaves = {normal(c.heads, c.queries), normal(c.key_heads, c.keys),
                        normal(c.key_heads, c.keys)};
  leaves.insert(leaves.end(), c.tables.begin(), c.tables.end());
  const at::Tensor cotangent = normal(c.heads, c.queries);
  const ThreadCount threads(c.threads);
  const FlexWay library = [&](const auto& given) { return by_library(c, given); };
  const Results actual = results_of(library, leaves, cotangent);
  if (auto repeats = has_same_bits(actual, results_of(library, leaves, cotangent)); !repeats) {
    return repeats;
  }
  for (at::Tensor& leaf : leaves) {
    leaf = leaf.is_floating_point() ? leaf.to(at::kDouble) : leaf;
  }
  const FlexWay dense = [&](const auto& given) { return by_dense_tensors(c, given); };
  for (const auto& [name, exact] : results_of(dense, leaves, cotangent)) {
    // A shift of a whole row has no gradient, so a bound cannot follow the result down to 0.
    const double terms = name.starts_with("gradient") && exact.dim() < 4
                             ? std::sqrt(c.batch * c.heads * c.queries)
                             : 1;
    const double bound =
        2 * relative_floor(c.dtype) * std::max(terms, exact.abs().max().item<double>());
    const auto error = (actual.at(name) - exact).abs().max().item<double>();
    if (!(error <= bound)) {
      return testing::AssertionFailure() << name << " errs by " << error << ", over " << bound;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace attnops::test
