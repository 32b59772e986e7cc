#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "attnops/options.h"
#include "ops/declarations.h"

namespace attnops::ops {

/// The arguments of any attention operator, so that no layer spells their list out.
struct Call {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration
#define ATTNOPS_ROW(type, name, initial, role, takers) type name = initial;
  ATTNOPS_OPERANDS(ATTNOPS_ROW)
  ATTNOPS_OPTIONS(ATTNOPS_ROW)
#undef ATTNOPS_ROW

  bool is_weights() const { return op == "attention_weights"; }
  bool is_packed() const { return op == "attention_packed"; }
  bool has_lse() const { return op.ends_with("_with_lse"); }
  bool on_grid() const { return op.starts_with("neighborhood"); }
  /// From the end, in the inputs and the output.
  int64_t head_axis() const { return is_packed() || on_grid() ? -2 : -3; }
};

#define ATTNOPS_ROW(type, name, initial, role, takers) \
  visit(Declaration{#name, Role::role, takers}, &Call::name);

/// These call visit(declaration, pointer to the member of Call), in the order of the rows.
template <class Visit>
constexpr void for_each_option(const Visit& visit) {
  ATTNOPS_OPTIONS(ATTNOPS_ROW)
}

template <class Visit>
constexpr void for_each_member(const Visit& visit) {
  ATTNOPS_OPERANDS(ATTNOPS_ROW)
  for_each_option(visit);
}

#undef ATTNOPS_ROW

using TensorMember = at::Tensor Call::*;

/// Calls visit(declaration, field) for each field of a Call or a const Call.
template <class Self, class Visit>
void for_each_field(Self& call, const Visit& visit) {
  for_each_member([&](const Declaration& declared, auto member) { visit(declared, call.*member); });
}

/// The same for the tensor fields, defined or not.
template <class Self, class Visit>
void for_each_tensor(Self& call, const Visit& visit) {
  for_each_member([&]<class Member>(const Declaration& declared, Member member) {
    if constexpr (std::is_same_v<Member, TensorMember>) {
      visit(declared, call.*member);
    }
  });
}

template <class Predicate>
constexpr size_t count_members(const Predicate& counts) {
  size_t count = 0;
  for_each_member([&](const Declaration& declared, auto) { count += counts(declared) ? 1 : 0; });
  return count;
}

constexpr size_t kFieldCount = count_members([](const Declaration&) { return true; });
constexpr size_t kTensorCount =
    count_members([](const Declaration& declared) { return declared.role != Role::Scalar; });
constexpr size_t kGradientCount =
    count_members([](const Declaration& declared) { return declared.has_gradient(); });

/// The inputs that can receive a gradient. Lists of gradients follow this order.
constexpr std::array kDifferentiable = [] {
  std::array<TensorMember, kGradientCount> members{};
  size_t count = 0;
  for_each_member([&]<class Member>(const Declaration& declared, Member member) {
    if constexpr (std::is_same_v<Member, TensorMember>) {
      if (declared.has_gradient()) {
        members.at(count++) = member;
      }
    }
  });
  return members;
}();

using WantedGradients = std::array<bool, kGradientCount>;

constexpr size_t gradient_index(TensorMember input) {
  return std::ranges::find(kDifferentiable, input) - kDifferentiable.begin();
}

Call call_with(const char* op, const at::Tensor& query, const at::Tensor& key,
               const at::Tensor& value, const AttentionOptions& options);

/// With dropout, draws the call's seed from its device's default generator.
void draw_seed(Call& call);
at::Tensor new_seed(const at::Tensor& query);

}  // namespace attnops::ops
