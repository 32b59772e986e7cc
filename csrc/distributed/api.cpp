// The functions of attnops/distributed.h, their autograd, and the operators that Python calls.
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "distributed/agreement.h"
#include "distributed/precision.h"
#include "ops/common/operators.h"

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
  static at::Tensor forward(AutogradContext* context, const sequence::Call& call, const Ring& ring,
                            const Inputs&...) {
    const sequence::Results outputs = ring_forward(ring, call);
    ops::save_record(context, sequence::Backward{call, outputs.out, outputs.softmax});
    context->saved_data["ring"] = c10::IValue::make_capsule(c10::make_intrusive<SavedRing>(ring));
    return outputs.out;
  }

  static variable_list backward(AutogradContext* context, const variable_list& given) {
    ATTNOPS_CHECK("ring_attention", !at::GradMode::is_enabled(),
                  "there is no second derivative, so create_graph must be false, got true");
    auto whole = ops::restore_record<sequence::Backward>(context);
    whole.wanted = ops::wanted_inputs(context, ops::inputs_of(whole.call));
    whole.out_gradient = given[0];
    const auto saved =
        c10::static_intrusive_pointer_cast<SavedRing>(context->saved_data["ring"].toCapsule());
    const ops::Tensors totals = accurate_ring_backward(saved->ring, whole);
    variable_list gradients(2);  // for `call` and `ring`
    gradients.insert(gradients.end(), totals.begin(), totals.end());
    return gradients;
  }
};

at::Tensor attend_in_ring(sequence::Call call, const c10::intrusive_ptr<c10d::ProcessGroup>& group,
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
  const Ring ring{group, Plan(sequence::window_of(call), slices, layout)};
  // The inputs repeat the call's, since autograd only finds the tensors that are arguments.
  const auto apply = [&](auto... input) {
    return RingAttention::apply(call, ring, std::optional<at::Tensor>(call.*input)...);
  };
  return std::apply(apply, ops::kInputs<sequence::Call>).to(dtype);
}

Layout layout_of(bool is_zigzag) {
  return is_zigzag ? Layout::kZigzag : Layout::kContiguous;
}

#define ATTNOPS_RING_ARGUMENTS(ROW)        \
  ROW(std::string, group_name, {}, Scalar) \
  ROW(bool, zigzag, false, Scalar)

struct RingArguments {
  sequence::Call call;
  ATTNOPS_RECORD(RingArguments, ATTNOPS_RING_ARGUMENTS)
};

const ops::Signature<RingArguments>& ring_signature() {
  static const ops::Operator<RingArguments> op("_ring_attention");
  return op.signature;
}

void ring_operator(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  RingArguments given = ring_signature().pop(*stack);
  stack->emplace_back(attend_in_ring(std::move(given.call),
                                     c10d::resolve_process_group(given.group_name),
                                     layout_of(given.zigzag)));
}

}  // namespace

bool ring_takes(std::string_view name) {
  // The schema has these three, but a ring has no use for them.
  const bool is_refused = name == "attn_mask" || name == "query_lengths" || name == "key_lengths";
  return name == "seed" || (ring_signature().takes(name) && !is_refused);
}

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
  return attend_in_ring(sequence::call_with(query, key, value, options), group, layout);
}

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const char* const schema =
      "_ring_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
      "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False, "
      "str score=\"dot\", Tensor? score_weight=None, float? softcap=None, int? window_left=None, "
      "int? window_right=None, bool align_end=False, Tensor? relative_bias=None, "
      "Tensor? alibi_slopes=None, SymInt query_offset=0, Tensor? query_lengths=None, "
      "Tensor? key_lengths=None, str group_name, bool zigzag) -> Tensor";
  library.def(torch::schema(schema, c10::AliasAnalysisKind::CONSERVATIVE),
              torch::CppFunction::makeFromBoxedFunction<&ring_operator>());
  library.def("_slice_positions(int length, int rank, int ranks, bool zigzag) -> Tensor",
              [](int64_t length, int64_t rank, int64_t ranks, bool is_zigzag) {
                return slice_positions(length, rank, ranks, layout_of(is_zigzag));
              });
}

}  // namespace attnops::distributed
