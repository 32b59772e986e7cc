#include "nn/parts.h"

#include <algorithm>

namespace attnops::nn::detail {

void check_if_ours(const torch::nn::Module& module) {
  if (const auto* ours = dynamic_cast<const OwnsParts*>(&module)) {
    ours->check_parts();
  }
}

void check_tree(const torch::nn::Module& module) {
  check_if_ours(module);
  for (const auto& child : module.children()) {
    check_tree(*child);
  }
}

SeparateParts::SeparateParts(torch::nn::Module& module) {
  const auto separate = [&](torch::nn::Module& part) {
    if (auto* ours = dynamic_cast<OwnsParts*>(&part)) {
      owners_.emplace_back(ours)->separate_shared();
    }
  };
  separate(module);
  for (const auto& part : module.modules(/*include_self=*/false)) {
    separate(*part);
  }
}

SeparateParts::~SeparateParts() {
  for (OwnsParts* owner : owners_) {
    owner->join_shared();
  }
}

void check_members(const Checks& checks, const torch::nn::Module& owner,
                   std::initializer_list<Member> members) {
  const auto children = owner.children();
  for (const auto& [name, module, type, is_needed] : members) {
    checks.require(is_needed == (module != nullptr), name, " must be ",
                   is_needed ? "a module" : "empty", " with these options, got ",
                   is_needed ? "an empty one" : "a module");
    const auto is_it = [own = module](const auto& child) { return child.get() == own; };
    checks.require(module == nullptr || std::ranges::any_of(children, is_it), name,
                   " must be the part that is registered under that name, got another. Write m->",
                   name, " = m->replace_module(\"", name, "\", part)");
    if (module != nullptr) {
      check_type(checks, name, *module, *type);
    }
  }
}

// No `forward` is virtual, so that of a subclass would never be called.
void check_type(const Checks& checks, const char* name, const torch::nn::Module& part,
                const std::type_info& type) {
  if (typeid(part) != type) {
    checks.require(false, name, " must be exactly a ", c10::demangle(type.name()), ", got a ",
                   c10::demangle(typeid(part).name()), ", whose own forward would never be called");
  }
}

}  // namespace attnops::nn::detail
