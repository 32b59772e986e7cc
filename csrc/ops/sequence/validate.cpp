#include <numeric>

#include "ops/common/argument_checks.h"
#include "ops/common/cuda/index_rule.h"
#include "ops/grid/declarations.h"

namespace attnops::ops::sequence {
namespace {

using at::Tensor;
using c10::SymInt;

/// The size of an axis counted from the end, and 1 where the tensor has too few.
SymInt size_from_end(const Tensor& tensor, int64_t axis) {
  return axis <= tensor.dim() ? tensor.sym_size(-axis) : SymInt(1);
}

void check_scalars(const Call& call) {
  const std::string& op = call.op;
  ATTNOPS_CHECK(op, call.score == "dot" || call.score == "cosine" || call.score == "additive",
                R"(score must be "dot", "cosine" or "additive", got "{}")", call.score);
  check_softmax_scalars(op, call.dropout_p, call.seed, call.scale, call.softcap);
  const int64_t left = call.window_left.value_or(0);
  ATTNOPS_CHECK(op, left >= 0, "window_left must be at least 0, or None for no bound, got {}",
                left);
  const int64_t right = call.window_right.value_or(0);
  ATTNOPS_CHECK(op, right >= 0, "window_right must be at least 0, or None for no bound, got {}",
                right);
  check_limit(op, "query_offset", call.query_offset, core::kMaxQueryOffset);
  ATTNOPS_CHECK(op, !call.precision || *call.precision == "int8",
                R"(precision must be None or "int8", got "{}")", value_text(call.precision));
}

/// Grids, programs and the ring keep to one dtype.
bool has_narrow_keys(const Call& call) {
  const at::ScalarType dtype = call.key.scalar_type();
  return call.query.scalar_type() == at::kFloat && (dtype == at::kBFloat16 || dtype == at::kHalf) &&
         call.op.starts_with("attention");
}

void check_types(const Call& call) {
  const std::string& op = call.op;
  const auto require = [&](std::string_view name, const Tensor& tensor, bool needed) {
    ATTNOPS_CHECK(op, tensor.defined() || !needed, "{} must be a tensor, got an undefined one",
                  name);
  };
  require("query", call.query, true);
  require("key", call.key, true);
  require("value", call.value, !call.is_weights());
  require("cu_seqlens_q", call.cu_seqlens_q, call.is_packed());
  require("cu_seqlens_k", call.cu_seqlens_k, call.is_packed());
  if (!has_narrow_keys(call)) {
    check_roles(call);
    return;
  }
  check_placement(op, "key", call.key, "query", call.query);
  if (call.value.defined()) {
    check_role(op, {"value", Role::Input}, call.value, "key", call.key);
  }
  check_roles(call, {&call.key, &call.value});
}

/// Query, key and value. Without a value, the key stands in for it.
struct Inputs {
  explicit Inputs(const Call& call)
      : tensors{&call.query, &call.key, call.is_weights() ? &call.key : &call.value} {}

  static constexpr std::array<std::string_view, 3> kNames = {"query", "key", "value"};
  std::array<const Tensor*, 3> tensors;
};

void broadcast_batch(const Call& call, const Inputs& inputs, Shapes& shapes) {
  int64_t rank = 0;
  for (const Tensor* tensor : inputs.tensors) {
    rank = std::max(rank, tensor->dim());
  }
  shapes.has_head_axis = rank >= 3;
  SymInt batches = 1;
  for (int64_t axis = rank; axis > 3; --axis) {
    SymInt size = 1;
    for (size_t n = 0; n < 3; ++n) {
      const SymInt own = size_from_end(*inputs.tensors[n], axis);
      if (is_known_equal(size, 1)) {
        size = own;
      }
      ATTNOPS_CHECK(call.op, broadcasts_to(own, size),
                    "{} must have batch axes that broadcast with the other inputs', got {} beside "
                    "query {} and key {}",
                    Inputs::kNames[n], shape_text(*inputs.tensors[n]), shape_text(call.query),
                    shape_text(call.key));
    }
    batches *= size;
    shapes.batch.push_back(size);
  }
  check_batch_axes(call.op, "query, key and value", shapes.batch);
  check_limit(call.op, "the batch size of query, key and value", batches, core::kMaxAxisSize);
}

void broadcast_heads(const Call& call, const Inputs& inputs, Shapes& shapes) {
  std::array<SymInt, 3> counts;
  for (size_t n = 0; n < 3; ++n) {
    const Tensor& tensor = *inputs.tensors[n];
    ATTNOPS_CHECK(call.op, !call.enable_gqa || tensor.dim() >= 3,
                  "with enable_gqa, {} must have at least 3 axes, got {}", Inputs::kNames[n],
                  shape_text(tensor));
    counts[n] = size_from_end(tensor, shapes.packed || shapes.on_grid ? 2 : 3);
  }
  shapes.heads = counts[0];
  for (size_t n = 1; n < 3; ++n) {
    const SymInt& count = counts[n];
    const auto describe = [&] {
      return fmt::format("got {} in {} {} for query {}", text(count), Inputs::kNames[n],
                         shape_text(*inputs.tensors[n]), shape_text(call.query));
    };
    ATTNOPS_CHECK(call.op, !is_known_equal(count, 0) || holds_equal(counts[0], 0),
                  "{} must have at least 1 head, {}", Inputs::kNames[n], describe());
    if (call.enable_gqa) {
      ATTNOPS_CHECK(call.op,
                    is_known_equal(count, shapes.heads) || holds_equal(shapes.heads % count, 0),
                    "with enable_gqa, the head count of {} must divide query's, {}, {}",
                    Inputs::kNames[n], text(shapes.heads), describe());
      continue;
    }
    if (is_known_equal(shapes.heads, 1)) {
      shapes.heads = count;
    }
    ATTNOPS_CHECK(call.op, broadcasts_to(count, shapes.heads),
                  "{} must have 1 or {} heads unless enable_gqa is set, {}", Inputs::kNames[n],
                  text(shapes.heads), describe());
  }
  shapes.key_heads = counts[1];
  shapes.value_heads = counts[2];
  if (is_known_equal(shapes.heads, 0)) {
    shapes.groups = 0;
  } else if (is_known_equal(counts[1], counts[2]) || is_known_equal(counts[2], 1)) {
    shapes.groups = counts[1];
  } else if (is_known_equal(counts[1], 1) || !call.enable_gqa) {
    shapes.groups = counts[2];
  } else {
    shapes.groups =
        std::lcm(counts[1].guard_int(__FILE__, __LINE__), counts[2].guard_int(__FILE__, __LINE__));
  }
}

Shapes infer_shapes(const Call& call) {
  const std::string& op = call.op;
  const Inputs inputs(call);
  Shapes shapes;
  shapes.packed = call.is_packed();
  shapes.on_grid = call.on_grid();
  ATTNOPS_CHECK(op, shapes.on_grid || (call.neighborhood.empty() && !call.key_mask.defined()),
                "neighborhood and key_mask must be None for this operator, got {} and {}",
                value_text(call.neighborhood), value_text(call.key_mask));
  for (size_t n = 0; n < 3 && !shapes.on_grid; ++n) {
    const Tensor& tensor = *inputs.tensors[n];
    ATTNOPS_CHECK(op, shapes.packed ? tensor.dim() == 3 : tensor.dim() >= 2,
                  "{} must have {}, got {}", Inputs::kNames[n],
                  shapes.packed ? "3 axes (tokens, heads, depth)" : "at least 2 axes",
                  shape_text(tensor));
  }
  if (shapes.on_grid) {
    shapes.batch = grid::validate(call);
    shapes.has_head_axis = true;
  } else {
    broadcast_batch(call, inputs, shapes);
  }
  broadcast_heads(call, inputs, shapes);
  const int64_t row_axis = shapes.packed ? 0 : -2;
  const Tensor& value = *inputs.tensors[2];
  shapes.queries = shapes.on_grid ? SymInt(1) : call.query.sym_size(row_axis);
  shapes.keys = shapes.on_grid ? SymInt(1) : call.key.sym_size(row_axis);
  shapes.depth = call.query.sym_size(-1);
  shapes.value_depth = call.is_weights() ? SymInt(0) : value.sym_size(-1);
  ATTNOPS_CHECK(op, holds_equal(call.key.sym_size(-1), shapes.depth),
                "key must have query's last size, {}, got {}", text(shapes.depth),
                shape_text(call.key));
  ATTNOPS_CHECK(op, shapes.on_grid || holds_equal(value.sym_size(row_axis), shapes.keys),
                "value must have key's length, {}, got {} in {}", text(shapes.keys),
                text(value.sym_size(row_axis)), shape_text(value));
  check_limit(op, "the head count of query", shapes.heads, core::kMaxAxisSize);
  check_limit(op, "the length of query", shapes.queries, core::kMaxAxisSize);
  check_limit(op, "the length of key", shapes.keys, core::kMaxAxisSize);
  ATTNOPS_CHECK(op, shapes.has_head_axis || !call.average_heads,
                "average_heads needs inputs with a head axis, got query {}",
                shape_text(call.query));
  return shapes;
}

void check_mask(const Call& call, const Shapes& shapes) {
  const c10::SymDimVector full = shapes.sizes(shapes.heads, shapes.queries, shapes.keys);
  bool fits = call.attn_mask.dim() <= std::ssize(full);
  for (int64_t axis = 1; fits && axis <= call.attn_mask.dim(); ++axis) {
    fits = broadcasts_to(call.attn_mask.sym_size(-axis), full[full.size() - axis]);
  }
  ATTNOPS_CHECK(call.op, fits, "attn_mask must broadcast to {}, got {}",
                text(c10::SymIntArrayRef(full)), shape_text(call.attn_mask));
}

void check_batch_and_head_axes(const Call& call, const Shapes& shapes, std::string_view name) {
  ATTNOPS_CHECK(call.op, shapes.packed || shapes.on_grid || shapes.batch.size() == 1,
                "{} needs 4-D inputs (B, H, L, D), got query {}", name, shape_text(call.query));
}

void check_head_parameters(const Call& call, const Shapes& shapes) {
  const std::string& op = call.op;
  const Tensor& weight = call.score_weight;
  ATTNOPS_CHECK(op, weight.defined() || call.score != "additive",
                R"(score "additive" needs a score_weight, got None)");
  if (weight.defined()) {
    ATTNOPS_CHECK(op, call.score == "additive",
                  R"(score_weight is only for score "additive", got {} with score "{}")",
                  shape_text(weight), call.score);
    if (weight.dim() == 2) {
      check_batch_and_head_axes(call, shapes, "a score_weight per head");
    }
    check_score_weight(op, weight, shapes.heads, shapes.depth);
  }
  if (const Tensor& bias = call.relative_bias; bias.defined() && shapes.on_grid) {
    grid::validate_bias(call, shapes);
  } else if (bias.defined()) {
    check_batch_and_head_axes(call, shapes, "relative_bias");
    ATTNOPS_CHECK(op,
                  bias.dim() == 2 && broadcasts_to(bias.sym_size(0), shapes.heads) &&
                      holds_equal(bias.sym_size(1) % 2, 1),
                  "relative_bias must have shape [{} or 1, 2R+1], got {}", text(shapes.heads),
                  shape_text(bias));
  }
  if (const Tensor& slopes = call.alibi_slopes; slopes.defined()) {
    check_batch_and_head_axes(call, shapes, "alibi_slopes");
    ATTNOPS_CHECK(op, slopes.dim() == 1 && holds_equal(slopes.sym_size(0), shapes.heads),
                  "alibi_slopes must have shape [{}], got {}", text(shapes.heads),
                  shape_text(slopes));
  }
}

void check_length_shapes(const Call& call, const Shapes& shapes) {
  const auto check_lengths = [&](std::string_view name, const Tensor& lengths) {
    if (lengths.defined()) {
      ATTNOPS_CHECK(call.op, !shapes.packed, "{} is not an option of this operator", name);
      check_batch_and_head_axes(call, shapes, name);
      ATTNOPS_CHECK(
          call.op, lengths.dim() == 1 && holds_equal(lengths.sym_size(0), shapes.batch[0]),
          "{} must have shape [{}], got {}", name, text(shapes.batch[0]), shape_text(lengths));
    }
  };
  check_lengths("query_lengths", call.query_lengths);
  check_lengths("key_lengths", call.key_lengths);
  if (shapes.packed) {
    ATTNOPS_CHECK(call.op,
                  call.cu_seqlens_q.dim() == 1 && holds(call.cu_seqlens_q.sym_size(0).sym_ge(1)),
                  "cu_seqlens_q must have shape [B+1], got {}", shape_text(call.cu_seqlens_q));
    ATTNOPS_CHECK(call.op,
                  holds_equal_sizes(call.cu_seqlens_k.sym_sizes(), call.cu_seqlens_q.sym_sizes()),
                  "cu_seqlens_k must have the shape of cu_seqlens_q, {}, got {}",
                  shape_text(call.cu_seqlens_q), shape_text(call.cu_seqlens_k));
  }
}

void check_max_length(std::string_view op, char side, int64_t max_length) {
  ATTNOPS_CHECK(op, max_length >= 0, "max_seqlen_{} must be at least 0, got {}", side, max_length);
}

void check_starts(const Call& call, char side, const core::Lengths& starts, int64_t batches,
                  int64_t tokens, int64_t max_length) {
  const std::string& op = call.op;
  check_max_length(op, side, max_length);
  ATTNOPS_CHECK(op, starts[0] == 0, "cu_seqlens_{} must start at 0, got {}", side, starts[0]);
  for (int64_t index = 1; index <= batches; ++index) {
    const int64_t before = starts[index - 1];
    const int64_t end = starts[index];
    ATTNOPS_CHECK(op, end >= before, "cu_seqlens_{} must not fall, got {} after {} at index {}",
                  side, end, before, index);
    ATTNOPS_CHECK(op, end <= tokens,
                  "cu_seqlens_{} must not exceed the {} tokens, got {} at index {}", side, tokens,
                  end, index);
    ATTNOPS_CHECK(op, end - before <= max_length,
                  "cu_seqlens_{0} must rise by at most max_seqlen_{0}, {1}, got a length of {2} "
                  "for sequence {3}",
                  side, max_length, end - before, index - 1);
  }
}

}  // namespace

c10::SymDimVector Shapes::sizes(const SymInt& head_count, const SymInt& rows,
                                const SymInt& columns) const {
  if (packed) {
    return {rows, head_count, columns};
  }
  c10::SymDimVector result = batch;
  if (has_head_axis) {
    result.push_back(head_count);
  }
  on_grid ? result.append({columns}) : result.append({rows, columns});
  return result;
}

Shapes Family::validate(const Call& call) {
  check_scalars(call);
  check_types(call);
  Shapes shapes = infer_shapes(call);
  if (call.attn_mask.defined()) {
    check_mask(call, shapes);
  }
  check_head_parameters(call, shapes);
  check_length_shapes(call, shapes);
  return shapes;
}

void Family::check_above_autograd(const Call& call) {
  for_each_tensor(call, [&](const Declaration& declared, const Tensor& tensor) {
    ATTNOPS_CHECK(
        call.op, declared.role != Role::Fixed || !tensor.defined() || !tensor.requires_grad(),
        "{} must not require a gradient, got requires_grad=True{}", declared.name,
        &tensor == &call.alibi_slopes ? "; relative_bias is the bias that can be learned" : "");
  });
}

void Family::check_differentiable(const Call& call) {
  ATTNOPS_CHECK(call.op, !call.precision,
                R"(precision must be None in a call that records a gradient, got "{}". It is for )"
                "inference, so turn gradients off, as with torch.no_grad()",
                value_text(call.precision));
}

void validate_lengths(const Call& call, const core::Problem& problem) {
  if (problem.packed()) {
    check_starts(call, 'q', problem.query_starts, problem.batches, call.query.size(0),
                 call.max_seqlen_q.expect_int());
    check_starts(call, 'k', problem.key_starts, problem.batches, call.key.size(0),
                 call.max_seqlen_k.expect_int());
  }
  const auto check_range = [&](std::string_view name, const core::Lengths& lengths, int64_t most) {
    for (int64_t batch = 0; lengths && batch < problem.batches; ++batch) {
      ATTNOPS_CHECK(call.op, lengths[batch] >= 0 && lengths[batch] <= most,
                    "{} must be between 0 and {}, got {} at index {}", name, most, lengths[batch],
                    batch);
    }
  };
  check_range("query_lengths", problem.query_lengths, problem.queries);
  check_range("key_lengths", problem.key_lengths, problem.keys);
}

void validate_for_cuda(const Call& call, const core::Problem& problem, CudaCall& gpu) {
  check_max_length(call.op, 'q', call.max_seqlen_q.expect_int());
  check_max_length(call.op, 'k', call.max_seqlen_k.expect_int());
  const auto check = [&](std::string_view what, int64_t value, int64_t limit) {
    ATTNOPS_CHECK(call.op, value <= limit, "on CUDA, {} must be at most {}, got {}", what, limit,
                  value);
  };
  check("the last size of query and key", problem.depth, cuda::kMaxHeadSize);
  check("the last size of value", problem.value_depth, cuda::kMaxHeadSize);
  check("the R of relative_bias", problem.relative_radius, cuda::kMaxRelativeRadius);
  if (problem.on_grid()) {
    const core::Neighborhood& grid = problem.neighborhood;
    check("the pixels of a sample", grid.pixel_stride(0) * grid.axes[0].size, cuda::kMaxPixels);
    check("the size of relative_bias",
          call.relative_bias.defined() ? call.relative_bias.numel() : 0, INT32_MAX);
  }
  const auto of_starts = [&](char side, const core::Lengths& starts, int64_t tokens,
                             const SymInt& max_length) {
    return index_rule({starts, problem.batches + 1, tokens, max_length.expect_int()},
                      "attnops::{0}: cu_seqlens_{1} must rise from 0 to at most the {2} tokens, by "
                      "at most max_seqlen_{1}, {3}, at a time",
                      call.op, side, tokens, max_length.expect_int());
  };
  const auto of_lengths = [&](std::string_view name, const core::Lengths& lengths, int64_t most) {
    return index_rule({lengths, lengths ? problem.batches : 0, most},
                      "attnops::{}: {} must be between 0 and {}", call.op, name, most);
  };
  if (problem.packed()) {
    gpu.kernels.assert_rules(
        gpu, of_starts('q', problem.query_starts, problem.query_tokens, call.max_seqlen_q),
        of_starts('k', problem.key_starts, problem.key_tokens, call.max_seqlen_k));
  } else if (problem.query_lengths || problem.key_lengths) {
    gpu.kernels.assert_rules(gpu,
                             of_lengths("query_lengths", problem.query_lengths, problem.queries),
                             of_lengths("key_lengths", problem.key_lengths, problem.keys));
  }
}

core::Score score_of(const Call& call) {
  if (call.score == "dot") {
    return core::Score::Dot;
  }
  return call.score == "cosine" ? core::Score::Cosine : core::Score::Additive;
}

core::Window window_of(const Call& call) {
  const auto bound = [](const std::optional<int64_t>& keys) {
    return std::min(keys.value_or(core::kUnbounded), core::kUnbounded);
  };
  return {bound(call.window_left), call.is_causal ? 0 : bound(call.window_right),
          call.query_offset.expect_int(), call.align_end};
}

}  // namespace attnops::ops::sequence
