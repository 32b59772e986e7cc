#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <attnops/attention.h>
#include <attnops/nn/multihead_attention.h>

#include <iostream>

static_assert(__cplusplus >= 202002L);

int main() {
  // Equal scores give the running mean of 0, 1, 2 and 3, which sums to 3.
  const at::Tensor zeros = at::zeros({4, 1});
  const at::Tensor values = at::arange(4, at::kFloat).view({4, 1});
  const auto causal = attnops::AttentionOptions().is_causal(true);
  std::cout << attnops::attention(zeros, zeros, values, causal).sum().item<float>() << '\n';

  const attnops::nn::MultiheadAttention module(/*embed_dim=*/8, /*num_heads=*/2);
  std::cout << (module->clone()->as<attnops::nn::MultiheadAttention>() != nullptr) << '\n';
  try {
    attnops::attention(zeros, zeros, values, attnops::AttentionOptions().dropout_p(2));
  } catch (const c10::Error& error) {
    std::cout << error.msg() << '\n';
  }
}
