#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace attnops::torch_internals {

/// Knows what Python's causal_upper_left and causal_lower_right return: a CausalBias. It reaches an
/// operator as an ordinary tensor whose elements were never written, and only its class tells.
///
/// From the first tensor that has a Python object until its own end, this holds the interpreter's
/// lock. It finds nothing on a thread that Python does not know, since the thread that has the lock
/// may be waiting for that one.
class CausalBiasFinder {
 public:
  CausalBiasFinder() = default;
  CausalBiasFinder(const CausalBiasFinder&) = delete;
  CausalBiasFinder& operator=(const CausalBiasFinder&) = delete;
  ~CausalBiasFinder();

  bool is_causal_bias(const at::Tensor& tensor);

 private:
  std::optional<int> lock_;  // a PyGILState_STATE
  void* class_ = nullptr;    // null until its module is imported
};

}  // namespace attnops::torch_internals
