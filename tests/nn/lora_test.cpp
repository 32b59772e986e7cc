#include "attnops/nn/lora.h"

#include <torch/serialize.h>

#include <sstream>

#include "attnops/nn/encoder_layer.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

class LoraTest : public Seeded {
 protected:
  static LoraOptions on_all(bool is_gated = false) {
    using enum Projection;
    auto options =
        LoraOptions(2).alpha(3.0).projections({kQuery, kKey, kValue, kOutput, kUp, kDown});
    if (is_gated) {
      options.projections().push_back(kGate);
    }
    return options;
  }

  /// Fresh adapters change nothing, and so would hide being left out.
  static std::vector<at::Tensor> add_random(EncoderDecoder& model) {
    const std::vector<at::Tensor> added = add_lora(*model, on_all(model->options.layer().gated()));
    for (const at::Tensor& parameter : added) {
      parameter.data().normal_(0.0, 0.3);
    }
    return added;
  }

  static EncoderDecoder clone_of(const EncoderDecoder& model) {
    return std::dynamic_pointer_cast<EncoderDecoderImpl>(model->clone());
  }
};

TEST_F(LoraTest, AProjectionIsByTheWeightPlusTheScaledProduct) {
  EncoderLayer layer = randomised(EncoderLayer(small_layer().gated(true).num_kv_heads(1)));
  EncoderLayer plain(std::dynamic_pointer_cast<EncoderLayerImpl>(layer->clone()));
  const std::vector<at::Tensor> added = add_lora(*layer, on_all(/*is_gated=*/true));
  ASSERT_EQ(added.size(), 14);
  const at::Tensor x = random_features(kSourceLength);
  EXPECT_TRUE(close(layer(x), plain(x)));

  const auto parameters = layer->named_parameters();
  const auto change = [&](const std::string& name) {
    parameters[name + "_b"].data().normal_();
    return 1.5 * parameters[name + "_b"].mm(parameters[name + "_a"]);
  };
  const auto add = [](at::Tensor& weight, const std::vector<at::Tensor>& rows) {
    weight = weight + at::cat(rows);
  };
  add(plain->self_attn->in_proj_weight,
      {change("self_attn.lora.query"), change("self_attn.lora.key"),
       change("self_attn.lora.value")});
  add(plain->self_attn->out_proj->weight, {change("self_attn.lora.output")});
  add(plain->linear1->weight, {change("lora.gate"), change("lora.up")});
  add(plain->linear2->weight, {change("lora.down")});
  EXPECT_TRUE(close(layer(x), plain(x)));
  const auto actual = torch::autograd::grad({layer(x).sin().sum()}, added);
  const auto expected = torch::autograd::grad({plain(x).sin().sum()}, added);
  for (size_t n = 0; n < added.size(); ++n) {
    EXPECT_TRUE(close(actual[n], expected[n], 1e-8)) << n;
  }
}

TEST_F(LoraTest, EveryRouteAgreesWithTheMergedModel) {
  for (const auto& [name, options] : transformer_variants()) {
    SCOPED_TRACE(name);
    EncoderDecoder model = randomised(EncoderDecoder(options));
    const StoredWeights before = merged_weights(*model);
    model->target_embedding->weight.requires_grad_(false);
    const size_t added = add_random(model).size();
    model->eval();
    EncoderDecoder merged = clone_of(model);
    const std::vector<at::Tensor> cloned = merged->parameters();
    EXPECT_EQ(std::ranges::count(cloned, true, &at::Tensor::requires_grad), added);
    merge_lora(*merged);
    ASSERT_EQ(merged->parameters().size(), before.size());
    for (const auto& [key, weight] : merged_weights(*model)) {
      EXPECT_EQ(merged->named_parameters()[key].requires_grad(), key != "target_embedding.weight");
      EXPECT_TRUE(close(weight.read(), merged->named_parameters()[key])) << key;
    }

    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    for (const SequenceMasks& masks : {SequenceMasks(), ragged_masks()}) {
      EXPECT_TRUE(close(model(source, target, masks), merged(source, target, masks)));
    }
    const auto search = SearchOptions(0, 1, 6).beam_size(2);
    const at::Tensor scores = merged->generate(source, search).scores;
    EXPECT_TRUE(close(model->generate(source, search).scores, scores, 1e-9));
    model->to(at::kFloat);
    pack_weights(*model);
    EXPECT_TRUE(close(model->generate(source, search).scores, scores, 1e-3));
    merge_lora(*model);
    EXPECT_TRUE(close(model->generate(source, search).scores, scores, 1e-3));
  }
}

TEST_F(LoraTest, OneRowDecodesBesideAProjectionThatHasNoAdapter) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const at::Tensor source = random_source().slice(0, 0, 1);
  const auto search = SearchOptions(0, std::nullopt, 4);
  const at::Tensor before = model->generate(source, search).scores;
  add_lora(*model);
  EXPECT_TRUE(close(model->generate(source, search).scores, before));
}

TEST_F(LoraTest, OnlyTheAdaptersTrainAlsoWhenLayersAreRecomputed) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const std::vector<at::Tensor> added = add_random(model);
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const auto expected = torch::autograd::grad({model->loss(source, target, target)}, added);
  model->encoder->options.recompute(true);
  model->decoder->options.recompute(true);
  model->loss(source, target, target).backward();
  for (size_t n = 0; n < added.size(); ++n) {
    EXPECT_TRUE(close(added[n].grad(), expected[n])) << n;
  }
  for (const auto& parameter : model->named_parameters()) {
    EXPECT_EQ(parameter->grad().defined(), parameter.key().find(".lora.") != std::string::npos);
  }
}

TEST_F(LoraTest, ACheckpointResumesOnlyWithTheSameAdapters) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  add_random(model);
  std::ostringstream file;
  torch::save(model, file);
  const auto resume = [&](const std::optional<LoraOptions>& options) {
    EncoderDecoder other = randomised(EncoderDecoder(small_model()));
    if (options) {
      add_lora(*other, *options);
    }
    std::istringstream stream(file.str());
    torch::load(other, stream);
    return other;
  };
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  EncoderDecoder resumed = resume(on_all());
  EXPECT_TRUE(resumed(source, target).equal(model(source, target)));
  EXPECT_FALSE(resumed->target_embedding->weight.requires_grad());
  expect_error(
      [&] { resume(std::nullopt); },
      "load: a attnops::nn::EncoderLayerImpl must have the checkpoint's adapters, got none: "
      "call add_lora first");
  expect_error(
      [&] { resume(on_all().alpha(1.0)); },
      "load: the adapters must be the checkpoint's, which have rank 2 and alpha 3 on query "
      "key value output, got rank 2 and alpha 1 on query key value output. Give add_lora "
      "the same options");
}

TEST_F(LoraTest, BadOptionsChangeNothing) {
  EncoderDecoder model(small_model());
  expect_error([&] { add_lora(*model, LoraOptions(0)); },
               "add_lora: rank must be from 1 to 4096, got 0");
  expect_error([&] { add_lora(*model, LoraOptions().projections({Projection::kGate})); },
               "add_lora: each of projections must be one that the module has, got gate");
  const auto layer = [&](size_t n) { return model->encoder->layers->ptr<EncoderLayerImpl>(n); };
  layer(1)->self_attn->in_proj_weight = layer(0)->self_attn->in_proj_weight;
  expect_error([&] { add_lora(*model); },
               "add_lora: a weight with an adapter must belong to one module, got a in_proj_weight "
               "that 2 share");
  EXPECT_TRUE(std::ranges::all_of(model->parameters(), &at::Tensor::requires_grad));
  add_lora(*model, LoraOptions().projections({Projection::kDown}));
  expect_error([&] { add_lora(*model); },
               "add_lora: the module must have no adapters yet, got some: call merge_lora first");
}

}  // namespace
}  // namespace attnops::nn::test
