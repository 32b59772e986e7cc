// The two public operators on grids, and their C++ functions. They hand over to _attention too.
#include <torch/library.h>

#include "attnops/neighborhood.h"
#include "ops/autocast.h"
#include "ops/check.h"
#include "ops/direct.h"
#include "ops/neighborhood.h"
#include "ops/schemas.h"

namespace attnops::ops {
namespace {

constexpr std::array kGridOperators = {"attnops::neighborhood_attention",
                                       "attnops::neighborhood_attention_with_lse"};

const Operator& grid_operator(bool has_lse) {
  static const std::array operators{Operator(kGridOperators[0]), Operator(kGridOperators[1])};
  return operators[has_lse ? 1 : 0];
}

Call pop_grid_call(const c10::OperatorHandle& handle, torch::jit::Stack& stack) {
  const Signature& signature = grid_operator(handle != grid_operator(false).handle).signature;
  // These leave the stack first, since Call's is_causal is another thing.
  const auto take = [&](std::string_view name) {
    return std::exchange(signature.argument(stack, signature.place_of(name)), c10::IValue());
  };
  constexpr std::array<std::string_view, 5> kLists = {"kernel_size", "stride", "dilation", "shift",
                                                      "is_causal"};
  constexpr std::array<int64_t, kLists.size()> kDefaults = {0, 1, 1, 0, 0};
  std::array<c10::IValue, kLists.size()> lists;
  std::ranges::transform(kLists, lists.begin(), take);
  const std::string window = take("window").toStringRef();
  Call call = signature.pop(stack);

  const auto* const kind = std::ranges::find(kWindowNames, window);
  ATTNOPS_CHECK(call.op, kind != kWindowNames.end(),
                R"(window must be "slide", "clip" or "block", got "{}")", window);
  const size_t axes = lists[0].toListRef().size();
  for (size_t n = 1; n < lists.size(); ++n) {
    ATTNOPS_CHECK(call.op, lists[n].isNone() || lists[n].toListRef().size() == axes,
                  "{} must have as many entries as kernel_size, {}, got {}", kLists[n], axes,
                  text(lists[n]));
  }
  for (size_t axis = 0; axis < axes; ++axis) {
    for (size_t n = 0; n < lists.size(); ++n) {
      const c10::IValue entry = lists[n].isNone() ? kDefaults[n] : lists[n].toListRef()[axis];
      call.neighborhood.push_back(entry.isBool() ? (entry.toBool() ? 1 : 0) : entry.toInt());
    }
    call.neighborhood.push_back(kind - kWindowNames.begin());
  }
  return call;
}

void push_results(Call& call, torch::jit::Stack& stack) {
  ForwardOutputs outputs = attend(call);
  stack.emplace_back(std::move(outputs.out));
  if (call.has_lse()) {
    stack.emplace_back(std::move(outputs.lse));
  }
}

void attend_on_grid(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Call call = pop_grid_call(op, *stack);
  push_results(call, *stack);
}

template <c10::DeviceType Device>
void attend_on_grid_under_autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      at::autocast::get_autocast_dispatch_key_from_device_type(Device));
  Call call = pop_grid_call(op, *stack);
  cast_for_autocast(call, Device);
  push_results(call, *stack);
}

template <c10::BoxedKernel::BoxedKernelFunction* Kernel>
void register_on_grid(torch::Library& library, c10::DispatchKey key) {
  for (const char* name : kGridOperators) {
    library.impl(name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<Kernel>()));
  }
}

torch::jit::Stack call_on_grid(bool has_lse, const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, const NeighborhoodOptions& options) {
  const Operator& op = grid_operator(has_lse);
  const auto require = [&](std::string_view name, const at::Tensor& input) {
    ATTNOPS_CHECK(kGridOperators[has_lse ? 1 : 0] + std::string_view("attnops::").size(),
                  input.defined(), "{} must be a tensor, got an undefined one", name);
    return input;
  };
  const std::vector<bool>& is_causal = options.is_causal();
  torch::jit::Stack stack{require("query", query),
                          require("key", key),
                          require("value", value),
                          options.kernel_size(),
                          options.window(),
                          boxed(options.stride()),
                          boxed(options.dilation()),
                          boxed(options.shift()),
                          is_causal.empty() ? c10::IValue() : c10::IValue(is_causal),
                          boxed(options.relative_bias()),
                          boxed(options.key_mask()),
                          options.dropout_p(),
                          options.scale(),
                          options.enable_gqa(),
                          options.score(),
                          boxed(options.score_weight()),
                          options.softcap()};
  op.handle.callBoxed(stack);
  return stack;
}

}  // namespace

// As in public_ops.cpp, which has the reasons.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  for (const std::string& schema : {neighborhood_schema(), neighborhood_with_lse_schema()}) {
    library.def(torch::schema(schema.c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
                {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
  }
  using c10::DispatchKey;
  register_on_grid<attend_on_grid>(library, DispatchKey::CompositeImplicitAutograd);
  register_on_grid<attend_on_grid>(library, DispatchKey::FuncTorchVmapMode);
  register_on_grid<attend_on_grid_under_autocast<at::kCPU>>(library, DispatchKey::AutocastCPU);
  register_on_grid<attend_on_grid_under_autocast<at::kCUDA>>(library, DispatchKey::AutocastCUDA);
}

}  // namespace attnops::ops

namespace attnops {

at::Tensor neighborhood_attention(const at::Tensor& query, const at::Tensor& key,
                                  const at::Tensor& value, const NeighborhoodOptions& options) {
  return ops::call_on_grid(/*has_lse=*/false, query, key, value, options)[0].toTensor();
}

std::tuple<at::Tensor, at::Tensor> neighborhood_attention_with_lse(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const NeighborhoodOptions& options) {
  const torch::jit::Stack results = ops::call_on_grid(/*has_lse=*/true, query, key, value, options);
  return {results[0].toTensor(), results[1].toTensor()};
}

}  // namespace attnops
