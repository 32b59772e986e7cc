// Packed sequences give what the same sequences give when padded and passed with their lengths.
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <gtest/gtest.h>

#include <vector>

#include "support/accuracy.h"
#include "support/case_table.h"

namespace attnops::test {
namespace {

/// (tokens, H, D) -> (B, H, max_length, D)
at::Tensor pad(const at::Tensor& tokens, const at::Tensor& starts, int64_t max_length) {
  std::vector<at::Tensor> samples{
      tokens.new_zeros({0, max_length, tokens.size(1), tokens.size(2)})};
  for (int64_t b = 0; b + 1 < starts.size(0); ++b) {
    const at::Tensor own =
        tokens.slice(0, starts[b].item<int64_t>(), starts[b + 1].item<int64_t>());
    samples.push_back(
        at::constant_pad_nd(own, {0, 0, 0, 0, 0, max_length - own.size(0)}).unsqueeze(0));
  }
  return at::cat(samples).transpose(1, 2);
}

/// (B, H, L, D) -> (token_count, H, D), with zeros after the last sequence.
at::Tensor unpad(const at::Tensor& padded, const at::Tensor& lengths, int64_t token_count) {
  std::vector<at::Tensor> pieces;
  pieces.reserve(padded.size(0) + 1);
  for (int64_t b = 0; b < padded.size(0); ++b) {
    pieces.push_back(padded[b].slice(1, 0, lengths[b].item<int64_t>()).transpose(0, 1));
  }
  const int64_t spare_tokens = token_count - lengths.sum().item<int64_t>();
  pieces.push_back(padded.new_zeros({spare_tokens, padded.size(1), padded.size(3)}));
  return at::cat(pieces);
}

Outputs run_padded(const Call& packed) {
  Call padded = packed;
  padded.op = Operator::attention;
  padded.query = pad(packed.query, packed.cu_seqlens_q, packed.max_seqlen_q);
  padded.key = pad(packed.key, packed.cu_seqlens_k, packed.max_seqlen_k);
  padded.value = pad(packed.value, packed.cu_seqlens_k, packed.max_seqlen_k);
  padded.options.query_lengths(packed.cu_seqlens_q.diff()).key_lengths(packed.cu_seqlens_k.diff());
  return {unpad(run_operator(padded).output, padded.options.query_lengths(), packed.query.size(0)),
          {}};
}

using Packed = testing::TestWithParam<Case>;

TEST_P(Packed, EqualsPadded) {
  const Call call = make_call(GetParam());
  EXPECT_TRUE(is_close(evaluate(call), evaluate(call, run_padded), GetParam().dtype));
}

INSTANTIATE_TEST_SUITE_P(Small, Packed, testing::ValuesIn(in_all_dtypes(packed_cases())),
                         CaseName());

TEST(SpareTokens, GetZeroOutputAndGradient) {
  const Results results = evaluate(make_call({.op = Operator::packed,
                                              .query_axes = {2},
                                              .query_lengths = Sizes{3, 11},
                                              .key_lengths = Sizes{4, 20},
                                              .spare_tokens = 5}));
  for (const auto& [name, tensor] : results) {
    EXPECT_TRUE(is_zero(tensor.slice(0, -5))) << name;
  }
}

}  // namespace
}  // namespace attnops::test
