// The checkpoints and archives that C++ programs stored with each release open, and give the
// outputs that were stored beside them. The paths start from this folder.
#include <attnops/nn/encoder_decoder.h>
#include <attnops/nn/graph_attention.h>
#include <attnops/nn/language_model.h>
#include <attnops/nn/lora.h>
#include <attnops/nn/neighborhood_attention.h>
#include <attnops/nn/recurrent_encoder_decoder.h>
#include <attnops/nn/token_encoder.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/serialize.h>

#include <string>
#include <vector>

namespace {

namespace nn = attnops::nn;
using Tensors = std::vector<at::Tensor>;

void expect_same(const at::Tensor& actual, const at::Tensor& stored) {
  ASSERT_EQ(actual.sizes(), stored.sizes());
  EXPECT_TRUE(actual.allclose(stored, 1e-4, 1e-5));
}

/// Releases 0.1.0 and 0.3.0 stored a list of outputs for each module.
void expect_stored_outputs(const Tensors& actual, const std::string& name) {
  Tensors stored;
  torch::load(stored, name + ".outputs.pt");
  ASSERT_EQ(actual.size(), stored.size());
  for (size_t n = 0; n < actual.size(); ++n) {
    SCOPED_TRACE(n);
    expect_same(actual[n], stored[n]);
  }
}

/// Release 0.2.0 stored one output.
void expect_stored_output(const at::Tensor& actual, const std::string& name) {
  SCOPED_TRACE(name);
  at::Tensor stored;
  torch::load(stored, name + ".output.pt");
  expect_same(actual, stored);
}

template <class Holder>
Holder loaded(Holder module, const std::string& name) {
  module->eval();
  torch::load(module, name + ".pt");
  return module;
}

/// Its members are the inputs of the stored outputs.
class StoredModules : public testing::Test {
 protected:
  /// The checkpoint and the archive each give the stored logits and the stored beam search.
  template <class Model>
  void expect_model_opens(Model model, const std::string& name) const {
    loaded(model, name);
    const auto masks = nn::SequenceMasks().source_lengths(lengths);
    const nn::Generated best =
        model->generate(source, nn::SearchOptions(0, 1, 5).beam_size(2), masks);
    expect_stored_outputs({model(source, target, masks), best.tokens, best.lengths, best.scores},
                          name);

    SCOPED_TRACE("the archive");
    torch::jit::Module script = torch::jit::load(name + ".script.pt");
    const c10::IValue found =
        script.run_method("generate", source, 0, 1, 5, 2, 0.0, false, lengths);
    const auto& parts = found.toTupleRef().elements();
    expect_stored_outputs({script.forward({source, target, lengths}).toTensor(),
                           parts[0].toTensor(), parts[1].toTensor(), parts[2].toTensor()},
                          name);
  }

  at::NoGradGuard no_grad;
  at::Tensor source = at::arange(12).mul(5).remainder(9).view({2, 6});
  at::Tensor target = at::arange(8).mul(7).remainder(9).view({2, 4});
  at::Tensor lengths = at::tensor({6, 3}, at::kLong);
  at::Tensor features = at::arange(72, at::kFloat).sin();
  nn::LayerOptions layer = nn::LayerOptions(8, 2).dim_feedforward(12);
};

TEST_F(StoredModules, Transformer) {
  expect_model_opens(nn::EncoderDecoder(nn::EncoderDecoderOptions(9, 9, layer)
                                            .num_encoder_layers(1)
                                            .num_decoder_layers(2)
                                            .positions(nn::AbsolutePositions::kLearned)
                                            .max_length(8)),
                     "0.1.0/stored/transformer");
}

TEST_F(StoredModules, TiedTransformer) {
  layer.norm(nn::Normalization::kRmsNorm)
      .gated(true)
      .bias(false)
      .num_kv_heads(1)
      .positions(nn::RelativePositionOptions(nn::RelativePositions::kBuckets).num_buckets(8));
  expect_model_opens(nn::EncoderDecoder(nn::EncoderDecoderOptions(9, 9, layer)
                                            .num_encoder_layers(1)
                                            .num_decoder_layers(1)
                                            .share_embeddings(true)
                                            .tie_output(true)),
                     "0.1.0/stored/tied_transformer");
}

TEST_F(StoredModules, Recurrent) {
  expect_model_opens(nn::RecurrentEncoderDecoder(nn::RecurrentEncoderDecoderOptions(9, 9, 8)),
                     "0.1.0/stored/recurrent");
}

TEST_F(StoredModules, MultiheadAttention) {
  const std::string name = "0.1.0/stored/attention";
  const auto options = nn::MultiheadAttentionOptions(8, 2).kdim(4).vdim(4).positions(
      nn::RelativePositionOptions(nn::RelativePositions::kClipped).max_distance(2));
  auto module = loaded(nn::MultiheadAttention(options), name);
  const at::Tensor x = features.slice(0, 0, 48);
  expect_stored_outputs({module(x.view({2, 3, 8}), x.view({2, 6, 4}), x.view({2, 6, 4}))}, name);
}

TEST_F(StoredModules, LanguageModel) {
  const std::string name = "0.2.0/stored/language";
  auto model = loaded(nn::LanguageModel(nn::LanguageModelOptions(9, layer).num_layers(1)), name);
  expect_stored_output(model(source), name);
  expect_stored_output(torch::jit::load(name + ".script.pt").forward({source}).toTensor(), name);
}

// These archives hold a description of their model, in format 1, from which the library searches.
TEST_F(StoredModules, DescribedArchives) {
  const torch::jit::Kwargs two_best{{"end_tokens", std::vector<int64_t>{1}},
                                    {"num_outputs", 2},
                                    {"beam_size", 3},
                                    {"repetition_penalty", 1.5}};
  const auto expect_outputs = [](const std::string& name, const c10::IValue& logits,
                                 const c10::IValue& generated, const c10::IValue& searched) {
    SCOPED_TRACE(name);
    Tensors outputs{logits.toTensor()};
    for (const c10::IValue& found : {generated, searched}) {
      const auto& parts = found.toTupleRef().elements();
      outputs.insert(outputs.end(), {parts[0].toTensor(), parts[2].toTensor()});
    }
    expect_stored_outputs(outputs, name);
  };
  for (const std::string name : {"0.3.0/stored/transformer", "0.3.0/stored/recurrent"}) {
    torch::jit::Module script = torch::jit::load(name + ".script.pt");
    torch::jit::Kwargs padded = two_best;
    padded.emplace("source_lengths", lengths);
    expect_outputs(name, script.forward({source, target, lengths}),
                   script.run_method("generate", source, 0, 1, 5, 2, 0.0, false, lengths),
                   script.get_method("search")({source, target, 4}, padded));
  }
  const std::string name = "0.3.0/stored/language";
  torch::jit::Module script = torch::jit::load(name + ".script.pt");
  expect_outputs(name, script.forward({source}),
                 script.run_method("generate", source, 1, 5, 2, 0.0, lengths),
                 script.get_method("search")({source, 4}, two_best));
}

// The checkpoint holds adapters. The archive has them merged, and a description in format 2.
TEST_F(StoredModules, AdaptedTransformer) {
  layer.qk_norm_eps(1e-3).attention_dropout(0.2).positions(
      nn::RelativePositionOptions(nn::RelativePositions::kRotary)
          .rotary_factor(4)
          .rotary_context(12));
  nn::EncoderDecoder model(nn::EncoderDecoderOptions(9, 9, layer)
                               .num_encoder_layers(1)
                               .num_decoder_layers(1)
                               .embedding_norm(true)
                               .final_norm(false)
                               .tie_output(true)
                               .tied_output_bias(true));
  using enum nn::Projection;
  nn::add_lora(*model, nn::LoraOptions(2).alpha(3.0).projections({kQuery, kOutput, kUp}));
  expect_model_opens(model, "0.3.0/stored/adapted");
}

TEST_F(StoredModules, TokenEncoder) {
  const std::string name = "0.3.0/stored/token_encoder";
  auto model =
      loaded(nn::TokenEncoder(
                 nn::TokenEncoderOptions(9, layer).num_layers(1).num_positions(8).padding_token(1)),
             name);
  expect_stored_outputs({model(source)}, name);
  expect_stored_outputs({torch::jit::load(name + ".script.pt").forward({source}).toTensor()}, name);
}

TEST_F(StoredModules, TransformerOnVectors) {
  const std::string name = "0.2.0/stored/speech";
  auto options = nn::EncoderDecoderOptions(0, 9, layer);
  options.source_dim(4).num_encoder_layers(1).num_decoder_layers(1);
  auto model = loaded(nn::EncoderDecoder(options), name);
  expect_stored_output(model(features.view({2, 9, 4}), source), name);
}

TEST_F(StoredModules, NeighborhoodAttention) {
  const std::string name = "0.2.0/stored/neighborhood";
  const auto options = nn::NeighborhoodAttentionOptions(6, 2, {3, 2}).relative_bias(true);
  auto module = loaded(nn::NeighborhoodAttention(options), name);
  expect_stored_output(module(features.view({1, 4, 3, 6})), name);
}

TEST_F(StoredModules, GraphAttention) {
  for (const std::string kind : {"gat", "gatv2", "transformer"}) {
    const std::string name = "0.2.0/stored/graph_" + kind;
    const auto options = nn::GraphAttentionOptions(8, 3, 2).kind(kind).edge_dim(12);
    auto module = loaded(nn::GraphAttention(options), name);
    expect_stored_output(module(features.view({9, 8}), source.remainder(4), features.view({6, 12})),
                         name);
  }
}

}  // namespace
