// The public operators. The four that attend draw the dropout seed, and hand over to the pure
// _attention.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "attnops/attention.h"
#include "ops/autocast.h"
#include "ops/direct.h"
#include "ops/schemas.h"

namespace attnops::ops {
namespace {

constexpr std::array kAttentionOperators = {"attnops::attention", "attnops::attention_with_lse",
                                            "attnops::attention_weights",
                                            "attnops::attention_packed"};

void define_schemas(torch::Library& library) {
  // Under any other alias analysis, TorchScript merges two identical calls and their dropout masks.
  for (const std::string& schema :
       {attention_schema(), attention_with_lse_schema(), attention_packed_schema()}) {
    library.def(torch::schema(schema.c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
                {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
  }
  library.def(attention_weights_schema().c_str(), {at::Tag::pt2_compliant_tag});
  library.def("merge_attention(Tensor[] outputs, Tensor[] lses) -> (Tensor out, Tensor lse)",
              {at::Tag::pt2_compliant_tag});
  library.def("build_info() -> str", &attnops::build_info);
}

/// Of one of kAttentionOperators.
const Signature& signature_of(const c10::OperatorHandle& handle) {
  static const std::array operators =
      std::apply([](auto... name) { return std::array{Operator(name)...}; }, kAttentionOperators);
  return std::ranges::find(operators, handle, &Operator::handle)->signature;
}

void attend_boxed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Call call = signature_of(op).pop(*stack);
  ForwardOutputs outputs = attend(call);
  stack->emplace_back(std::move(outputs.out));
  if (call.has_lse()) {
    stack->emplace_back(std::move(outputs.lse));
  }
}

void register_attend(torch::Library& library) {
  for (const char* name : kAttentionOperators) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&attend_boxed>());
  }
}

template <c10::DeviceType Device>
void attend_under_autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      at::autocast::get_autocast_dispatch_key_from_device_type(Device));
  Call call = signature_of(op).pop(*stack);
  cast_for_autocast(call, Device);
  signature_of(op).push(*stack, call);
  op.callBoxed(stack);
}

/// Parts of different precisions are merged in the widest, as autocast does for torch.cat.
template <c10::DeviceType Device>
std::tuple<at::Tensor, at::Tensor> merge_under_autocast(at::TensorList outputs,
                                                        at::TensorList lses) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      at::autocast::get_autocast_dispatch_key_from_device_type(Device));
  const bool mixed = std::ranges::any_of(outputs, [&](const at::Tensor& output) {
    return output.scalar_type() != outputs[0].scalar_type();
  });
  return merge_attention(
      mixed ? at::autocast::cached_cast(at::kFloat, outputs, Device) : outputs.vec(),
      at::autocast::cached_cast(at::kFloat, lses, Device));
}

template <c10::DeviceType Device>
void register_autocast(torch::Library& library) {
  for (const char* name : kAttentionOperators) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&attend_under_autocast<Device>>());
  }
  library.impl("merge_attention", &merge_under_autocast<Device>);
}

}  // namespace

TORCH_LIBRARY(attnops, library) {
  define_schemas(library);
}

TORCH_LIBRARY_IMPL(attnops, CompositeImplicitAutograd, library) {
  register_attend(library);
}

// The seed is drawn inside a vmap, whose `randomness` then applies.
TORCH_LIBRARY_IMPL(attnops, FuncTorchVmapMode, library) {
  register_attend(library);
}

TORCH_LIBRARY_IMPL(attnops, AutocastCPU, library) {
  register_autocast<c10::DeviceType::CPU>(library);
}

TORCH_LIBRARY_IMPL(attnops, AutocastCUDA, library) {
  register_autocast<c10::DeviceType::CUDA>(library);
}

}  // namespace attnops::ops
