// The functions of attnops/distributed.h, their autograd, and the operators that Python calls.
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "distributed/agreement.h"
#include "distributed/precision.h"
#include "ops/autocast.h"
#include "ops/check.h"
#include "ops/saved_call.h"
#include "ops/schemas.h"

namespace attnops::distributed {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct SavedRing : torch::CustomClassHolder {
  explicit SavedRing(Ring saved) : ring(std::move(saved)) {}
  Ring ring;
};

struct RingAttention : torch::autograd::Function<RingAttention> {
  template <class... Inputs>
  static at::Tensor forward(AutogradContext* context, const ops::Call& call, const Ring& ring,
                            const Inputs&...) {
    const ops::ForwardOutputs outputs = ring_forward(ring, call);
    ops::save_call(context, call, {outputs.out, outputs.softmax});
    context->saved_data["ring"] = c10::IValue::make_capsule(c10::make_intrusive<SavedRing>(ring));
    return outputs.out;
  }

  static variable_list backward(AutogradContext* context, const variable_list& given) {
    ATTNOPS_CHECK("ring_attention", !at::GradMode::is_enabled(),
                  "there is no second derivative, so create_graph must be false, got true");
    ops::BackwardCall whole = ops::restore_backward_call(context);
    whole.out_gradient = given[0];
    const auto saved =
        c10::static_intrusive_pointer_cast<SavedRing>(context->saved_data["ring"].toCapsule());
    const ops::InputGradients totals = accurate_ring_backward(saved->ring, whole);
    variable_list gradients(2);  // for `call` and `ring`
    gradients.insert(gradients.end(), totals.begin(), totals.end());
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
  ops::draw_seed(call);
  const std::vector<SliceLengths> slices = agree(*group, call, layout);
  const at::ScalarType dtype = call.query.scalar_type();
  widen_for_parameters(call);
  const Ring ring{group, Plan(ops::window_of(call), slices, layout)};
  // The inputs repeat the call's, since autograd only finds the tensors that are arguments.
  const auto apply = [&](auto... input) {
    return RingAttention::apply(call, ring, std::optional<at::Tensor>(call.*input)...);
  };
  return std::apply(apply, ops::kDifferentiable).to(dtype);
}

Layout layout_of(bool is_zigzag) {
  return is_zigzag ? Layout::kZigzag : Layout::kContiguous;
}

void ring_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const ops::Signature signature(op.schema());
  const std::string group_name =
      signature.argument(*stack, signature.place_of("group_name")).toStringRef();
  const bool is_zigzag = signature.argument(*stack, signature.place_of("zigzag")).toBool();
  ops::Call call = signature.pop(*stack);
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
  library.def(torch::schema(ops::ring_schema().c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
              torch::CppFunction::makeFromBoxedFunction<&ring_operator>());
  library.def("_slice_positions(int length, int rank, int ranks, bool zigzag) -> Tensor",
              [](int64_t length, int64_t rank, int64_t ranks, bool is_zigzag) {
                return slice_positions(length, rank, ranks, layout_of(is_zigzag));
              });
}

}  // namespace attnops::distributed
