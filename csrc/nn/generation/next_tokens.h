#pragma once

#include <vector>

#include "attnops/nn/generation.h"

// From a step's log-probabilities, (N, V) in float32 or float64, to the tokens that may come next.
namespace attnops::nn::detail {

struct NextToken {
  int64_t token;
  double log_prob;
};

/// Each row's `count` likeliest, row after row. On the CPU, the lower token wins a tie.
std::vector<NextToken> likeliest_tokens(const at::Tensor& log_probs, int64_t count);

/// `count` independent draws from each row, row after row. Row i continues prompt prompts[i].
std::vector<NextToken> drawn_tokens(const at::Tensor& log_probs, int64_t count,
                                    const SamplingOptions& options,
                                    const std::vector<int64_t>& prompts);

}  // namespace attnops::nn::detail
