#pragma once

#include <cstdint>
#include <string_view>

// Every argument of the attention operators, declared once. The fields of Call, the ends of the
// schemas, boxing, dtype checks, autocast, saving for the backward pass and the ranks' comparison
// all follow from these rows. docs/internals/architecture.md lists the steps that add an option.
namespace attnops::ops {

enum class Role : uint8_t {
  Scalar,
  Input,    // of the query's dtype
  Mask,     // bool, or as Learned
  Learned,  // float32 or of the query's dtype
  Fixed,    // the same, but it gets no gradient
  Bools,
  Integers,  // int32 or int64
  Seed,
};

/// A set of operators.
using Takers = uint8_t;
constexpr Takers kAttention = 1;  // with or without lse
constexpr Takers kWeights = 2;
constexpr Takers kPacked = 4;
constexpr Takers kRing = 8;
constexpr Takers kSequences = kAttention | kWeights | kPacked | kRing;
constexpr Takers kGrids = 16;  // the neighbourhood operators
constexpr Takers kEvery = kSequences | kGrids;

struct Declaration {
  std::string_view name;
  Role role;
  Takers takers;

  constexpr bool has_gradient() const {
    return role == Role::Input || role == Role::Mask || role == Role::Learned;
  }
};

// Each row is ROW(type, name, default, role, takers). An undefined tensor is None.
// clang-format off

/// What is not in AttentionOptions. `op` is the public operator's name. neighborhood.h has the
/// layout of `neighborhood`.
#define ATTNOPS_OPERANDS(ROW) \
  ROW(std::string,            op,            {},    Scalar,   kEvery) \
  ROW(at::Tensor,             query,         {},    Input,    kEvery) \
  ROW(at::Tensor,             key,           {},    Input,    kEvery) \
  ROW(at::Tensor,             value,         {},    Input,    kEvery & ~kWeights) \
  ROW(at::Tensor,             cu_seqlens_q,  {},    Integers, kPacked) \
  ROW(at::Tensor,             cu_seqlens_k,  {},    Integers, kPacked) \
  ROW(c10::SymInt,            max_seqlen_q,  0,     Scalar,   kPacked) \
  ROW(c10::SymInt,            max_seqlen_k,  0,     Scalar,   kPacked) \
  ROW(bool,                   average_heads, false, Scalar,   kWeights) \
  ROW(at::Tensor,             seed,          {},    Seed,     kEvery & ~kWeights) \
  ROW(std::vector<int64_t>,   neighborhood,  {},    Scalar,   kGrids) \
  ROW(at::Tensor,             key_mask,      {},    Bools,    kGrids)

/// The fields of AttentionOptions. A new row goes last, and its default must change no result.
#define ATTNOPS_OPTIONS(ROW) \
  ROW(at::Tensor,             attn_mask,     {},    Mask,     kAttention | kWeights) \
  ROW(double,                 dropout_p,     0,     Scalar,   kEvery & ~kWeights) \
  ROW(bool,                   is_causal,     false, Scalar,   kSequences) \
  ROW(std::optional<double>,  scale,         {},    Scalar,   kEvery) \
  ROW(bool,                   enable_gqa,    false, Scalar,   kEvery) \
  ROW(std::string,            score,         "dot", Scalar,   kEvery) \
  ROW(at::Tensor,             score_weight,  {},    Learned,  kEvery) \
  ROW(std::optional<double>,  softcap,       {},    Scalar,   kEvery) \
  ROW(std::optional<int64_t>, window_left,   {},    Scalar,   kSequences) \
  ROW(std::optional<int64_t>, window_right,  {},    Scalar,   kSequences) \
  ROW(bool,                   align_end,     false, Scalar,   kSequences) \
  ROW(at::Tensor,             relative_bias, {},    Learned,  kEvery) \
  ROW(at::Tensor,             alibi_slopes,  {},    Fixed,    kSequences) \
  ROW(c10::SymInt,            query_offset,  0,     Scalar,   kAttention | kWeights | kRing) \
  ROW(at::Tensor,             query_lengths, {},    Integers, kAttention | kWeights) \
  ROW(at::Tensor,             key_lengths,   {},    Integers, kAttention | kWeights)

// clang-format on

}  // namespace attnops::ops
