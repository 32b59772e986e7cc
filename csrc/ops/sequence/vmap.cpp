#include "ops/common/samples.h"
#include "ops/sequence/declarations.h"

namespace attnops::ops::sequence {
namespace {

/// Where the samples go. With dropout, both passes must choose alike: its mask depends on that.
enum class Fold : uint8_t {
  NewAxis,  // in front of the batch axes, which copies nothing
  Batch,    // for grids, and the options that need 4-D inputs
  Heads,    // for packed inputs, and to give each sample its own parameters or their gradients
};

Fold choose_fold(const Samples& samples, const Call& call, const Shapes& shapes,
                 const Wanted& wanted) {
  const auto may_learn = [&](TensorMember table) {
    return (call.*table).defined() &&
           (call.dropout_p > 0 || (!wanted.empty() && wanted[gradient_index(table)]));
  };
  if (shapes.packed || may_learn(&Call::score_weight) || may_learn(&Call::relative_bias) ||
      samples.any_varies({call.score_weight, call.relative_bias, call.alibi_slopes})) {
    return Fold::Heads;
  }
  const bool needs_four_axes = call.query_lengths.defined() || call.key_lengths.defined() ||
                               call.relative_bias.defined() || call.alibi_slopes.defined() ||
                               (call.score_weight.defined() && call.score_weight.dim() == 2);
  return shapes.on_grid || needs_four_axes ? Fold::Batch : Fold::NewAxis;
}

/// Of a tensor that is shaped as the query, but for its last size.
SharedAxis axis_of_rows(Fold fold, const Shapes& shapes) {
  if (shapes.on_grid) {
    return fold == Fold::Heads ? SharedAxis{-2, shapes.heads}
                               : SharedAxis{-2 - std::ssize(shapes.batch), shapes.batch[0]};
  }
  if (fold == Fold::Heads) {
    return shapes.packed ? SharedAxis{-2, shapes.heads} : SharedAxis{-3, shapes.heads, 4};
  }
  return fold == Fold::Batch ? SharedAxis{-4, shapes.batch[0]}
                             : SharedAxis{-4 - std::ssize(shapes.batch), 1};
}

}  // namespace

std::optional<Folding> Family::plan_fold(const Samples& samples, Call& call, const Wanted& wanted) {
  const Shapes shapes = validate(call);
  const Fold fold = choose_fold(samples, call, shapes, wanted);
  // One seed means the same dropout mask for every sample, which no single call gives.
  if ((call.dropout_p > 0 && !samples.varies(call.seed)) ||
      (fold == Fold::Heads &&
       (call.average_heads || (!shapes.on_grid && shapes.batch.size() > 1)))) {
    return std::nullopt;
  }
  const SharedAxis rows = axis_of_rows(fold, shapes);
  const SharedAxis lse{rows.axis + 1, rows.size, rows.rank - 1};
  const c10::SymDimVector softmax = shapes.sizes(shapes.heads, shapes.queries, 2);
  Folding folding{{{"query", rows},
                   {"key", rows},
                   {"value", rows},
                   {"attn_mask", rows},
                   {"out", call.average_heads ? lse : rows},
                   {"softmax", rows}},
                  {{"out", out_sizes(call, shapes)}, {"softmax", softmax}}};
  auto& axes = folding.axes;
  if (call.has_lse()) {
    axes["lse"] = lse;
    folding.sizes["lse"].assign(softmax.begin(), softmax.end() - 1);
  }
  Call::for_each_member([&]<class Member>(const Declaration& declared, Member input) {
    if constexpr (std::is_same_v<Member, TensorMember>) {
      if (declared.role == Role::Input && (call.*input).defined()) {
        folding.sizes[declared.name] = gradient_sizes(call, shapes, input);
      }
    }
  });
  const int64_t grid_rank = std::ssize(shapes.batch);
  if (fold == Fold::Heads) {
    call.enable_gqa = true;
    axes["key"].size = shapes.key_heads;
    axes["value"].size = shapes.value_heads;
    axes["score_weight"] = {-2, shapes.heads};
    axes["relative_bias"] = {shapes.on_grid ? -grid_rank : -2, shapes.heads};
    axes["alibi_slopes"] = {-1, shapes.heads};
  } else if (fold == Fold::Batch) {
    axes["key_mask"] = {-grid_rank, rows.size};
    axes["query_lengths"] = axes["key_lengths"] = {-1, rows.size};
  }
  return folding;
}

}  // namespace attnops::ops::sequence
