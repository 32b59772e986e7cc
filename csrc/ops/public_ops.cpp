// The public schemas, which saved models depend on: only add arguments, at the end, with defaults.
// The four attention operators draw the dropout seed and hand over to the pure _attention.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "attnops/attention.h"
#include "ops/autocast.h"
#include "ops/check.h"
#include "ops/private_ops.h"

namespace attnops::ops {
namespace {

constexpr std::array kAttentionOperators = {"attention", "attention_with_lse", "attention_weights",
                                            "attention_packed"};

constexpr const char* kSharedOptions =
    "float? scale=None, bool enable_gqa=False, str score=\"dot\", Tensor? score_weight=None, "
    "float? softcap=None, int? window_left=None, int? window_right=None, bool align_end=False, "
    "Tensor? relative_bias=None, Tensor? alibi_slopes=None";

std::string padded_options() {
  return std::string(kSharedOptions) +
         ", SymInt query_offset=0, Tensor? query_lengths=None, Tensor? key_lengths=None";
}

void define_schemas(torch::Library& library) {
  const std::string shared = kSharedOptions;
  const std::string attention = "(" + attention_arguments() + ")";
  // Under any other alias analysis, TorchScript merges two identical calls and their dropout masks.
  const auto define_random = [&](const std::string& schema) {
    library.def(torch::schema(schema.c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
                {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
  };
  define_random("attention" + attention + " -> Tensor");
  define_random("attention_with_lse" + attention + " -> (Tensor out, Tensor lse)");
  define_random(
      "attention_packed(Tensor query, Tensor key, Tensor value, Tensor cu_seqlens_q, "
      "Tensor cu_seqlens_k, SymInt max_seqlen_q, SymInt max_seqlen_k, float dropout_p=0.0, "
      "bool is_causal=False, *, " +
      shared + ") -> Tensor");
  const std::string weights =
      "attention_weights(Tensor query, Tensor key, Tensor? attn_mask=None, bool is_causal=False, "
      "*, " +
      padded_options() + ", bool average_heads=False) -> Tensor";
  library.def(weights.c_str(), {at::Tag::pt2_compliant_tag});
  library.def("merge_attention(Tensor[] outputs, Tensor[] lses) -> (Tensor out, Tensor lse)",
              {at::Tag::pt2_compliant_tag});
  library.def("build_info() -> str", &attnops::build_info);
}

void attend(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Call call = pop_public_call(*stack, op.schema());
  ATTNOPS_CHECK(call.op, !call.alibi_slopes.defined() || !call.alibi_slopes.requires_grad(),
                "alibi_slopes must not require a gradient, got requires_grad=True; "
                "relative_bias is the bias that can be learned");
  if (call.dropout_p > 0) {
    call.seed = at::randint(INT64_MAX, {1}, call.query.options().dtype(at::kLong));
  }
  ForwardOutputs outputs = call_forward(call);
  stack->emplace_back(std::move(outputs.out));
  if (call.has_lse()) {
    stack->emplace_back(std::move(outputs.lse));
  }
}

template <c10::DeviceType Device>
void attend_under_autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      at::autocast::get_autocast_dispatch_key_from_device_type(Device));
  Call call = pop_public_call(*stack, op.schema());
  cast_for_autocast(call, Device);
  push_public_call(*stack, op.schema(), call);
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

std::string attention_arguments() {
  return "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
         "bool is_causal=False, *, " +
         padded_options();
}

TORCH_LIBRARY(attnops, library) {
  define_schemas(library);
}

TORCH_LIBRARY_IMPL(attnops, CompositeImplicitAutograd, library) {
  for (const char* name : kAttentionOperators) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&attend>());
  }
}

TORCH_LIBRARY_IMPL(attnops, AutocastCPU, library) {
  register_autocast<c10::DeviceType::CPU>(library);
}

TORCH_LIBRARY_IMPL(attnops, AutocastCUDA, library) {
  register_autocast<c10::DeviceType::CUDA>(library);
}

}  // namespace attnops::ops
