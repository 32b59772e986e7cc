#pragma once

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/recurrent_encoder_decoder.h"

// The stored fields of each kind of options. Each function calls field(name, value) on every one,
// and so serves both to write and to read. The names are part of the stored format.
namespace attnops::archive {

#define ATTNOPS_FIELD(name) field(#name, options.name())

void for_each_field(nn::RelativePositionOptions& options, const auto& field) {
  ATTNOPS_FIELD(kind);
  ATTNOPS_FIELD(rotary_base);
  ATTNOPS_FIELD(rotary_factor);
  ATTNOPS_FIELD(rotary_low_turns);
  ATTNOPS_FIELD(rotary_high_turns);
  ATTNOPS_FIELD(rotary_context);
  ATTNOPS_FIELD(max_distance);
  ATTNOPS_FIELD(num_buckets);
  ATTNOPS_FIELD(bidirectional);
  ATTNOPS_FIELD(shared);
}

void for_each_field(nn::PositionEmbeddingOptions& options, const auto& field) {
  ATTNOPS_FIELD(kind);
  ATTNOPS_FIELD(embed_dim);
  ATTNOPS_FIELD(max_length);
}

/// Those that a layer hands on to its attention.
void for_each_attention_field(auto& options, const auto& field) {
  ATTNOPS_FIELD(embed_dim);
  ATTNOPS_FIELD(num_heads);
  ATTNOPS_FIELD(num_kv_heads);
  ATTNOPS_FIELD(head_dim);
  ATTNOPS_FIELD(bias);
  ATTNOPS_FIELD(dropout);
  ATTNOPS_FIELD(score);
  ATTNOPS_FIELD(scale);
  ATTNOPS_FIELD(window_left);
  ATTNOPS_FIELD(window_right);
  ATTNOPS_FIELD(positions);
  ATTNOPS_FIELD(qk_norm_eps);
}

void for_each_field(nn::MultiheadAttentionOptions& options, const auto& field) {
  for_each_attention_field(options, field);
  ATTNOPS_FIELD(kdim);
  ATTNOPS_FIELD(vdim);
}

void for_each_field(nn::LayerOptions& options, const auto& field) {
  for_each_attention_field(options, field);
  ATTNOPS_FIELD(dim_feedforward);
  ATTNOPS_FIELD(attention_dropout);
  ATTNOPS_FIELD(activation_dropout);
  ATTNOPS_FIELD(norm_first);
  ATTNOPS_FIELD(norm);
  ATTNOPS_FIELD(norm_eps);
  ATTNOPS_FIELD(activation);
  ATTNOPS_FIELD(gated);
}

void for_each_field(nn::StackOptions& options, const auto& field) {
  ATTNOPS_FIELD(layer);
  ATTNOPS_FIELD(num_layers);
  ATTNOPS_FIELD(final_norm);
}

void for_each_field(nn::LanguageModelOptions& options, const auto& field) {
  ATTNOPS_FIELD(vocab_size);
  ATTNOPS_FIELD(layer);
  ATTNOPS_FIELD(num_layers);
  ATTNOPS_FIELD(positions);
  ATTNOPS_FIELD(max_length);
  ATTNOPS_FIELD(tie_output);
  ATTNOPS_FIELD(scale_embeddings);
}

void for_each_field(nn::EncoderDecoderOptions& options, const auto& field) {
  ATTNOPS_FIELD(source_vocab_size);
  ATTNOPS_FIELD(target_vocab_size);
  ATTNOPS_FIELD(layer);
  ATTNOPS_FIELD(num_encoder_layers);
  ATTNOPS_FIELD(num_decoder_layers);
  ATTNOPS_FIELD(positions);
  ATTNOPS_FIELD(max_length);
  ATTNOPS_FIELD(share_embeddings);
  ATTNOPS_FIELD(tie_output);
  ATTNOPS_FIELD(scale_embeddings);
  ATTNOPS_FIELD(scale_tied_logits);
  ATTNOPS_FIELD(source_dim);
  ATTNOPS_FIELD(max_source_length);
  ATTNOPS_FIELD(source_convolutions);
  ATTNOPS_FIELD(embedding_norm);
  ATTNOPS_FIELD(final_norm);
  ATTNOPS_FIELD(tied_output_bias);
}

void for_each_field(nn::RecurrentEncoderDecoderOptions& options, const auto& field) {
  ATTNOPS_FIELD(source_vocab_size);
  ATTNOPS_FIELD(target_vocab_size);
  ATTNOPS_FIELD(hidden_size);
  ATTNOPS_FIELD(embed_dim);
  ATTNOPS_FIELD(score);
  ATTNOPS_FIELD(num_heads);
  ATTNOPS_FIELD(dropout);
}

#undef ATTNOPS_FIELD

}  // namespace attnops::archive
