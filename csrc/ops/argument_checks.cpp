#include "ops/argument_checks.h"

#include <cmath>

#include "ops/check.h"
#include "ops/placeholders.h"

namespace attnops::ops {

using at::Tensor;

void check_limit(std::string_view op, std::string_view what, const c10::SymInt& value,
                 int64_t limit) {
  const int64_t known = value.maybe_as_int().value_or(0);
  ATTNOPS_CHECK(op, -limit <= known && known <= limit, "{} must be at most {} in magnitude, got {}",
                what, limit, known);
}

void check_placement(std::string_view op, std::string_view name, const Tensor& tensor,
                     std::string_view first_name, const Tensor& first) {
  refuse_placeholder(op, name, tensor);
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

void check_role(std::string_view op, std::string_view name, Role role, const Tensor& tensor,
                const Tensor& query) {
  const at::ScalarType own = query.scalar_type();
  check_placement(op, name, tensor, "query", query);
  const at::ScalarType dtype = tensor.scalar_type();
  if (role == Role::Input) {
    ATTNOPS_CHECK(op, dtype == own, "{} must have query's dtype, {}, got {}", name, text(own),
                  text(dtype));
  } else if (role == Role::Mask) {
    ATTNOPS_CHECK(op, dtype == own || dtype == at::kFloat || dtype == at::kBool,
                  "{} must be bool, float32 or of query's dtype, {}, got {}", name, text(own),
                  text(dtype));
  } else if (role == Role::Learned || role == Role::Fixed) {
    ATTNOPS_CHECK(op, dtype == own || dtype == at::kFloat,
                  "{} must be float32 or of query's dtype, {}, got {}", name, text(own),
                  text(dtype));
  } else if (role == Role::Bools) {
    ATTNOPS_CHECK(op, dtype == at::kBool, "{} must be bool, got {}", name, text(dtype));
  } else if (role == Role::Seed) {
    ATTNOPS_CHECK(op, dtype == at::kLong && holds_equal(tensor.sym_numel(), 1),
                  "seed must be one int64, got {} {}", text(dtype), shape_text(tensor));
  } else {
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

}  // namespace attnops::ops
