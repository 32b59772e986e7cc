#include "ops/boxing.h"

namespace attnops::ops {

Signature::Signature(const c10::FunctionSchema& schema)
    : op_(schema.name().substr(schema.name().rfind(':') + 1)) {
  for (const c10::Argument& each : schema.arguments()) {
    names_.push_back(each.name());
  }
  auto place = places_.begin();
  for_each_member([&](const Declaration& declared, auto) {
    *place++ = std::ranges::find(names_, declared.name) - names_.begin();
  });
}

size_t Signature::place_of(std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  TORCH_INTERNAL_ASSERT(found != names_.end(), op_, " has no argument ", name);
  return found - names_.begin();
}

void Signature::push(torch::jit::Stack& stack, const Call& call) const {
  stack.resize(stack.size() + names_.size());
  auto next = places_.begin();
  for_each_field(call, [&](const Declaration&, const auto& field) {
    if (const size_t place = *next++; place < names_.size()) {
      argument(stack, place) = boxed(field);
    }
  });
}

Call Signature::pop(torch::jit::Stack& stack) const {
  Call call;
  call.op = op_;
  auto next = places_.begin();
  for_each_field(call, [&](const Declaration&, auto& field) {
    if (const size_t place = *next++; place < names_.size()) {
      unbox(std::move(argument(stack, place)), field);
    }
  });
  torch::jit::drop(stack, names_.size());
  return call;
}

}  // namespace attnops::ops
