#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <tuple>

#include "attnops/export.h"
#include "attnops/options.h"

// Each function calls the registered operator of the same name, so autograd, autocast and tracing
// apply. Bad input throws c10::Error, as does an option that the operator does not have.
namespace attnops {

/// query (..., Hq, L, D), key (..., Hk, S, D), value (..., Hv, S, Dv) -> (..., Hq, L, Dv).
ATTNOPS_API at::Tensor attention(const at::Tensor& query, const at::Tensor& key,
                                 const at::Tensor& value, const AttentionOptions& options = {});

/// attention's result, and the log of each softmax's denominator, (..., Hq, L).
ATTNOPS_API std::tuple<at::Tensor, at::Tensor> attention_with_lse(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const AttentionOptions& options = {});

/// The softmax itself, (..., Hq, L, S), or its mean over heads, (..., L, S). Takes no dropout_p
/// or precision.
ATTNOPS_API at::Tensor attention_weights(const at::Tensor& query, const at::Tensor& key,
                                         const AttentionOptions& options = {},
                                         bool average_heads = false);

/// Attention within each of B sequences stored end to end as (tokens, H, D). cu_seqlens_* hold B+1
/// cumulative lengths. Takes no attn_mask, query_offset, query_lengths or key_lengths.
ATTNOPS_API at::Tensor attention_packed(const at::Tensor& query, const at::Tensor& key,
                                        const at::Tensor& value, const at::Tensor& cu_seqlens_q,
                                        const at::Tensor& cu_seqlens_k, int64_t max_seqlen_q,
                                        int64_t max_seqlen_k, const AttentionOptions& options = {});

/// attention_packed's result, and the log of each softmax's denominator, (tokens, Hq).
ATTNOPS_API std::tuple<at::Tensor, at::Tensor> attention_packed_with_lse(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const at::Tensor& cu_seqlens_q, const at::Tensor& cu_seqlens_k, int64_t max_seqlen_q,
    int64_t max_seqlen_k, const AttentionOptions& options = {});

/// Joins attention_with_lse results over disjoint sets of keys into the result over their union.
ATTNOPS_API std::tuple<at::Tensor, at::Tensor> merge_attention(at::TensorList outputs,
                                                               at::TensorList lses);

/// The version, LibTorch's version, the CPU path in use and the CUDA architectures, a line each.
ATTNOPS_API std::string build_info();

}  // namespace attnops
