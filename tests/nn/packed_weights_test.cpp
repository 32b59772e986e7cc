#include <ATen/ops/_fused_adamw.h>
#include <c10/core/impl/COW.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <torch/serialize.h>

#include <sstream>

#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/linear.h"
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

LanguageModel small_language_model(bool is_tied = false) {
  return rounded(LanguageModel(LanguageModelOptions(kTargetVocabulary, small_layer().gated(true))
                                   .num_layers(1)
                                   .tie_output(is_tied)));
}

at::Tensor infer(LanguageModel& model, const at::Tensor& tokens) {
  const at::NoGradGuard no_grad;
  return model(tokens);
}

void save_and_load(LanguageModel& saved, LanguageModel& loaded) {
  std::stringstream bytes;
  torch::save(saved, bytes);
  torch::load(loaded, bytes);
}

double relative_error(const at::Tensor& actual, const at::Tensor& exact) {
  EXPECT_EQ(actual.scalar_type(), at::kFloat);
  return ((actual - exact).norm() / exact.norm()).item<double>();
}

TEST_F(PackedWeightsTest, NarrowPrecisionsStayNearFloat64InEveryRoute) {
  const at::NoGradGuard no_grad;
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const auto masks = SequenceMasks().source_lengths(at::full({source.size(0)}, 3, at::kLong));
  for (const auto& [name, options] : transformer_variants()) {
    EncoderDecoder model = rounded(EncoderDecoder(options));
    const auto exact = std::dynamic_pointer_cast<EncoderDecoderImpl>(model->clone());
    exact->to(at::kDouble);
    const Attended wanted = exact->searchable(source)->start(target, {}, /*with_weights=*/true);
    for (const char* precision : {"bfloat16", "int8"}) {
      SCOPED_TRACE(c10::str(name, " in ", precision));
      pack_weights(*model, precision);
      const Attended last = model->searchable(source)->start(target, {}, /*with_weights=*/true);
      for (const double error :
           {relative_error(model(source, target), exact->forward(source, target)),
            relative_error(model(source, target, masks), exact->forward(source, target, masks)),
            relative_error(last.output, wanted.output),
            relative_error(last.weights, wanted.weights)}) {
        EXPECT_LT(error, 0.05);
        EXPECT_GT(error, 1e-5) << "the precision was not applied";
      }
    }
    pack_weights(*model);
    EXPECT_TRUE(close_to_float64(model(source, target), exact->forward(source, target))) << name;
  }
}

TEST_F(PackedWeightsTest, NarrowPrecisionsHalveTheCacheAndShrinkTheCopy) {
  const at::NoGradGuard no_grad;
  MultiheadAttention module = rounded(MultiheadAttention(MultiheadAttentionOptions(512, 4)));
  const at::Tensor x = at::randn({1, 3, 512});
  const ProjectedMemory wide = module->project_memory(x, x);
  const auto bytes = static_cast<double>(pack_weights(*module));
  EXPECT_NEAR(static_cast<double>(pack_weights(*module, "bfloat16")) / bytes, 0.5, 0.02);
  EXPECT_NEAR(static_cast<double>(pack_weights(*module, "int8")) / bytes, 0.266, 0.02);

  const ProjectedMemory narrow = module->project_memory(x, x);
  EXPECT_EQ(narrow.keys.scalar_type(), at::kBFloat16);
  EXPECT_LT(relative_error(module->attend(x, narrow).output, module->attend(x, wide).output), 0.05);
  RaggedCache cache = module->make_cache(1);
  module->extend(x, cache);
  pack_weights(*module);
  expect_error(
      [&] { module->extend(x, cache); },
      "MultiheadAttention: cache must have been filled by this module, as it is now: layer 0 "
      "stores 8 vectors of size 128 in Float on cpu, got 8 vectors of size 128 in BFloat16 on cpu");
  expect_error([&] { module->attend(x, narrow); },
               "MultiheadAttention: memory must have the projections' dtype (Float), got BFloat16");
}

TEST_F(PackedWeightsTest, NarrowPrecisionsLeaveGradientsExact) {
  LanguageModel model = small_language_model();
  const at::Tensor tokens = random_target();
  const at::Tensor before = model(tokens);
  pack_weights(*model, "int8");
  EXPECT_TRUE(model(tokens).equal(before));
}

TEST_F(PackedWeightsTest, TheLossIsThatOfTheNarrowLogits) {
  const at::NoGradGuard no_grad;
  const at::Tensor tokens = random_target();
  for (const bool is_tied : {false, true}) {
    LanguageModel model = small_language_model(is_tied);
    pack_weights(*model, "int8");
    const at::Tensor logits = model(tokens).flatten(0, 1).to(at::kDouble);
    EXPECT_TRUE(
        close(model->loss(tokens, tokens), at::cross_entropy_loss(logits, tokens.flatten()), 1e-5));
  }
}

TEST_F(PackedWeightsTest, NamesAnUnknownPrecisionAndAWeightThat8BitsCannotHold) {
  EncoderLayer layer = rounded(EncoderLayer(small_layer()));
  const int64_t bytes = pack_weights(*layer);
  expect_error([&] { pack_weights(*layer, "int4"); },
               R"(pack_weights: precision must be "float32", "bfloat16" or "int8", got "int4")");
  EXPECT_EQ(packed_bytes(*layer), bytes);
  layer->self_attn->out_proj->weight.detach()[1][2] = INFINITY;
  expect_error([&] { pack_weights(*layer, "int8"); },
               "pack_weights: cannot pack self_attn.out_proj.weight: attnops::pack_weight: "
               "precision \"int8\" needs finite weights, got NaN or infinity in weight");
  EXPECT_EQ(packed_bytes(*layer), 0);
  EXPECT_GT(pack_weights(*layer, "bfloat16"), 0);
}

TEST_F(PackedWeightsTest, LinearStandsInForTorchsAndIsPackedInAnyModule) {
  for (const bool has_bias : {true, false}) {
    const auto options = LinearOptions(67, 45).bias(has_bias);
    torch::manual_seed(1);
    const torch::nn::Linear stock(options);
    torch::manual_seed(1);
    Linear ours(options);
    EXPECT_EQ(ours->named_parameters().keys(), stock->named_parameters().keys());
    EXPECT_TRUE(ours->weight.equal(stock->weight));

    torch::nn::Linear loaded(options);
    std::stringstream bytes;
    torch::save(rounded(ours), bytes);
    torch::load(loaded, bytes);
    loaded->to(at::kDouble);
    torch::nn::Sequential head(ours, torch::nn::Identity());
    head->eval();
    const at::NoGradGuard no_grad;
    const at::Tensor x = at::randn({3, 67});
    EXPECT_GT(pack_weights(*head, "int8"), 0);
    EXPECT_NEAR(relative_error(head->forward(x), loaded(x.to(at::kDouble))), 0.006, 0.004);
    const auto copy = std::dynamic_pointer_cast<LinearImpl>(ours->clone());
    EXPECT_TRUE(close_to_float64(copy->forward(x), loaded(x.to(at::kDouble))));
  }
}

TEST_F(PackedWeightsTest, AnyWriteReachesTheNextCall) {
  LanguageModel model = small_language_model();
  const at::Tensor tokens = random_target();
  const auto for_each_matrix = [&](const std::function<void(const at::Tensor&)>& write) {
    return [&, write] { std::ranges::for_each(model->parameters(), write); };
  };
  // Loading comes first, since its tensors have storages of another kind.
  const std::vector<std::pair<const char*, std::function<void()>>> writes{
      {"load",
       [&] {
         LanguageModel other = small_language_model();
         save_and_load(other, model);
       }},
      {"data()", for_each_matrix([](const at::Tensor& w) { w.data().normal_(0, 0.3); })},
      {"data_ptr()", for_each_matrix([](const at::Tensor& w) { *w.data_ptr<float>() += 1; })},
      {"detach()", for_each_matrix([](const at::Tensor& w) { w.detach().mul_(1.1); })},
      {"set_data()", for_each_matrix([](const at::Tensor& w) { w.set_data(at::randn_like(w)); })},
      {"SGD", [&] { torch::optim::SGD(model->parameters(), 0.01).step(); }},
      {"AdamW", [&] { torch::optim::AdamW(model->parameters(), 0.1).step(); }},
      {"_fused_adamw_", for_each_matrix([](const at::Tensor& w) {
         const at::NoGradGuard no_grad;
         at::_fused_adamw_({w}, {w.grad()}, {at::zeros_like(w)}, {at::zeros_like(w)}, {},
                           {at::ones({})}, 0.1, 0.9, 0.99, 0, 1e-8, false, false);
       })},
      {"load_state_dict", [&] {
         const auto weights = small_language_model()->named_parameters().pairs();
         load_state_dict(*model, {weights.begin(), weights.end()});
       }}};
  for (const auto& [name, write] : writes) {
    model->zero_grad();
    model(tokens).sin().sum().backward();
    EXPECT_GT(pack_weights(*model), 0) << name;
    const at::Tensor before = infer(model, tokens);
    write();
    EXPECT_EQ(packed_bytes(*model), 0) << name;
    LanguageModel exact = std::dynamic_pointer_cast<LanguageModelImpl>(model->clone());
    exact->to(at::kDouble);
    EXPECT_TRUE(close_to_float64(infer(model, tokens), exact(tokens))) << name;
    EXPECT_FALSE(close(before, exact(tokens), 1e-3)) << name << " changed nothing";
  }
}

TEST_F(PackedWeightsTest, APointerTakenAfterPackingMayBeKept) {
  LanguageModel model = small_language_model();
  const at::Tensor tokens = random_target();
  pack_weights(*model);
  auto weights = model->output->weight.accessor<float, 2>();
  for (int round = 0; round < 3; ++round) {
    infer(model, tokens);
    weights[0][round] += 1;
    EXPECT_TRUE(close_to_float64(infer(model, tokens), model(tokens)));
  }
}

TEST_F(PackedWeightsTest, MemoryThatOthersOwnStaysUnpacked) {
  LanguageModel model = small_language_model();
  const at::Tensor tokens = random_target();
  const int64_t all = pack_weights(*model);
  std::vector<float> outside(kTargetVocabulary * kWidth, 0.5F);
  model->output->weight.set_data(at::from_blob(outside.data(), {kTargetVocabulary, kWidth}));
  EXPECT_LT(pack_weights(*model), all);
  outside[0] = 7;
  EXPECT_TRUE(close_to_float64(infer(model, tokens), model(tokens)));
}

TEST_F(PackedWeightsTest, WhatOnlyReadsTheWeightsKeepsTheCopy) {
  for (const bool is_tied : {false, true}) {
    LanguageModel model = small_language_model(is_tied);
    const at::Tensor tokens = random_target();
    const int64_t bytes = pack_weights(*model);
    const at::Tensor expected = infer(model, tokens);
    model(tokens).sum().backward();
    EXPECT_EQ(packed_bytes(*model), bytes) << "a call with gradients";
    {
      const Autocast autocast;
      infer(model, tokens);
    }
    EXPECT_EQ(packed_bytes(*model), bytes) << "autocast";
    EXPECT_EQ(packed_bytes(*model->clone()), 0);
    EXPECT_EQ(packed_bytes(*model), bytes) << "clone";
    LanguageModel loaded = small_language_model(is_tied);
    save_and_load(model, loaded);
    EXPECT_EQ(packed_bytes(*model), bytes) << "save";
    EXPECT_TRUE(infer(model, tokens).equal(expected));
    EXPECT_TRUE(close_to_float64(infer(loaded, tokens), expected));
  }
}

TEST_F(PackedWeightsTest, TrainingLeavesTheWeightsWhereTheyAre) {
  LanguageModel model = small_language_model();
  const void* address = model->output->weight.const_data_ptr();
  pack_weights(*model);
  model->train();
  EXPECT_EQ(packed_bytes(*model), 0);
  EXPECT_EQ(model->output->weight.data_ptr(), address);
}

// Threads that ask a copy-on-write tensor for a pointer at once race within LibTorch.
TEST_F(PackedWeightsTest, DroppingTheCopyLeavesOrdinaryTensors) {
  EncoderLayer layer = rounded(EncoderLayer(small_layer().gated(true)));
  pack_weights(*layer);
  layer->train();
  for (const at::Tensor& parameter : layer->parameters()) {
    EXPECT_FALSE(c10::impl::cow::is_cow_data_ptr(parameter.storage().data_ptr()));
  }
}

TEST_F(PackedWeightsTest, ViewsOfOneBufferAreSavedOnce) {
  EncoderLayer layer = rounded(EncoderLayer(small_layer()));
  const at::Tensor buffer = at::randn({100'000});
  int64_t start = 0;
  for (const at::Tensor& parameter : layer->parameters()) {
    parameter.set_data(buffer.narrow(0, start, parameter.numel()).view(parameter.sizes()));
    start += parameter.numel();
  }
  pack_weights(*layer);
  const int64_t packed = pack_weights(*layer);
  std::stringstream bytes;
  torch::save(layer, bytes);
  EXPECT_LT(bytes.str().size(), 2 * buffer.nbytes());
  EXPECT_GT(packed, 0);
  EXPECT_EQ(packed_bytes(*layer), packed);
  EncoderLayer loaded(small_layer());
  torch::load(loaded, bytes);
  EXPECT_TRUE(loaded->linear2->weight.equal(layer->linear2->weight));
}

TEST_F(PackedWeightsTest, AModuleMadeUnderInferenceModeIsPackedAndFollowsWrites) {
  const c10::InferenceMode inference;
  LanguageModel model = small_language_model();
  const at::Tensor tokens = random_target();
  EXPECT_GT(pack_weights(*model), 0);
  model->output->weight.zero_();
  EXPECT_TRUE(model(tokens)[0][0].equal(model->output->bias));
}

TEST_F(PackedWeightsTest, ANewPartIsUsedAndTrainingModeIsRefused) {
  LanguageModel model = small_language_model();
  const at::Tensor tokens = random_target();
  pack_weights(*model);
  model->output = model->replace_module("output", torch::nn::Linear(kWidth, kTargetVocabulary));
  const at::Tensor with_new_part = infer(model, tokens);
  EXPECT_TRUE(close_to_float64(with_new_part, model(tokens)));
  model->train();
  expect_error(
      [&] { pack_weights(*model); },
      "pack_weights: the module must be in eval mode, got training mode: call eval() first");
}

}  // namespace
}  // namespace attnops::nn::test
