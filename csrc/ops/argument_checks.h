#pragma once

#include "ops/call.h"

// The checks of single arguments that every family of operators makes. `op` is the public name.
namespace attnops::ops {

/// Limits on symbolic values are left to the real call: a guard would narrow an exported model.
void check_limit(std::string_view op, std::string_view what, const c10::SymInt& value,
                 int64_t limit);

/// It is dense, holds values, and is on the device of `first`.
void check_placement(std::string_view op, std::string_view name, const at::Tensor& tensor,
                     std::string_view first_name, const at::Tensor& first);
void check_floating(std::string_view op, std::string_view name, const at::Tensor& tensor);

/// The placement, and the dtypes that the role allows.
void check_role(std::string_view op, std::string_view name, Role role, const at::Tensor& tensor,
                const at::Tensor& query);

void check_softmax_scalars(std::string_view op, double dropout_p, const at::Tensor& seed,
                           std::optional<double> given_scale, std::optional<double> given_softcap);

}  // namespace attnops::ops
