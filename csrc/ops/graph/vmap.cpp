// The batching rules. Samples that share a graph become more heads of one call.
#include <torch/library.h>

#include "ops/graph/call.h"
#include "ops/samples.h"

namespace attnops::ops::graph {
namespace {

/// Of a tensor of (rows, heads), or of (rows, heads, depth).
SharedAxis head_axis(int64_t rank, const c10::SymInt& heads) {
  return {1 - rank, heads};
}

SharedAxis head_axis(const GraphCall& call, size_t input) {
  if (kInputRoles.at(input) == Role::Learned) {
    return {input == kEdgeBias ? -1 : -2, call.heads()};
  }
  return head_axis(3, call.tensors[input].sym_size(1));
}

GraphCall with_samples_as_heads(const Samples& samples, const GraphCall& call) {
  GraphCall whole = call;
  for (size_t n = 0; n < kLearnedInputs; ++n) {
    if (call.tensors[n].defined()) {
      whole.tensors[n] = samples.fold(call.tensors[n], head_axis(call, n));
    }
  }
  // The samples' masks differ because their heads do.
  whole.tensors[kSeed] = samples.pick(call[kSeed], 0);
  whole.enable_gqa = true;
  return whole;
}

GraphCall one_sample(const Samples& samples, GraphCall call, int64_t index) {
  for (at::Tensor& tensor : call.tensors) {
    tensor = samples.pick(tensor, index);
  }
  return call;
}

Tensors attend_for_samples(const GraphCall& call) {
  const Samples samples;
  if (!samples.any_varies(call.tensors)) {
    return dispatch_forward(call);
  }
  const c10::SymDimVector sizes = validate_call(call);
  // One seed means the same dropout mask for every sample, which no single call gives.
  if (samples.varies(call[kEdgeIndex]) || (call.dropout_p > 0 && !samples.varies(call[kSeed]))) {
    return samples.one_by_one(
        [&](int64_t index) { return dispatch_forward(one_sample(samples, call, index)); });
  }
  const Tensors whole = dispatch_forward(with_samples_as_heads(samples, call));
  return {samples.unfold(whole[0], 1 - std::ssize(sizes), sizes),
          samples.unfold(whole[1], -1, {call.edges(), call.heads()})};
}

/// The weights hold dropout's mask, so this need not take the forward pass's way.
Tensors gradients_for_samples(const GraphBackwardCall& backward) {
  const Samples samples;
  const auto& [out_gradient, weights, wanted, call] = backward;
  if (!samples.any_varies(call.tensors) && !samples.any_varies({out_gradient, weights})) {
    return dispatch_backward(backward);
  }
  if (samples.varies(call[kEdgeIndex])) {
    return samples.one_by_one([&](int64_t index) {
      return dispatch_backward({samples.pick(backward.out_gradient, index),
                                samples.pick(backward.weights, index), backward.wanted,
                                one_sample(samples, backward.call, index)});
    });
  }
  Tensors gradients =
      dispatch_backward({samples.fold(out_gradient, head_axis(out_gradient.dim(), call.heads())),
                         samples.fold(weights, head_axis(2, call.heads())), wanted,
                         with_samples_as_heads(samples, call)});
  for (size_t n = 0; n < kLearnedInputs; ++n) {
    if (gradients[n].defined()) {
      gradients[n] =
          samples.unfold(gradients[n], head_axis(call, n).axis, call.tensors[n].sym_sizes());
    }
  }
  return gradients;
}

void graph_under_vmap(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const Tensors results = attend_for_samples(GraphCall::pop_from(*stack));
  torch::jit::push(*stack, results[0], results[1]);
}

void graph_backward_under_vmap(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  push_defined(*stack, gradients_for_samples(GraphBackwardCall::pop_from(*stack)));
}

}  // namespace

TORCH_LIBRARY_IMPL(attnops, FuncTorchBatched, library) {
  library.impl("_graph_attention", torch::CppFunction::makeFromBoxedFunction<&graph_under_vmap>());
  library.impl("_graph_attention_backward",
               torch::CppFunction::makeFromBoxedFunction<&graph_backward_under_vmap>());
}

}  // namespace attnops::ops::graph
