#include "common/replicas.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <stdexcept>

namespace examples {

void Replicas::sum(const std::vector<at::Tensor>& tensors) const {
  if (size == 1) {
    return;
  }
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> rows;
  rows.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    rows.push_back(tensor.flatten());
  }
  const at::Tensor joined = at::cat(rows);
  sum_in_place(joined);
  int64_t start = 0;
  for (const at::Tensor& tensor : tensors) {
    tensor.copy_(joined.narrow(0, start, tensor.numel()).view_as(tensor));
    start += tensor.numel();
  }
}

double Replicas::sum(double number) const {
  const at::Tensor total = at::full({1}, number, at::device(device).dtype(at::kDouble));
  sum_in_place(total);
  return total.item<double>();
}

void Replicas::copy_from_first(const std::vector<at::Tensor>& tensors) const {
  for (const at::Tensor& tensor : tensors) {
    if (rank != 0) {
      tensor.detach().zero_();
    }
  }
  sum(tensors);
}

void Replicas::require_same(const std::string& what, const std::string& text) const {
  const at::Tensor hashes = at::zeros({size}, at::device(device).dtype(at::kLong));
  hashes[rank] = static_cast<int64_t>(std::hash<std::string>()(text));
  sum_in_place(hashes);
  if (!hashes.eq(hashes[0]).all().item<bool>()) {
    throw std::runtime_error(
        fmt::format("the ranks must agree on {}, and rank {} has {}", what, rank, text));
  }
}

}  // namespace examples
