#include "ops/common/argument_checks.h"
#include "ops/merge/declarations.h"

namespace attnops::ops::merge {

Shapes Family::validate(const Call& call) {
  const std::string_view op = call.name();
  const Tensors& outputs = call.outputs;
  const Tensors& lses = call.lses;
  ATTNOPS_CHECK(op, !outputs.empty(), "outputs must hold at least 1 tensor, got 0");
  ATTNOPS_CHECK(op, lses.size() == outputs.size(),
                "lses must hold as many tensors as outputs, {}, got {}", outputs.size(),
                lses.size());
  const at::Tensor& first = outputs[0];
  for (size_t n = 0; n < outputs.size(); ++n) {
    const auto check_part = [&](const std::string& name, const at::Tensor& tensor, bool is_lse) {
      ATTNOPS_CHECK(op, tensor.defined(), "{} must be a tensor, got an undefined one", name);
      check_placement(op, name, tensor, "outputs[0]", first);
      check_floating(op, name, tensor);
      ATTNOPS_CHECK(op, first.dim() >= 2, "outputs[0] must have at least 2 axes, got {}",
                    shape_text(first));
      const auto dtype = is_lse ? accumulation_type(first.scalar_type()) : first.scalar_type();
      ATTNOPS_CHECK(op, tensor.scalar_type() == dtype, "{} must have dtype {}, got {}", name,
                    text(dtype), text(tensor.scalar_type()));
      const auto sizes = first.sym_sizes().slice(0, first.dim() - (is_lse ? 1 : 0));
      ATTNOPS_CHECK(op, holds_equal_sizes(tensor.sym_sizes(), sizes),
                    "{} must have shape {}, got {}", name, text(sizes), shape_text(tensor));
    };
    check_part(fmt::format("outputs[{}]", n), outputs[n], false);
    check_part(fmt::format("lses[{}]", n), lses[n], true);
  }
  check_batch_axes(op, "outputs",
                   first.sym_sizes().slice(0, std::max<int64_t>(0, first.dim() - 3)));
  return {};
}

}  // namespace attnops::ops::merge
