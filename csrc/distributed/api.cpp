// The functions of attnops/distributed.h, their autograd, and the operators that Python calls.
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "distributed/agreement.h"
#include "distributed/passes.h"
#include "ops/autocast.h"
#include "ops/check.h"
#include "ops/saved_call.h"

namespace attnops::distributed {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using OptionalTensor = std::optional<at::Tensor>;

struct SavedRing : torch::CustomClassHolder {
  explicit SavedRing(Ring saved) : ring(std::move(saved)) {}
  Ring ring;
};

struct RingAttention : torch::autograd::Function<RingAttention> {
  /// The tensors repeat the call's, since autograd only finds those that are arguments.
  static at::Tensor forward(AutogradContext* context, const OptionalTensor&, const OptionalTensor&,
                            const OptionalTensor&, const OptionalTensor&, const OptionalTensor&,
                            const OptionalTensor&, const ops::Call& call, const Ring& ring) {
    const ops::ForwardOutputs outputs = ring_forward(ring, call);
    ops::save_call(context, call, outputs);
    context->saved_data["ring"] = c10::IValue::make_capsule(c10::make_intrusive<SavedRing>(ring));
    return outputs.out;
  }

  static variable_list backward(AutogradContext* context, const variable_list& given) {
    ATTNOPS_CHECK("ring_attention", !at::GradMode::is_enabled(),
                  "there is no second derivative, so create_graph must be false, got true");
    ops::BackwardCall whole = ops::restore_call(context);
    whole.out_gradient = given[0];
    const auto saved =
        c10::static_intrusive_pointer_cast<SavedRing>(context->saved_data["ring"].toCapsule());
    const ops::InputGradients totals = ring_backward(saved->ring, whole);
    variable_list gradients(totals.begin(), totals.end());
    gradients.resize(totals.size() + 2);
    return gradients;
  }
};

at::Tensor attend_in_ring(ops::Call call, const c10::intrusive_ptr<c10d::ProcessGroup>& group,
                          Layout layout) {
  call.op = "ring_attention";
  ATTNOPS_CHECK(call.op, group, "group must be a process group, got a null pointer");
  for (const c10::DeviceType device : {at::kCPU, at::kCUDA}) {
    if (at::autocast::is_autocast_enabled(device)) {
      ops::cast_for_autocast(call, device);
    }
  }
  if (call.dropout_p > 0 && call.query.defined()) {
    call.seed = at::randint(INT64_MAX, {1}, call.query.options().dtype(at::kLong));
  }
  const Ring ring{group, Plan(call, agree(*group, call, layout), layout)};
  return std::apply(
      [&](auto... field) {
        return RingAttention::apply(OptionalTensor(call.*field)..., call, ring);
      },
      ops::kDifferentiable);
}

Layout layout_of(bool is_zigzag) {
  return is_zigzag ? Layout::kZigzag : Layout::kContiguous;
}

void ring_operator(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  static const c10::OperatorHandle attention = ops::find_operator("attnops::attention");
  std::string group_name;
  bool is_zigzag = false;
  torch::jit::pop(*stack, group_name, is_zigzag);
  ops::Call call = ops::pop_public_call(*stack, attention.schema());
  stack->emplace_back(attend_in_ring(std::move(call), c10d::resolve_process_group(group_name),
                                     layout_of(is_zigzag)));
}

}  // namespace

at::Tensor slice_positions(int64_t length, int64_t rank, int64_t ranks, Layout layout) {
  constexpr int64_t kMostRanks = 1 << 24;
  ATTNOPS_CHECK("slice_positions", length >= 0, "length must be at least 0, got {}", length);
  ATTNOPS_CHECK("slice_positions", 0 <= rank && rank < ranks && ranks <= kMostRanks,
                "there must be 0 <= rank < ranks <= {}, got rank {} of {}", kMostRanks, rank,
                ranks);
  std::vector<int64_t> lengths(ranks, length / ranks);
  std::fill_n(lengths.begin(), length % ranks, length / ranks + 1);
  const std::vector<Piece> pieces = lay_out(lengths, layout)[rank];
  at::Tensor positions = at::arange(lengths[rank], at::kLong);
  for (const Piece& piece : pieces) {
    positions.slice(0, piece.rows.begin, piece.rows.end).add_(piece.shift);
  }
  return positions;
}

at::Tensor ring_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const c10::intrusive_ptr<c10d::ProcessGroup>& group,
                          const AttentionOptions& options, Layout layout) {
  return attend_in_ring(ops::call_with("ring_attention", query, key, value, options), group,
                        layout);
}

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string schema =
      "_ring_attention(" + ops::attention_arguments() + ", str group_name, bool zigzag) -> Tensor";
  library.def(torch::schema(schema.c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
              torch::CppFunction::makeFromBoxedFunction<&ring_operator>());
  library.def("_slice_positions(int length, int rank, int ranks, bool zigzag) -> Tensor",
              [](int64_t length, int64_t rank, int64_t ranks, bool is_zigzag) {
                return slice_positions(length, rank, ranks, layout_of(is_zigzag));
              });
}

}  // namespace attnops::distributed
