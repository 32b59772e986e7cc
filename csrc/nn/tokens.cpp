#include "nn/tokens.h"

namespace attnops::nn::detail {

CheckedTokens checked_tokens(const Checks& checks, Argument tokens, const Padding& padding,
                             const at::Tensor& table) {
  checks.tokens(tokens, table);
  checks.padding(padding, tokens);
  at::Tensor is_real = padding.mask.tensor;
  if (const at::Tensor& lengths = padding.lengths.tensor; lengths.defined()) {
    const at::Tensor within =
        at::arange(tokens.tensor.size(1), lengths.options()) < lengths.unsqueeze(1);
    is_real = is_real.defined() ? is_real.logical_and(within) : within;
  }
  const at::Tensor rows = is_real.defined() ? tokens.tensor * is_real : tokens.tensor;
  checks.values_up_to({tokens.name, rows}, table.size(0) - 1, "the vocabulary's last token");
  return {rows, is_real};
}

}  // namespace attnops::nn::detail
