#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

// The levels of torch.func. Only Python has a public way to give an operator a rule for them, and
// our operators must have theirs in a process that has loaded the library alone.
namespace attnops::torch_internals {

/// Whether the tensor, or any that a transform has wrapped in it, has a tangent, or belongs to the
/// older vmap of `is_grads_batched`.
bool has_tangent_or_older_vmap(const at::Tensor& tensor);

/// Whether a vmap, at any depth, gives the tensor a value for each sample.
bool varies_by_sample(const at::Tensor& tensor);

/// A graph of its own, as torch.func.vjp has. Autograd and the transforms around it see only the
/// plain operators that run inside, so nothing depends on what they track.
class GradientLevel {
 public:
  GradientLevel();
  GradientLevel(const GradientLevel&) = delete;
  GradientLevel& operator=(const GradientLevel&) = delete;
  ~GradientLevel();

  at::Tensor lift(const at::Tensor& tensor) const;
  at::Tensor lower(const at::Tensor& tensor) const;

 private:
  int64_t level_;
  bool skipped_hooks_;
};

/// The innermost vmap, for a batching rule. While this lives, operators see the tensors of all
/// samples together, which are called whole.
class VmapLevel {
 public:
  VmapLevel();

  const c10::SymInt& count() const { return count_; }
  bool varies(const at::Tensor& tensor) const;
  /// The whole, (count, ...). That of a tensor which does not vary is a view.
  at::Tensor in_front(const at::Tensor& tensor) const;
  at::Tensor from_front(const at::Tensor& whole) const;

 private:
  c10::impl::ExcludeDispatchKeyGuard below_vmap_{c10::DispatchKey::FuncTorchBatched};
  int64_t level_;
  c10::SymInt count_;
};

}  // namespace attnops::torch_internals
