#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include "ops/common/formulas.h"
#include "ops/merge/declarations.h"

namespace attnops::ops::merge {

Tensors Family::formula(const Call& call) {
  const Tensors softmax = safe_softmax(at::stack(call.lses, -1));
  const at::Tensor shares = softmax[0].unsqueeze(-2);
  const at::Tensor outputs = at::stack(call.outputs, -1);
  const at::Tensor out = (outputs.masked_fill(shares == 0, 0) * shares).sum(-1);
  return {out.to(outputs.scalar_type()), softmax[1]};
}

}  // namespace attnops::ops::merge
