#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// A record is a struct that holds an operator's arguments or results, and can list its own fields.
// Boxing, dtype checks, autocast, saving, derivatives and vmap all work on any record, so that no
// layer spells a list of arguments out.
namespace attnops::ops {

using Tensors = std::vector<at::Tensor>;

enum class Role : uint8_t {
  Scalar,     // anything but a tensor
  Input,      // of the first tensor's dtype
  Mask,       // bool, or as Learned
  Learned,    // float32 or of the first tensor's dtype
  Fixed,      // the same, but it gets no gradient
  Captured,   // by a program. It may have any dtype, and gets a gradient if that is floating
  Consulted,  // the same, but it gets none
  Bools,
  Integers,  // int32 or int64
  Seed,
  Result,          // of the forward operator. Its backward operator takes it by the same name
  ResultGradient,  // named RESULT_gradient, and in the order of the results
};

struct Declaration {
  std::string_view name;
  Role role;

  /// Such a tensor is called an input. Lists of gradients follow the order of the inputs.
  constexpr bool has_gradient() const {
    return role == Role::Input || role == Role::Mask || role == Role::Learned ||
           role == Role::Captured || role == Role::ResultGradient;
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): declarations
#define ATTNOPS_DEFINE_FIELD(type, name, initial, role) type name = initial;
#define ATTNOPS_VISIT_FIELD(type, name, initial, role) \
  visit(ops::Declaration{#name, ops::Role::role}, &Self::name);
#define ATTNOPS_TAKE_OPTION(type, name, initial, role)               \
  if constexpr (requires(type& field) { field = options.name(); }) { \
    name = options.name();                                           \
  }

/// The members of a record. ROWS(ROW) is a ROW(type, name, default, role) for each field. An
/// undefined tensor is None. A record that starts with a member `call` has that record's fields
/// too.
///
/// for_each_member calls visit(declaration, pointer to member). take_options copies each field that
/// a public options struct has under the same name and type.
#define ATTNOPS_RECORD(Record, ROWS)                         \
  ROWS(ATTNOPS_DEFINE_FIELD)                                 \
  static constexpr void for_each_member(const auto& visit) { \
    using Self = Record;                                     \
    ROWS(ATTNOPS_VISIT_FIELD)                                \
  }                                                          \
  void take_options([[maybe_unused]] const auto& options) {  \
    ROWS(ATTNOPS_TAKE_OPTION)                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

/// The record's `call`, or else the record itself.
auto& call_of(auto& record) {
  if constexpr (requires { record.call; }) {
    return record.call;
  } else {
    return record;
  }
}

/// Calls visit(declaration, field), in the order of the rows.
template <class Record, class Visit>
void for_each_field(Record& record, const Visit& visit) {
  if constexpr (requires { record.call; }) {
    for_each_field(record.call, visit);
  }
  Record::for_each_member(
      [&](const Declaration& declared, auto member) { visit(declared, record.*member); });
}

/// The same for each tensor, defined or not, and for each in a list.
template <class Record, class Visit>
void for_each_tensor(Record& record, const Visit& visit) {
  for_each_field(record, [&]<class Field>(const Declaration& declared, Field& field) {
    if constexpr (std::is_same_v<const Field, const at::Tensor>) {
      visit(declared, field);
    } else if constexpr (std::is_same_v<const Field, const Tensors>) {
      for (auto& tensor : field) {
        visit(declared, tensor);
      }
    }
  });
}

template <class Record, class Visit>
void for_each_input(Record& record, const Visit& visit) {
  for_each_tensor(record, [&](const Declaration& declared, auto& tensor) {
    if (declared.has_gradient()) {
      visit(declared, tensor);
    }
  });
}

template <class Record>
Tensors tensors_of(const Record& record) {
  Tensors tensors;
  for_each_tensor(record, [&](const Declaration&, const at::Tensor& x) { tensors.push_back(x); });
  return tensors;
}

template <class Record>
Tensors inputs_of(const Record& record) {
  Tensors inputs;
  inputs.reserve(8);
  for_each_input(record, [&](const Declaration&, const at::Tensor& x) { inputs.push_back(x); });
  return inputs;
}

/// Puts these in the place of the record's first tensors.
template <class Record>
Record with_tensors(Record record, at::TensorList tensors) {
  const auto* next = tensors.begin();
  for_each_tensor(record, [&](const Declaration&, at::Tensor& tensor) {
    if (next != tensors.end()) {
      tensor = *next++;
    }
  });
  return record;
}

/// The same for its inputs, of which there must be all.
template <class Record>
Record with_inputs(Record record, const Tensors& inputs) {
  auto next = inputs.begin();
  for_each_input(record, [&](const Declaration&, at::Tensor& input) { input = *next++; });
  return record;
}

/// The one whose device and dtype the others follow, and its name.
template <class Call>
std::pair<const at::Tensor&, std::string_view> first_tensor(const Call& call) {
  const at::Tensor* first = nullptr;
  std::string_view name;
  for_each_tensor(call, [&](const Declaration& declared, const at::Tensor& tensor) {
    if (first == nullptr) {
      first = &tensor;
      name = declared.name;
    }
  });
  return {*first, name};
}

template <class Record, class Predicate>
constexpr size_t count_members(const Predicate& counts) {
  size_t count = 0;
  Record::for_each_member([&](const Declaration& row, auto) { count += counts(row) ? 1 : 0; });
  return count;
}

/// Pointers to the inputs of a call that has no lists of tensors.
template <class Call>
constexpr std::array kInputs = [] {
  constexpr auto kIsInput = [](const Declaration& declared) { return declared.has_gradient(); };
  std::array<at::Tensor Call::*, count_members<Call>(kIsInput)> members{};
  size_t count = 0;
  Call::for_each_member([&]<class Field>(const Declaration& declared, Field Call::* member) {
    if constexpr (std::is_same_v<Field, at::Tensor>) {
      if (declared.has_gradient()) {
        members.at(count++) = member;
      }
    }
  });
  return members;
}();

template <class Call>
constexpr size_t gradient_index(at::Tensor Call::* input) {
  return std::ranges::find(kInputs<Call>, input) - kInputs<Call>.begin();
}

}  // namespace attnops::ops
