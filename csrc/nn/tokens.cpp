#include "nn/tokens.h"

#include "nn/tracing.h"

namespace attnops::nn::detail {

CheckedTokens checked_tokens(const Checks& checks, Argument tokens, const Padding& padding,
                             const at::Tensor& table) {
  checks.tokens(tokens, table);
  checks.padding(padding, tokens);
  at::Tensor is_real = padding.mask.tensor;
  if (const at::Tensor& lengths = padding.lengths.tensor; lengths.defined()) {
    const at::Tensor within = indices_along(tokens.tensor, 1) < lengths.unsqueeze(1);
    is_real = is_real.defined() ? is_real.logical_and(within) : within;
  }
  const at::Tensor rows = is_real.defined() ? tokens.tensor * is_real : tokens.tensor;
  checks.values_up_to({tokens.name, rows}, table.size(0) - 1, "the vocabulary's last token");
  return {rows, is_real};
}

CompactTokens::CompactTokens(const CheckedTokens& tokens, const Padding& padding)
    : rows(tokens.rows), lengths(padding.lengths.tensor) {
  if (padding.mask.tensor.defined()) {
    origins = tokens.is_real.to(at::kByte).argsort(/*stable=*/true, 1, /*descending=*/true);
    rows = rows.gather(1, origins);
    lengths = tokens.is_real.sum(1);
  }
}

at::Tensor CompactTokens::restore(const at::Tensor& features) const {
  return origins.defined() ? features.take_along_dim(origins.argsort(int64_t{1}).unsqueeze(2), 1)
                           : features;
}

}  // namespace attnops::nn::detail
