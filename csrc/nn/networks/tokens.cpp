#include "nn/networks/tokens.h"

#include "torch_internals/tracing.h"

namespace attnops::nn::detail {

at::Tensor real_positions(const Checks& checks, Argument input, const Padding& padding) {
  checks.padding(padding, input);
  const at::Tensor& mask = padding.mask.tensor;
  if (!padding.lengths.tensor.defined()) {
    return mask;
  }
  const at::Tensor within =
      torch_internals::indices_along(input.tensor, 1) < padding.lengths.tensor.unsqueeze(1);
  return mask.defined() ? mask.logical_and(within) : within;
}

CheckedTokens checked_vectors(const Checks& checks, Argument vectors, const Padding& padding) {
  const at::Tensor is_real = real_positions(checks, vectors, padding);
  return {is_real.defined() ? vectors.tensor.where(is_real.unsqueeze(2), 0) : vectors.tensor,
          is_real};
}

CheckedTokens checked_tokens(const Checks& checks, Argument tokens, const Padding& padding,
                             const at::Tensor& table) {
  checks.tokens(tokens, table);
  const at::Tensor is_real = real_positions(checks, tokens, padding);
  const at::Tensor rows = is_real.defined() ? tokens.tensor * is_real : tokens.tensor;
  checks.values_up_to({tokens.name, rows}, table.size(0) - 1, "the vocabulary's last token");
  return {rows, is_real};
}

CompactTokens::CompactTokens(const CheckedTokens& tokens, const Padding& padding)
    : rows(tokens.rows), lengths(padding.lengths.tensor) {
  if (padding.mask.tensor.defined()) {
    origins = tokens.is_real.to(at::kByte).argsort(/*stable=*/true, 1, /*descending=*/true);
    rows = rows.take_along_dim(rows.dim() == 2 ? origins : origins.unsqueeze(2), 1);
    lengths = tokens.is_real.sum(1);
  }
}

at::Tensor CompactTokens::restore(const at::Tensor& features) const {
  return origins.defined() ? features.take_along_dim(origins.argsort(int64_t{1}).unsqueeze(2), 1)
                           : features;
}

}  // namespace attnops::nn::detail
