#include "ops/common/samples.h"
#include "ops/graph/declarations.h"

namespace attnops::ops::graph {

// Samples that share a graph become more heads of one call.
std::optional<Folding> Family::plan_fold(const Samples& samples, Call& call, const Wanted& wanted) {
  const Shapes out = validate(call);
  // One seed means the same dropout mask for every sample, which no single call gives. The backward
  // pass finds the mask in the weights, so it need not take the forward pass's way.
  if (wanted.empty() && call.dropout_p > 0 && !samples.varies(call.seed)) {
    return std::nullopt;
  }
  const c10::SymInt heads = call.heads();
  Folding folding{{{"edge_bias", {-1, heads}},
                   {"score_weight", {-2, heads}},
                   {"out", {1 - std::ssize(out), heads}},
                   {"weights", {-1, heads}}},
                  {{"out", out}, {"weights", {call.edges(), heads}}}};
  for_each_input(call, [&](const Declaration& declared, const at::Tensor& rows) {
    if (declared.role == Role::Input && rows.defined()) {
      folding.axes[declared.name] = {-2, rows.sym_size(1)};
    }
  });
  call.enable_gqa = true;
  return folding;
}

}  // namespace attnops::ops::graph
