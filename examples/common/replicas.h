#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace examples {

/// The processes that train one model together. By default, this one alone. Every rank must make
/// the same calls in the same order.
struct Replicas {
  int rank = 0;
  int size = 1;
  at::Device device = at::kCPU;
  /// Replaces a tensor on `device` by its sum over the ranks.
  std::function<void(const at::Tensor&)> sum_in_place = [](const at::Tensor&) {};

  /// Sums many tensors in one transfer.
  void sum(const std::vector<at::Tensor>& tensors) const;
  double sum(double number) const;
  void copy_from_first(const std::vector<at::Tensor>& tensors) const;
  /// Throws on every rank, with `what` in the message, unless all give the same text.
  void require_same(const std::string& what, const std::string& text) const;
};

/// Those that torchrun started, if it started this one.
Replicas join_replicas(at::Device device, double timeout_seconds);

}  // namespace examples
