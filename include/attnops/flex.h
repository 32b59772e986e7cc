#pragma once

#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <array>
#include <cstdint>
#include <optional>

#include "attnops/export.h"
#include "attnops/flex_value.h"

// Attention whose scores and pattern are the caller's functions. See docs/reference/flex.md.
namespace attnops {

/// Which blocks of keys each block of queries sees. The fields are those of Python's BlockMask.
struct BlockMask {
  /// (B or 1, H or 1, rows of blocks): how many entries count in each row of kv_indices.
  at::Tensor kv_num_blocks;
  /// (B or 1, H or 1, rows of blocks, any width): the blocks in which mask_mod is applied.
  at::Tensor kv_indices;
  /// The same for the blocks that are wholly visible. Both may be undefined.
  at::Tensor full_kv_num_blocks = {};
  at::Tensor full_kv_indices = {};
  /// These two are for the queries, and then for the keys.
  std::array<int64_t, 2> block_size = {128, 128};
  std::array<int64_t, 2> seq_lengths = {};
  /// With none, every pair of a listed block is visible.
  flex::MaskMod mask_mod = {};
};

/// Lists the blocks in which mask_mod shows any pair. A `batch` or `heads` of 1 serves them all.
ATTNOPS_API BlockMask create_block_mask(const flex::MaskMod& mask_mod, int64_t batch, int64_t heads,
                                        int64_t queries, int64_t keys, at::Device device = at::kCPU,
                                        std::array<int64_t, 2> block_size = {128, 128});

struct FlexOptions {
  /// Gets each scaled score, and gives its logit. It is called once in each call.
  TORCH_ARG(flex::ScoreMod, score_mod);
  TORCH_ARG(std::optional<BlockMask>, block_mask);
  /// These are as in AttentionOptions.
  TORCH_ARG(double, dropout_p) = 0.0;
  TORCH_ARG(std::optional<double>, scale);
  TORCH_ARG(bool, enable_gqa) = false;
};

/// query (B, Hq, L, D), key (B, Hk, S, D), value (B, Hv, S, Dv) -> (B, Hq, L, Dv).
ATTNOPS_API at::Tensor flex_attention(const at::Tensor& query, const at::Tensor& key,
                                      const at::Tensor& value, const FlexOptions& options = {});

struct FlexResults {
  at::Tensor out;
  /// (B, Hq, L): the log of each softmax's denominator, and its largest logit, which has no
  /// gradient.
  at::Tensor lse, max_scores;
};

ATTNOPS_API FlexResults flex_attention_with_lse(const at::Tensor& query, const at::Tensor& key,
                                                const at::Tensor& value,
                                                const FlexOptions& options = {});

}  // namespace attnops
