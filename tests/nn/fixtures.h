#pragma once

#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/state_dict.h"

namespace attnops::nn::test {

constexpr int64_t kBatch = 3;
constexpr int64_t kSourceLength = 7;
constexpr int64_t kTargetLength = 5;
// Odd, so that the last column of the positions has a sine and no cosine.
constexpr int64_t kWidth = 15;
constexpr int64_t kHeads = 3;
constexpr int64_t kSourceVocabulary = 11;
constexpr int64_t kTargetVocabulary = 13;

/// Makes each test's random values independent of which tests ran before it.
class Seeded : public testing::Test {
 protected:
  void SetUp() override { at::manual_seed(0); }
};

/// Skips CUDA where there is no GPU.
class OnEachDevice : public Seeded, public testing::WithParamInterface<at::DeviceType> {
 protected:
  void SetUp() override {
    Seeded::SetUp();
    if (GetParam() == at::kCUDA && !at::hasCUDA()) {
      GTEST_SKIP() << "there is no GPU";
    }
  }
};

/// Turns bfloat16 autocast on for as long as it lives.
class Autocast {
 public:
  explicit Autocast(at::DeviceType device = at::kCPU) : device_(device) {
    at::autocast::set_autocast_dtype(device_, at::kBFloat16);
    at::autocast::set_autocast_enabled(device_, true);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(device_, false);
    at::autocast::clear_cache();
  }

 private:
  at::DeviceType device_;
};

inline LayerOptions small_layer() {
  return LayerOptions(kWidth, kHeads).dim_feedforward(20).dropout(0.0);
}

inline EncoderDecoderOptions small_model(const LayerOptions& layer = small_layer()) {
  return EncoderDecoderOptions(kSourceVocabulary, kTargetVocabulary, layer)
      .num_encoder_layers(2)
      .num_decoder_layers(3);
}

inline SequenceMasks ragged_masks() {
  return SequenceMasks()
      .source_lengths(at::tensor({7, 1, 4}, at::kLong))
      .target_lengths(at::tensor({2, 5, 3}, at::kInt));
}

inline at::Tensor random_features(int64_t length, int64_t width = kWidth) {
  return at::randn({kBatch, length, width}, at::kDouble).requires_grad_();
}

inline at::Tensor random_source() {
  return at::randint(kSourceVocabulary, {kBatch, kSourceLength}, at::kLong);
}

inline at::Tensor random_target() {
  return at::randint(kTargetVocabulary, {kBatch, kTargetLength}, at::kLong);
}

/// Moves to float64 and redraws every parameter: fresh biases and norms are all zeros or ones, and
/// would hide being swapped or left out.
template <typename Holder>
Holder randomised(Holder module) {
  module->to(at::kDouble);
  const at::NoGradGuard no_grad;
  for (const at::Tensor& parameter : module->parameters()) {
    parameter.normal_(0.0, 0.3);
  }
  return module;
}

/// One sample of a padded batch, without its padding.
inline at::Tensor unpadded(const at::Tensor& batch, const at::Tensor& lengths, int64_t sample) {
  return lengths.defined() ? batch[sample].narrow(0, 0, lengths[sample].item<int64_t>())
                           : batch[sample];
}

inline testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected,
                                      double tolerance = 1e-10) {
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << "shapes " << actual.sizes() << ", " << expected.sizes();
  }
  const double error = (actual.cpu() - expected.cpu()).abs().max().item<double>();
  return (error <= tolerance ? testing::AssertionSuccess() : testing::AssertionFailure())
         << "the largest difference is " << error;
}

inline void expect_error(const std::function<void()>& action, const std::string& expected) {
  try {
    action();
    ADD_FAILURE() << "no error, instead of: " << expected;
  } catch (const c10::Error& error) {
    EXPECT_EQ(error.msg(), "attnops::nn::" + expected);
  }
}

/// The real positions of `output` equal formula(sample), and so do their gradients with respect to
/// `inputs` and the module's parameters. As the formula never sees padding, padding changed
/// nothing.
inline void expect_follows_formula(const torch::nn::Module& module, std::vector<at::Tensor> inputs,
                                   const at::Tensor& output, const at::Tensor& lengths,
                                   const std::function<at::Tensor(int64_t)>& formula) {
  std::vector<at::Tensor> actual_rows;
  std::vector<at::Tensor> expected_rows;
  for (int64_t sample = 0; sample < output.size(0); ++sample) {
    actual_rows.push_back(unpadded(output, lengths, sample));
    expected_rows.push_back(formula(sample));
  }
  const at::Tensor actual = at::cat(actual_rows);
  const at::Tensor expected = at::cat(expected_rows);
  ASSERT_TRUE(close(actual, expected));

  for (const at::Tensor& parameter : module.parameters()) {
    inputs.push_back(parameter);
  }
  const at::Tensor grad_output = at::randn_like(expected);
  const auto actual_grads = torch::autograd::grad({actual}, inputs, {grad_output});
  const auto expected_grads = torch::autograd::grad({expected}, inputs, {grad_output});
  for (size_t index = 0; index < inputs.size(); ++index) {
    EXPECT_TRUE(close(actual_grads[index], expected_grads[index])) << "gradient " << index;
  }
}

/// They read the module's parameters as those are at the time, as if it were a file.
inline StoredWeights stored_in(const torch::nn::Module& module) {
  StoredWeights weights;
  for (const auto& parameter : module.named_parameters()) {
    weights[parameter.key()] = {parameter->sizes().vec(),
                                [values = parameter.value()] { return values.clone(); }};
  }
  return weights;
}

}  // namespace attnops::nn::test
