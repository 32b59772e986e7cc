#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "ops/common/check.h"
#include "ops/common/record.h"

// Between a record and the dispatcher's stack of IValues.
namespace attnops::ops {

template <class Field>
c10::IValue boxed(const Field& field) {
  if constexpr (std::is_same_v<Field, at::Tensor>) {
    return field.defined() ? c10::IValue(field) : c10::IValue();
  } else if constexpr (std::is_same_v<Field, std::vector<int64_t>> ||
                       std::is_same_v<Field, std::vector<bool>>) {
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

/// Where one operator's schema has each field of a record, found by name once. So the order of the
/// rows means nothing to the schema, and an operator takes the options that its schema names.
template <class Record>
class Signature {
 public:
  explicit Signature(const c10::FunctionSchema& schema)
      : op(schema.name().substr(schema.name().rfind(':') + 1)), arguments_(schema.arguments()) {
    const Record defaults;
    for_each_field(defaults, [&](const Declaration& declared, const auto&) {
      // A record's own field hides that of the same name in its `call`.
      std::ranges::replace(places_, place_of(declared.name), arguments_.size());
      places_.push_back(place_of(declared.name));
    });
    for (size_t place = 0; place < arguments_.size(); ++place) {
      TORCH_INTERNAL_ASSERT(std::ranges::count(places_, place) == 1, "no row declares ",
                            arguments_[place].name(), ", which ", op, " takes");
    }
  }

  bool takes(std::string_view name) const { return place_of(name) < arguments_.size(); }

  /// For a private operator, which would otherwise lose a new option without a word.
  void assert_complete() const {
    const Record defaults;
    for_each_field(defaults, [&](const Declaration& declared, const auto&) {
      TORCH_INTERNAL_ASSERT(takes(declared.name), "the schema of ", op, " lacks ", declared.name);
    });
  }

  /// For a public operator. Python passes None for any tensor, and C++ an undefined one.
  void require_tensors(const Record& record) const {
    for_each_taken(record, [&]<class Field>(size_t place, const Field& field) {
      if constexpr (std::is_same_v<Field, at::Tensor>) {
        ATTNOPS_CHECK(op, field.defined() || arguments_[place].default_value(),
                      "{} must be a tensor, got an undefined one", arguments_[place].name());
      }
    });
  }

  /// A call that has the field `op` keeps the name of its public operator there.
  void sign(Record& record) const {
    if constexpr (requires { call_of(record).op = op; }) {
      call_of(record).op = op;
    }
  }

  void push(torch::jit::Stack& stack, const Record& record) const {
    const size_t first = stack.size();
    stack.resize(first + arguments_.size());
    for_each_taken(record,
                   [&](size_t place, const auto& field) { stack[first + place] = boxed(field); });
  }

  /// The fields that the schema lacks keep their defaults.
  Record pop(torch::jit::Stack& stack) const {
    Record record;
    sign(record);
    const size_t first = stack.size() - arguments_.size();
    for_each_taken(
        record, [&](size_t place, auto& field) { unbox(std::move(stack[first + place]), field); });
    stack.resize(first);
    return record;
  }

  std::string op;

 private:
  size_t place_of(std::string_view name) const {
    return std::ranges::find(arguments_, name, &c10::Argument::name) - arguments_.begin();
  }

  void for_each_taken(auto& record, const auto& visit) const {
    auto next = places_.begin();
    for_each_field(record, [&](const Declaration&, auto& field) {
      if (const size_t place = *next++; place < arguments_.size()) {
        visit(place, field);
      }
    });
  }

  std::vector<c10::Argument> arguments_;
  std::vector<size_t> places_;  // arguments_.size() where the schema lacks the field
};

}  // namespace attnops::ops
