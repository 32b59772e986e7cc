#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "ops/call.h"

// Between a Call and the dispatcher's stack of IValues.
namespace attnops::ops {

template <class Field>
c10::IValue boxed(const Field& field) {
  if constexpr (std::is_same_v<Field, at::Tensor>) {
    return field.defined() ? c10::IValue(field) : c10::IValue();
  } else if constexpr (std::is_same_v<Field, std::vector<int64_t>>) {
    return field.empty() ? c10::IValue() : c10::IValue(field);
  } else {
    return field;
  }
}

/// None leaves the field as it is.
template <class Field>
void unbox(c10::IValue value, Field& field) {
  if (!value.isNone()) {
    field = std::move(value).to<Field>();
  }
}

/// Where one operator's schema has each field, found by name once. Its arguments are the top of
/// the stack.
class Signature {
 public:
  explicit Signature(const c10::FunctionSchema& schema);

  /// The schema must have that argument.
  size_t place_of(std::string_view name) const;
  c10::IValue& argument(torch::jit::Stack& stack, size_t place) const {
    return torch::jit::peek(stack, place, names_.size());
  }

  /// Pushes all the arguments. Those that are no field of a Call are None.
  void push(torch::jit::Stack& stack, const Call& call) const;
  /// Pops all the arguments. The fields that the schema lacks keep their defaults.
  Call pop(torch::jit::Stack& stack) const;

 private:
  std::string op_;
  std::vector<std::string> names_;
  std::array<size_t, kFieldCount> places_{};  // names_.size() where the schema lacks the field
};

}  // namespace attnops::ops
