#pragma once

#include <array>
#include <cstdint>

#include "attnops/nn/multihead_attention.h"

namespace attnops::nn::detail {

/// A MultiheadAttention's sizes, with the defaults filled in.
struct HeadLayout {
  explicit HeadLayout(const MultiheadAttentionOptions& options)
      : kv_heads(options.num_kv_heads().value_or(options.num_heads())),
        head_dim(options.head_dim().value_or(options.embed_dim() / options.num_heads())),
        inputs{options.embed_dim(), options.kdim().value_or(options.embed_dim()),
               options.vdim().value_or(options.embed_dim())},
        outputs{options.num_heads() * head_dim, kv_heads * head_dim, kv_heads * head_dim} {}

  bool has_one_input_width() const { return inputs[0] == inputs[1] && inputs[1] == inputs[2]; }

  int64_t kv_heads;
  int64_t head_dim;
  /// The widths of the query, the key and the value, before and after their projections.
  std::array<int64_t, 3> inputs;
  std::array<int64_t, 3> outputs;
};

}  // namespace attnops::nn::detail
