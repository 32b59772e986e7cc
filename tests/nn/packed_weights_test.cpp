#include <torch/optim/sgd.h>
#include <torch/serialize.h>

#include <sstream>

#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/state_dict.h"
#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using PackedWeightsTest = Seeded;

/// In float32 and eval mode, with weights that `stored` holds exactly.
template <typename Holder>
Holder rounded(Holder module, at::ScalarType stored = at::kFloat) {
  randomised(module)->to(stored);
  module->to(at::kFloat);
  module->eval();
  return module;
}

testing::AssertionResult close_to_float64(const at::Tensor& actual, const at::Tensor& exact) {
  return close(actual, exact, 2e-5 * exact.abs().max().item<double>());
}

TEST_F(PackedWeightsTest, LayersOfOddSizesGiveTheFloat64Result) {
  const at::NoGradGuard no_grad;
  int variant = 0;
  for (const at::ScalarType stored : {at::kFloat, at::kBFloat16, at::kHalf}) {
    using enum Activation;
    for (const Activation activation : {kRelu, kGelu, kGeluTanh, kSilu}) {
      ++variant;
      const auto options =
          LayerOptions(67, 2)
              .head_dim(21)
              .dim_feedforward(261)
              .scale(0.02)
              .dropout(0)
              .activation(activation)
              .gated(variant % 3 == 0)
              .bias(variant % 5 != 0)
              .norm(variant % 2 == 0 ? Normalization::kRmsNorm : Normalization::kLayerNorm);
      EncoderLayer layer = rounded(EncoderLayer(options), stored);
      const auto exact = std::dynamic_pointer_cast<EncoderLayerImpl>(layer->clone());
      exact->to(at::kDouble);
      const int64_t bytes = pack_weights(*layer);
      for (const int64_t rows : {1, 5, 6, 7, 18, 19, 197}) {
        SCOPED_TRACE(c10::str(stored, ", variant ", variant, ", rows ", rows));
        const at::Tensor x = at::randn({1, rows, 67});
        EXPECT_TRUE(close_to_float64(
            layer(x)[0],
            reference::encoder_layer(reference::Weights(*exact), options, x[0].to(at::kDouble))));
      }
      EXPECT_EQ(packed_bytes(*layer), bytes);
      EXPECT_EQ(pack_weights(*rounded(layer)),
                bytes * 4 / static_cast<int64_t>(at::elementSize(stored)));
    }
  }
}

TEST_F(PackedWeightsTest, ModelsGiveTheirFloat64Results) {
  const at::NoGradGuard no_grad;
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  for (const auto& [name, options] : transformer_variants()) {
    EncoderDecoder model = rounded(EncoderDecoder(options));
    pack_weights(*model);
    const at::Tensor logits = model(source, target);
    const at::Tensor last = model->searchable(source)->start(target, {}, false).output;
    model->to(at::kDouble);
    EXPECT_TRUE(close_to_float64(logits, model(source, target))) << name;
    EXPECT_TRUE(close_to_float64(last, model(source, target).select(1, -1))) << name;
  }
}

TEST_F(PackedWeightsTest, WhateverChangesAWeightDropsItsCopy) {
  LanguageModel model =
      rounded(LanguageModel(LanguageModelOptions(kTargetVocabulary, small_layer()).num_layers(1)));
  const at::Tensor tokens = random_target();
  const auto infer = [&](LanguageModel& chosen) {
    const at::NoGradGuard no_grad;
    return chosen(tokens);
  };
  const auto write_unseen = [&] {
    for (const at::Tensor& parameter : model->parameters()) {
      parameter.data().normal_(0, 0.3);
    }
  };
  const auto expect_dropped_by = [&](const char* name, const std::function<void()>& change) {
    EXPECT_GT(pack_weights(*model), 0);
    write_unseen();
    const at::Tensor stale = infer(model);
    change();
    model->eval();
    EXPECT_EQ(packed_bytes(*model), 0) << name;
    LanguageModel fresh = std::dynamic_pointer_cast<LanguageModelImpl>(model->clone());
    EXPECT_TRUE(infer(model).equal(infer(fresh))) << name;
    EXPECT_FALSE(close(stale, infer(model), 1e-3)) << name << ": the copy was not in use";
  };
  expect_dropped_by("train", [&] { model->train(); });
  expect_dropped_by("to", [&] { model->to(at::kFloat); });
  expect_dropped_by("load", [&] {
    std::stringstream bytes;
    torch::save(model, bytes);
    torch::load(model, bytes);
  });
  expect_dropped_by("load_state_dict", [&] {
    StateDict weights;
    for (const auto& parameter : model->named_parameters()) {
      weights[parameter.key()] = parameter->clone();
    }
    load_state_dict(*model, weights);
  });
  expect_dropped_by("a write", [&] {
    for (const at::Tensor& parameter : model->parameters()) {
      parameter.detach().add_(0.01);
    }
  });
  expect_dropped_by("SGD in eval mode", [&] {
    model(tokens).sum().backward();
    torch::optim::SGD(model->parameters(), 0.01).step();
  });

  pack_weights(*model);
  EXPECT_EQ(packed_bytes(*model->clone()), 0);
  model->output = model->replace_module("output", torch::nn::Linear(kWidth, kTargetVocabulary));
  const at::Tensor with_new_part = infer(model);
  EXPECT_TRUE(close_to_float64(with_new_part, model(tokens)));
  model->train();
  expect_error(
      [&] { pack_weights(*model); },
      "pack_weights: the module must be in eval mode, got training mode: call eval() first");
}

}  // namespace
}  // namespace attnops::nn::test
