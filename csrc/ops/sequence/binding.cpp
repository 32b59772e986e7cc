#include "ops/sequence/binding.h"

#include "ops/common/formulas.h"
#include "ops/grid/declarations.h"

namespace attnops::ops::sequence {
namespace {

at::Tensor as_column(const at::Tensor& rows) {
  return rows.defined() && rows.numel() > 0 ? rows.unsqueeze(-1) : at::Tensor();
}

}  // namespace

BoundCall::BoundCall(const Call& call, const Shapes& shapes)
    : view_(shapes.on_grid ? ViewMaker::on_grid(C10_AS_INTARRAYREF_SLOW(shapes.batch))
                           : ViewMaker(C10_AS_INTARRAYREF_SLOW(shapes.batch), shapes.packed)),
      is_weights_(call.is_weights()),
      average_heads_(call.average_heads),
      sum_type_(accumulation_type(call.query.scalar_type())) {
  problem.batch_shape = view_.batch_shape();
  problem.batches = shapes.packed ? call.cu_seqlens_q.size(0) - 1 : view_.batches();
  problem.heads = shapes.heads.expect_int();
  problem.queries = shapes.queries.expect_int();
  problem.keys = shapes.keys.expect_int();
  problem.depth = shapes.depth.expect_int();
  problem.value_depth = shapes.value_depth.expect_int();
  if (problem.heads > 0) {
    problem.heads_per_key_head = problem.heads / shapes.key_heads.expect_int();
    problem.heads_per_value_head = problem.heads / shapes.value_heads.expect_int();
    problem.group = problem.heads / shapes.groups.expect_int();
  }
  problem.query = view_(call.query);
  problem.key = view_(call.key);
  problem.value = view_(call.value);
  problem.mask = view_(call.attn_mask);

  problem.score = score_of(call);
  problem.scale = scale_of(call, problem.depth);
  if (call.softcap) {
    // Beyond these, the cap or its inverse is no float, and a further change has no effect.
    problem.softcap = sum_type_ == at::kFloat ? std::clamp(*call.softcap, 1e-30, 1e30)
                                              : std::clamp(*call.softcap, 1e-290, 1e290);
  }
  if (call.score_weight.defined()) {
    problem.score_weight = bind_table(call.score_weight, call.score_weight.dim() == 2);
  }
  if (call.relative_bias.defined()) {
    const at::Tensor table = call.relative_bias.flatten(1);
    problem.relative_bias = bind_table(table, table.size(0) != 1);
    problem.relative_radius = table.size(1) / 2;
  }
  if (call.alibi_slopes.defined()) {
    problem.alibi_slopes = bind_table(call.alibi_slopes.unsqueeze(1), true);
  }

  problem.window = window_of(call);
  problem.query_lengths = bind_lengths(call.query_lengths);
  problem.key_lengths = bind_lengths(call.key_lengths);
  if (shapes.packed) {
    problem.query_starts = bind_lengths(call.cu_seqlens_q);
    problem.key_starts = bind_lengths(call.cu_seqlens_k);
    problem.query_tokens = problem.queries;
    problem.key_tokens = problem.keys;
  }

  if (shapes.on_grid) {
    problem.neighborhood = grid::neighborhood_of(call);
    problem.key_mask = view_(as_column(as_column(call.key_mask)));
  }

  problem.allows_int8 = call.precision.has_value();
  problem.dropout_p = call.dropout_p;
  problem.seed = call.seed.defined() ? call.seed.const_data_ptr<int64_t>() : nullptr;
}

core::HeadTable BoundCall::bind_table(const at::Tensor& table, bool row_per_head) {
  const at::Tensor& converted = tables_.emplace_back(table.to(sum_type_).contiguous());
  return {converted.const_data_ptr(), row_per_head ? converted.size(1) : 0};
}

core::View BoundCall::out_view(const at::Tensor& out) const {
  return view_(average_heads_ ? out.unsqueeze(-3) : out);
}

core::Results BoundCall::results(const Results& outputs) const {
  return {out_view(outputs.out), view_(as_column(outputs.lse)), view_(outputs.softmax), is_weights_,
          average_heads_};
}

core::Gradients BoundCall::gradients(const at::Tensor& out_gradient, const at::Tensor& lse_gradient,
                                     const Tensors& inputs) const {
  const auto of = [&](TensorMember input) -> const at::Tensor& {
    return inputs.at(gradient_index(input));
  };
  const auto elements = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.numel() : 0;
  };
  const auto doubles = [&](const at::Tensor& tensor) {
    return elements(tensor) > 0 ? tensor.mutable_data_ptr<double>() : nullptr;
  };
  return {.out = out_view(out_gradient),
          .lse = view_(as_column(lse_gradient)),
          .query = view_(of(&Call::query)),
          .key = view_(of(&Call::key)),
          .value = view_(of(&Call::value)),
          .mask = view_(of(&Call::attn_mask)),
          .mask_elements = elements(of(&Call::attn_mask)),
          .score_weight = doubles(of(&Call::score_weight)),
          .score_weight_elements = elements(of(&Call::score_weight)),
          .relative_bias = doubles(of(&Call::relative_bias)),
          .relative_bias_elements = elements(of(&Call::relative_bias))};
}

}  // namespace attnops::ops::sequence
