#pragma once

#include "ops/common/check.h"
#include "ops/common/record.h"
#include "torch_internals/python_objects.h"

// The checks that more than one family makes. `op` is the public operator's name.
namespace attnops::ops {

/// Limits on symbolic values are left to the real call: a guard would narrow an exported model.
void check_limit(std::string_view op, std::string_view what, const c10::SymInt& value,
                 int64_t limit);
void check_batch_axes(std::string_view op, std::string_view name, c10::SymIntArrayRef batch);

/// It is dense, and on the device of `first`.
void check_placement(std::string_view op, std::string_view name, const at::Tensor& tensor,
                     std::string_view first_name, const at::Tensor& first);
void check_floating(std::string_view op, std::string_view name, const at::Tensor& tensor);
void check_like(std::string_view op, std::string_view name, const at::Tensor& tensor,
                c10::SymIntArrayRef sizes, at::ScalarType dtype, at::Device device);

/// Refuses a tensor whose storage lacks its elements: a wrapper whose class passed it on as it is,
/// or a parameter whose storage was freed.
void check_has_elements(std::string_view op, std::string_view name, const at::Tensor& tensor);

/// The placement, and the dtypes that the role allows.
void check_role(std::string_view op, const Declaration& declared, const at::Tensor& tensor,
                std::string_view first_name, const at::Tensor& first);

void check_softmax_scalars(std::string_view op, double dropout_p, const at::Tensor& seed,
                           std::optional<double> given_scale, std::optional<double> given_softcap);
void check_score_weight(std::string_view op, const at::Tensor& weight, const c10::SymInt& heads,
                        const c10::SymInt& depth);

/// Leaves out the tensors in `checked`, which follow a rule of their own.
template <class Call>
void check_roles(const Call& call, c10::ArrayRef<const at::Tensor*> checked = {}) {
  const std::pair first = first_tensor(call);
  check_floating(call.name(), first.second, first.first);
  for_each_tensor(call, [&](const Declaration& declared, const at::Tensor& tensor) {
    if (tensor.defined() && std::ranges::count(checked, &tensor) == 0) {
      check_role(call.name(), declared, tensor, first.second, first.first);
    }
  });
}

/// Refuses what Python's causal_upper_left and causal_lower_right return.
template <class Call>
void refuse_placeholders(const Call& call) {
  torch_internals::CausalBiasFinder finder;
  for_each_tensor(call, [&](const Declaration& declared, const at::Tensor& tensor) {
    ATTNOPS_CHECK(call.name(),
                  !tensor.defined() || !finder.is_causal_bias(tensor, declared.role == Role::Mask),
                  "{} must hold its values, got a CausalBias, which holds none. Pass "
                  "is_causal=True in its place, with align_end=True for causal_lower_right",
                  declared.name);
  });
}

/// Each field must have its default, unless takes(name). For the routes that have no schema to keep
/// another operator's options out.
template <class Call, class Takes>
void refuse_options_of_others(std::string_view op, const Call& call, const Takes& takes) {
  static const Call defaults;
  Call::for_each_member([&]<class Field>(const Declaration& declared, Field Call::* member) {
    bool is_unset = false;
    if constexpr (std::is_same_v<Field, at::Tensor>) {
      is_unset = !(call.*member).defined();
    } else if constexpr (std::is_same_v<Field, c10::SymInt>) {
      is_unset = (call.*member).maybe_as_int() == (defaults.*member).maybe_as_int();
    } else {
      is_unset = declared.name == "op" || call.*member == defaults.*member;
    }
    ATTNOPS_CHECK(op, is_unset || takes(declared.name),
                  "{} is not an option of this operator, got {}", declared.name,
                  value_text(call.*member));
  });
}

}  // namespace attnops::ops
