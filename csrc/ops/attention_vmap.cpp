// The batching rules of _attention and _attention_backward: all samples of a vmap in one call.
#include <torch/library.h>

#include "ops/private_ops.h"
#include "ops/samples.h"

namespace attnops::ops {
namespace {

/// Where the samples go. With dropout, both passes must choose alike: its mask depends on that.
enum class Fold : uint8_t {
  NewAxis,  // in front of the batch axes, which copies nothing
  Batch,    // for grids, and the options that need 4-D inputs
  Heads,    // for packed inputs, and to give each sample its own parameters or their gradients
  None,     // a call for each sample
};

Fold choose_fold(const Samples& samples, const Call& call, const Shapes& shapes,
                 const WantedGradients& wanted) {
  const bool drops = call.dropout_p > 0;
  // One seed means the same dropout mask for every sample, which no single call gives.
  if ((drops && !samples.varies(call.seed)) ||
      samples.any_varies({call.cu_seqlens_q, call.cu_seqlens_k})) {
    return Fold::None;
  }
  const auto may_learn = [&](TensorMember table) {
    return (call.*table).defined() && (drops || wanted.at(gradient_index(table)));
  };
  if (shapes.packed || may_learn(&Call::score_weight) || may_learn(&Call::relative_bias) ||
      samples.any_varies({call.score_weight, call.relative_bias, call.alibi_slopes})) {
    const bool fits = (shapes.on_grid || shapes.batch.size() <= 1) && !call.average_heads &&
                      !samples.any_varies({call.query_lengths, call.key_lengths, call.key_mask});
    return fits ? Fold::Heads : Fold::None;
  }
  const bool needs_four_axes = call.query_lengths.defined() || call.key_lengths.defined() ||
                               call.relative_bias.defined() || call.alibi_slopes.defined() ||
                               (call.score_weight.defined() && call.score_weight.dim() == 2);
  return shapes.on_grid || needs_four_axes ? Fold::Batch : Fold::NewAxis;
}

/// The axis that the samples share in each of a call's tensors.
class SharedAxes {
 public:
  SharedAxes(Fold fold, const Call& call, const Shapes& shapes)
      : fold_(fold), shapes_(shapes), average_heads_(call.average_heads) {}

  /// Of a tensor that is shaped as the query, but for its last size.
  SharedAxis rows() const {
    if (shapes_.on_grid) {
      return fold_ == Fold::Heads ? SharedAxis{-2, shapes_.heads}
                                  : SharedAxis{-2 - std::ssize(shapes_.batch), shapes_.batch[0]};
    }
    if (fold_ == Fold::Heads) {
      return shapes_.packed ? SharedAxis{-2, shapes_.heads} : SharedAxis{-3, shapes_.heads, 4};
    }
    return fold_ == Fold::Batch ? SharedAxis{-4, shapes_.batch[0]}
                                : SharedAxis{-4 - std::ssize(shapes_.batch), 1};
  }

  SharedAxis lse() const {
    const SharedAxis full = rows();
    return {full.axis + 1, full.size, full.rank - 1};
  }

  SharedAxis out() const { return average_heads_ ? lse() : rows(); }

  /// None for a tensor that serves all samples as it is.
  std::optional<SharedAxis> of(TensorMember member) const {
    SharedAxis shared = rows();
    if (member == &Call::key || member == &Call::value) {
      if (fold_ == Fold::Heads) {
        shared.size = member == &Call::key ? shapes_.key_heads : shapes_.value_heads;
      }
      return shared;
    }
    if (member == &Call::query || member == &Call::attn_mask) {
      return shared;
    }
    if (fold_ == Fold::Heads && (member == &Call::score_weight || member == &Call::relative_bias)) {
      const bool has_grid_axes = shapes_.on_grid && member == &Call::relative_bias;
      return SharedAxis{has_grid_axes ? -std::ssize(shapes_.batch) : -2, shapes_.heads};
    }
    if (fold_ == Fold::Batch && member == &Call::key_mask) {
      return SharedAxis{-std::ssize(shapes_.batch), shared.size};
    }
    const bool is_lengths = member == &Call::query_lengths || member == &Call::key_lengths;
    if (fold_ == Fold::Heads ? member == &Call::alibi_slopes : is_lengths) {
      return SharedAxis{-1, shared.size};
    }
    return std::nullopt;
  }

 private:
  Fold fold_;
  const Shapes& shapes_;
  bool average_heads_;
};

Call sample_of(const Samples& samples, Call call, int64_t index) {
  for_each_tensor(
      call, [&](const Declaration&, at::Tensor& tensor) { tensor = samples.pick(tensor, index); });
  return call;
}

Call fold_call(const Samples& samples, Call call, Fold fold, const SharedAxes& axes) {
  for_each_member([&]<class Member>(const Declaration&, Member member) {
    if constexpr (std::is_same_v<Member, TensorMember>) {
      if (const std::optional<SharedAxis> shared = axes.of(member)) {
        call.*member = samples.fold(call.*member, *shared);
      }
    }
  });
  // The samples' masks differ because their places do.
  call.seed = samples.pick(call.seed, 0);
  call.enable_gqa |= fold == Fold::Heads;
  return call;
}

bool varies(const Samples& samples, const Call& call) {
  bool found = false;
  for_each_tensor(
      call, [&](const Declaration&, const at::Tensor& tensor) { found |= samples.varies(tensor); });
  return found;
}

ForwardOutputs forward_samples(const Call& call) {
  const Samples samples;
  if (!varies(samples, call)) {
    return call_forward(call);
  }
  const Shapes shapes = validate(call);
  const Fold fold = choose_fold(samples, call, shapes, {});
  if (fold == Fold::None) {
    const auto [out, lse, softmax] = samples.one_by_one([&](int64_t index) {
      const ForwardOutputs outputs = call_forward(sample_of(samples, call, index));
      return std::array{outputs.out, outputs.lse, outputs.softmax};
    });
    return {out, lse, softmax};
  }
  const SharedAxes axes(fold, call, shapes);
  const ForwardOutputs whole = call_forward(fold_call(samples, call, fold, axes));
  const c10::SymDimVector softmax = shapes.sizes(shapes.heads, shapes.queries, 2);
  return {samples.unfold(whole.out, axes.out().axis, out_sizes(call, shapes)),
          call.has_lse()
              ? samples.unfold(whole.lse, axes.lse().axis, {softmax.data(), softmax.size() - 1})
              : whole.lse,
          samples.unfold(whole.softmax, axes.rows().axis, softmax)};
}

InputGradients backward_samples(const BackwardCall& backward) {
  const Samples samples;
  const Call& call = backward.call;
  if (!varies(samples, call) &&
      !samples.any_varies(
          {backward.out, backward.softmax, backward.out_gradient, backward.lse_gradient})) {
    return call_backward(backward);
  }
  const Shapes shapes = validate(call);
  const Fold fold = choose_fold(samples, call, shapes, backward.wanted);
  if (fold == Fold::None) {
    return samples.one_by_one([&](int64_t index) {
      const auto pick = [&](const at::Tensor& tensor) { return samples.pick(tensor, index); };
      return call_backward({sample_of(samples, call, index), pick(backward.out),
                            pick(backward.softmax), pick(backward.out_gradient),
                            pick(backward.lse_gradient), backward.wanted, backward.is_part});
    });
  }
  const SharedAxes axes(fold, call, shapes);
  InputGradients gradients = call_backward(
      {fold_call(samples, call, fold, axes), samples.fold(backward.out, axes.out()),
       samples.fold(backward.softmax, axes.rows()), samples.fold(backward.out_gradient, axes.out()),
       samples.fold(backward.lse_gradient, axes.lse()), backward.wanted, backward.is_part});
  for (size_t n = 0; n < gradients.size(); ++n) {
    const std::optional<SharedAxis> shared = axes.of(kDifferentiable[n]);
    if (shared && gradients[n].defined()) {
      gradients[n] = samples.unfold(gradients[n], shared->axis,
                                    gradient_sizes(call, shapes, kDifferentiable[n]));
    }
  }
  return gradients;
}

void forward_under_vmap(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  push_outputs(*stack, forward_samples(pop_forward_call(*stack)));
}

void backward_under_vmap(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  push_gradients(*stack, backward_samples(pop_backward_call(*stack)));
}

}  // namespace

TORCH_LIBRARY_IMPL(attnops, FuncTorchBatched, library) {
  library.impl("_attention", torch::CppFunction::makeFromBoxedFunction<&forward_under_vmap>());
  library.impl("_attention_backward",
               torch::CppFunction::makeFromBoxedFunction<&backward_under_vmap>());
}

}  // namespace attnops::ops
