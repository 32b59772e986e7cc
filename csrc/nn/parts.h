#pragma once

#include <torch/nn/module.h>

#include <initializer_list>
#include <optional>
#include <typeinfo>

#include "attnops/nn/storable.h"
#include "nn/checks.h"
#include "nn/option_names.h"

// What a module's check_parts is written with.
namespace attnops::nn::detail {

inline void check(const OwnsParts& module) {
  module.check_parts();
}
/// Passes a module that is not one of ours.
void check_if_ours(const torch::nn::Module& module);
/// The module and all within it.
void check_tree(const torch::nn::Module& module);

/// For as long as it lives, no parts within the module share a parameter by their options.
class SeparateParts {
 public:
  explicit SeparateParts(torch::nn::Module& module);
  SeparateParts(const SeparateParts&) = delete;
  SeparateParts& operator=(const SeparateParts&) = delete;
  ~SeparateParts();

 private:
  std::vector<OwnsParts*> owners_;
};

/// A member of a module, and whether the module's options call for it.
struct Member {
  template <typename Holder>
  Member(const char* member_name, const Holder& holder, bool is_called_for = true)
      : name(member_name),
        module(holder.is_empty() ? nullptr : holder.get()),
        type(&typeid(typename Holder::ContainedType)),
        is_needed(is_called_for) {}

  const char* name;
  const torch::nn::Module* module;
  const std::type_info* type;
  bool is_needed;
};

void check_members(const Checks& checks, const torch::nn::Module& owner,
                   std::initializer_list<Member> members);
void check_type(const Checks& checks, const char* name, const torch::nn::Module& part,
                const std::type_info& type);

template <typename Value>
std::string option_text(const Value& value) {
  if constexpr (requires { value.has_value(); }) {
    return value ? option_text(*value) : "unset";
  } else if constexpr (std::is_enum_v<Value>) {
    return name_of(value);
  } else {
    return c10::str(std::boolalpha, value);
  }
}

/// An option that shaped a module's parts may change only to the value that they all have now.
template <typename Value, typename... InParts>
void check_shaping(const Checks& checks, const char* name, const Value& now, const Value& built,
                   const InParts&... in_parts) {
  constexpr bool kHasParts = sizeof...(InParts) > 0;
  if (now != built && !(kHasParts && ((now == in_parts) && ...))) {
    checks.require(false, "the option ", name, " shaped this module's parts, so it must stay ",
                   option_text(built), ", got ", option_text(now), ". Build a new module",
                   kHasParts ? ", or give the parts that value too" : "");
  }
}

}  // namespace attnops::nn::detail

/// check_shaping for one field of `options` and `built_with_`. The parts' values may follow.
#define ATTNOPS_CHECK_SHAPING(checks, option, ...)                        \
  ::attnops::nn::detail::check_shaping(checks, #option, options.option(), \
                                       built_with_.option() __VA_OPT__(, ) __VA_ARGS__)
