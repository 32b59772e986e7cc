#pragma once

#include "ops/private_ops.h"

// Each step through the dispatcher boxes some 30 arguments, which takes longer than a small call's
// arithmetic. Where nothing could tell the difference, a call takes these steps directly.
namespace attnops::ops {

/// Whether the dispatcher would only apply autograd on the way to the CPU kernel: no subclass,
/// mode, transform, tracer, profiler or autocast has a part in it.
bool is_plain_cpu_call(const Call& call);
bool is_plain_cpu_call(const BackwardCall& backward);
/// The same for any operator on this tensor.
bool is_plain_cpu_use(const at::Tensor& tensor);

/// The kernel of the four public operators. `softmax` may be undefined, and so may an unwanted lse.
ForwardOutputs attend(Call& call);

/// The autograd kernel of _attention, with the same freedom if `keeps_all` is false.
ForwardOutputs forward_with_autograd(const Call& call, bool keeps_all);

/// The device kernels of _attention and _attention_backward. Only the CPU can keep less than all.
ForwardOutputs forward_on_device(const Call& call, bool keeps_all);
InputGradients backward_on_device(const BackwardCall& backward);

}  // namespace attnops::ops
