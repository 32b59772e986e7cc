#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace attnops::torch_internals {

/// Knows what Python's causal_upper_left and causal_lower_right return: a CausalBias. It reaches an
/// operator as an ordinary tensor whose elements were never written, and only its class tells.
///
/// To ask for a class, this takes the interpreter's lock, and holds it until its own end. That may
/// mean a wait, so it asks only about a tensor that could be one.
class CausalBiasFinder {
 public:
  CausalBiasFinder() = default;
  CausalBiasFinder(const CausalBiasFinder&) = delete;
  CausalBiasFinder& operator=(const CausalBiasFinder&) = delete;
  ~CausalBiasFinder();

  bool is_causal_bias(const at::Tensor& tensor, bool is_mask);

 private:
  std::optional<int> lock_;  // a PyGILState_STATE
  void* class_ = nullptr;    // null until its module is imported
};

}  // namespace attnops::torch_internals
