#include "ops/common/argument_checks.h"

#include <cmath>

#include "core/problem.h"
#include "torch_internals/memory.h"

namespace attnops::ops {

using at::Tensor;

void check_limit(std::string_view op, std::string_view what, const c10::SymInt& value,
                 int64_t limit) {
  const int64_t known = value.maybe_as_int().value_or(0);
  ATTNOPS_CHECK(op, -limit <= known && known <= limit, "{} must be at most {} in magnitude, got {}",
                what, limit, known);
}

void check_batch_axes(std::string_view op, std::string_view name, c10::SymIntArrayRef batch) {
  const auto axes = std::ranges::count_if(
      batch, [](const c10::SymInt& size) { return TORCH_GUARD_OR_FALSE(size.sym_ne(1)); });
  ATTNOPS_CHECK(op, axes <= core::kMaxBatchAxes,
                "{} must have at most {} batch axes longer than 1, got {} in the batch shape {}",
                name, core::kMaxBatchAxes, axes, text(batch));
}

void check_placement(std::string_view op, std::string_view name, const Tensor& tensor,
                     std::string_view first_name, const Tensor& first) {
  ATTNOPS_CHECK(op, tensor.layout() == at::kStrided && !tensor.is_nested(),
                "{} must be a dense tensor, got a {} one", name,
                tensor.is_nested() ? "nested" : text(tensor.layout()));
  ATTNOPS_CHECK(op, tensor.device() == first.device(), "{} must be on the device of {}, {}, got {}",
                name, first_name, text(first.device()), text(tensor.device()));
}

void check_floating(std::string_view op, std::string_view name, const Tensor& tensor) {
  const at::ScalarType dtype = tensor.scalar_type();
  ATTNOPS_CHECK(
      op,
      dtype == at::kDouble || dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf,
      "{} must have dtype float64, float32, bfloat16 or float16, got {}", name, text(dtype));
}

void check_like(std::string_view op, std::string_view name, const at::Tensor& tensor,
                c10::SymIntArrayRef sizes, at::ScalarType dtype, at::Device device) {
  ATTNOPS_CHECK(op,
                holds_equal_sizes(tensor.sym_sizes(), sizes) && tensor.scalar_type() == dtype &&
                    tensor.device() == device,
                "{} must be {} {} on {}, got {} {} on {}", name, text(dtype), text(sizes),
                text(device), text(tensor.scalar_type()), shape_text(tensor),
                text(tensor.device()));
}

void check_has_elements(std::string_view op, std::string_view name, const Tensor& tensor) {
  const size_t needed = torch_internals::storage_bytes_needed(tensor);
  const size_t held = tensor.storage().data() != nullptr ? tensor.storage().nbytes() : 0;
  ATTNOPS_CHECK(op, held >= needed,
                "{} must hold its values, which take {} bytes, got a storage of {} bytes", name,
                needed, held);
}

void check_role(std::string_view op, const Declaration& declared, const Tensor& tensor,
                std::string_view first_name, const Tensor& first) {
  const std::string_view name = declared.name;
  const Role role = declared.role;
  check_placement(op, name, tensor, first_name, first);
  const at::ScalarType own = first.scalar_type();
  const at::ScalarType dtype = tensor.scalar_type();
  if (role == Role::Input) {
    ATTNOPS_CHECK(op, dtype == own, "{} must have {}'s dtype, {}, got {}", name, first_name,
                  text(own), text(dtype));
  } else if (role == Role::Mask) {
    ATTNOPS_CHECK(op, dtype == own || dtype == at::kFloat || dtype == at::kBool,
                  "{} must be bool, float32 or of {}'s dtype, {}, got {}", name, first_name,
                  text(own), text(dtype));
  } else if (role == Role::Learned || role == Role::Fixed) {
    ATTNOPS_CHECK(op, dtype == own || dtype == at::kFloat,
                  "{} must be float32 or of {}'s dtype, {}, got {}", name, first_name, text(own),
                  text(dtype));
  } else if (role == Role::Bools) {
    ATTNOPS_CHECK(op, dtype == at::kBool, "{} must be bool, got {}", name, text(dtype));
  } else if (role == Role::Seed) {
    ATTNOPS_CHECK(op, dtype == at::kLong && holds_equal(tensor.sym_numel(), 1),
                  "seed must be one int64, got {} {}", text(dtype), shape_text(tensor));
  } else if (role == Role::Integers) {
    ATTNOPS_CHECK(op, dtype == at::kLong || dtype == at::kInt, "{} must be int32 or int64, got {}",
                  name, text(dtype));
  }
}

void check_softmax_scalars(std::string_view op, double dropout_p, const Tensor& seed,
                           std::optional<double> given_scale, std::optional<double> given_softcap) {
  ATTNOPS_CHECK(op, dropout_p >= 0 && dropout_p <= 1, "dropout_p must be between 0 and 1, got {}",
                dropout_p);
  ATTNOPS_CHECK(op, dropout_p == 0 || seed.defined(), "dropout needs a seed, got None");
  const double scale = given_scale.value_or(1);
  ATTNOPS_CHECK(op, std::isfinite(scale), "scale must be finite, got {}", scale);
  const double softcap = given_softcap.value_or(1);
  ATTNOPS_CHECK(op, softcap > 0 && std::isfinite(softcap),
                "softcap must be positive and finite, got {}", softcap);
}

void check_score_weight(std::string_view op, const Tensor& weight, const c10::SymInt& heads,
                        const c10::SymInt& depth) {
  ATTNOPS_CHECK(
      op,
      (weight.dim() == 1 || (weight.dim() == 2 && holds_equal(weight.sym_size(0), heads))) &&
          holds_equal(weight.sym_size(-1), depth),
      "score_weight must have shape [{0}] or [{1}, {0}], got {2}", text(depth), text(heads),
      shape_text(weight));
}

}  // namespace attnops::ops
