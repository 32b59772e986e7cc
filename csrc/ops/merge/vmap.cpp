#include "ops/common/samples.h"
#include "ops/merge/declarations.h"

namespace attnops::ops::merge {

// The samples become one more batch axis.
std::optional<Folding> Family::plan_fold(const Samples&, Call& call, const Wanted&) {
  validate(call);
  const SharedAxis out{-1 - call.outputs[0].dim(), 1};
  const SharedAxis lse{out.axis + 1, 1};
  return Folding{{{"outputs", out}, {"out", out}, {"lses", lse}, {"lse", lse}},
                 {{"out", c10::SymDimVector(call.outputs[0].sym_sizes())},
                  {"lse", c10::SymDimVector(call.lses[0].sym_sizes())}}};
}

}  // namespace attnops::ops::merge
