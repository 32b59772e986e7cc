// Each public member has the type that the manual gives, and is registered under its own name.

#include <concepts>

#include "each_module.h"

namespace attnops::nn::test {
namespace {

template <class... Options>
constexpr bool kCompare = (std::equality_comparable<Options> && ...);

static_assert(
    kCompare<MultiheadAttentionOptions, RelativePositionOptions, LayerOptions, StackOptions,
             PositionEmbeddingOptions, EncoderDecoderOptions, RecurrentEncoderDecoderOptions>);

/// Takes a reference to exactly `Part`, so that users can assign to it.
template <class Part, class Owner>
void expect_part(const Owner& owner, const char* name, std::type_identity_t<Part>& part) {
  if constexpr (std::same_as<Part, at::Tensor>) {
    EXPECT_TRUE(owner->named_parameters(false)[name].is_same(part)) << name;
  } else {
    EXPECT_EQ(owner->named_children()[name], part.ptr()) << name;
  }
}

#define EXPECT_PART(owner, Part, member) expect_part<Part>(owner, #member, (owner)->member)

TEST(PublicParts, OfAttentionPositionsAndNorms) {
  MultiheadAttention joined(
      MultiheadAttentionOptions(8, 2).score("additive").positions(RelativePositions::kClipped));
  EXPECT_PART(joined, at::Tensor, in_proj_weight);
  EXPECT_PART(joined, at::Tensor, in_proj_bias);
  EXPECT_PART(joined, at::Tensor, score_weight);
  EXPECT_PART(joined, at::Tensor, relative_bias);
  EXPECT_PART(joined, torch::nn::Linear, out_proj);

  MultiheadAttention separate(MultiheadAttentionOptions(8, 2).kdim(3));
  EXPECT_PART(separate, at::Tensor, q_proj_weight);
  EXPECT_PART(separate, at::Tensor, k_proj_weight);
  EXPECT_PART(separate, at::Tensor, v_proj_weight);

  PositionEmbedding learned(AbsolutePositions::kLearned, 8);
  EXPECT_PART(learned, at::Tensor, weight);

  Norm norm(LayerOptions(8, 2).norm_eps(0.5));
  EXPECT_PART(norm, at::Tensor, weight);
  EXPECT_PART(norm, at::Tensor, bias);
  EXPECT_EQ(norm->kind(), Normalization::kLayerNorm);
  EXPECT_EQ(norm->eps(), 0.5);
}

TEST(PublicParts, OfATransformer) {
  EncoderDecoder model(EncoderDecoderOptions(9, 9, LayerOptions(8, 2)));
  EXPECT_PART(model, torch::nn::Embedding, source_embedding);
  EXPECT_PART(model, torch::nn::Embedding, target_embedding);
  EXPECT_PART(model, PositionEmbedding, source_positions);
  EXPECT_PART(model, PositionEmbedding, target_positions);
  EXPECT_PART(model, torch::nn::Linear, output);
  EXPECT_PART(model->encoder, torch::nn::ModuleList, layers);
  EXPECT_PART(model->encoder, Norm, norm);
  EXPECT_PART(model->decoder, torch::nn::ModuleList, layers);
  EXPECT_PART(model->decoder, Norm, norm);

  const auto expect_layer_parts = [](auto layer) {
    EXPECT_PART(layer, MultiheadAttention, self_attn);
    EXPECT_PART(layer, torch::nn::Linear, linear1);
    EXPECT_PART(layer, torch::nn::Linear, linear2);
    EXPECT_PART(layer, Norm, norm1);
    EXPECT_PART(layer, Norm, norm2);
  };
  DecoderLayer decoder_layer(LayerOptions(8, 2));
  expect_layer_parts(EncoderLayer(LayerOptions(8, 2)));
  expect_layer_parts(decoder_layer);
  EXPECT_PART(decoder_layer, MultiheadAttention, multihead_attn);
  EXPECT_PART(decoder_layer, Norm, norm3);
}

TEST(PublicParts, OfTheRecurrentModel) {
  RecurrentEncoderDecoder model(RecurrentEncoderDecoderOptions(9, 9, 8));
  EXPECT_PART(model, torch::nn::Embedding, source_embedding);
  EXPECT_PART(model, torch::nn::Embedding, target_embedding);
  EXPECT_PART(model, torch::nn::GRUCell, forward_encoder);
  EXPECT_PART(model, torch::nn::GRUCell, backward_encoder);
  EXPECT_PART(model, torch::nn::Linear, bridge);
  EXPECT_PART(model, MultiheadAttention, attention);
  EXPECT_PART(model, torch::nn::GRUCell, decoder);
  EXPECT_PART(model, torch::nn::Linear, readout);
  EXPECT_PART(model, torch::nn::Linear, output);
}

#undef EXPECT_PART

}  // namespace
}  // namespace attnops::nn::test
