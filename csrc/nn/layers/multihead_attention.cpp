// The parameters, and attention over whole sequences. cached_attention.cpp has the rest.
#include "attnops/nn/multihead_attention.h"

#include <torch/nn/init.h>

#include <cmath>
#include <limits>
#include <mutex>
#include <utility>
#include <vector>

#include "attnops/attention.h"
#include "nn/checks.h"
#include "nn/layers/adapters.h"
#include "nn/layers/flex_options.h"
#include "nn/layers/head_layout.h"
#include "nn/layers/options.h"
#include "nn/layers/packed_linear.h"
#include "nn/layers/positions.h"
#include "nn/parts.h"
#include "nn/weights/packed_weights.h"
#include "torch_internals/tracing.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kAttentionChecks("MultiheadAttention");
constexpr std::array kPartNames{"query", "key", "value"};

/// One mask for the operator, from AttentionMasks' two.
at::Tensor dense_mask(const AttentionMasks& masks, const std::array<int64_t, 4>& scores_shape) {
  const at::Tensor& pairs = masks.attn_mask();
  if (pairs.defined()) {
    // At rank 3, some would mean (B, L, S) and others (H, L, S).
    kAttentionChecks.require(
        (pairs.dim() == 2 || pairs.dim() == 4) && at::is_expandable_to(pairs.sizes(), scores_shape),
        "attn_mask must have rank 2 or 4 and broadcast to (batch, heads, queries, keys) = ",
        at::IntArrayRef(scores_shape), ", got shape ", pairs.sizes());
    kAttentionChecks.require(pairs.is_floating_point() || pairs.scalar_type() == at::kBool,
                             "attn_mask must be bool or floating point, got ", pairs.scalar_type());
  }
  if (!masks.key_mask().defined()) {
    return pairs;
  }
  at::Tensor keys = masks.key_mask().unsqueeze(1).unsqueeze(1);
  if (!pairs.defined()) {
    return keys;
  }
  kAttentionChecks.device({"attn_mask", pairs}, keys.device(), "key");
  return pairs.is_floating_point()
             ? at::where(keys, pairs, -std::numeric_limits<double>::infinity())
             : keys.logical_and(pairs);
}

at::Tensor attend_at_precision(const detail::HoldsPackedWeights& owner,
                               const std::array<at::Tensor, 3>& heads,
                               const AttentionOptions& options, const AttentionMasks& masks) {
  const auto part = [&](size_t index) { return detail::narrowed(owner, heads.at(index)); };
  if (!masks.score_mod() && !masks.block_mask()) {
    return detail::widened(owner, attention(part(0), part(1), part(2), options), heads[0]);
  }
  kAttentionChecks.require(options.score() == "dot",
                           "score must be \"dot\" beside a score_mod or a block_mask, got ",
                           options.score());
  const FlexOptions flex = detail::flex_options(options, masks);
  const auto clean = [&](size_t index) {
    return detail::with_zero_padding(part(index),
                                     index == 0 ? options.query_lengths() : options.key_lengths());
  };
  return detail::widened(owner, flex_attention(clean(0), clean(1), clean(2), flex), heads[0]);
}

}  // namespace

/// The operator's arguments. The heads are (B, heads, length, D).
struct MultiheadAttentionImpl::Prepared {
  Parts heads;
  AttentionOptions options;
};

MultiheadAttentionImpl::MultiheadAttentionImpl(MultiheadAttentionOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  MultiheadAttentionImpl::reset();
}

void MultiheadAttentionImpl::reset() {
  packed_weights.reset();
  detail::check_options(kAttentionChecks, options);
  const detail::HeadLayout layout(options);
  const int64_t heads = options.num_heads();
  const int64_t rows = layout.outputs[0] + layout.outputs[1] + layout.outputs[2];
  const auto add_matrix = [&](const char* name, int64_t outputs, int64_t inputs) {
    return torch::nn::init::xavier_uniform_(
        register_parameter(name, torch::empty({outputs, inputs})));
  };

  if (layout.has_one_input_width()) {
    in_proj_weight = add_matrix("in_proj_weight", rows, options.embed_dim());
  } else {
    q_proj_weight = add_matrix("q_proj_weight", layout.outputs[0], layout.inputs[0]);
    k_proj_weight = add_matrix("k_proj_weight", layout.outputs[1], layout.inputs[1]);
    v_proj_weight = add_matrix("v_proj_weight", layout.outputs[2], layout.inputs[2]);
  }
  out_proj = register_module(
      "out_proj",
      torch::nn::Linear(
          torch::nn::LinearOptions(layout.outputs[0], options.embed_dim()).bias(options.bias())));
  if (options.bias()) {
    in_proj_bias = register_parameter("in_proj_bias", torch::zeros({rows}));
    torch::nn::init::zeros_(out_proj->bias);
  }
  if (options.score() == "additive") {
    score_weight = register_parameter(
        "score_weight", torch::randn({heads, layout.head_dim}) / std::sqrt(layout.head_dim));
  }

  const RelativePositionOptions& positions = options.positions();
  if (positions.kind() == RelativePositions::kClipped) {
    relative_bias = register_parameter("relative_bias",
                                       torch::zeros({heads, 2 * positions.max_distance() + 1}));
  } else if (positions.kind() == RelativePositions::kBuckets) {
    relative_bias =
        register_parameter("relative_bias", torch::zeros({heads, positions.num_buckets()}));
  }
  position_table_.reset();
  if (options.qk_norm_eps()) {
    q_norm_weight = register_parameter("q_norm_weight", torch::ones({layout.head_dim}));
    k_norm_weight = register_parameter("k_norm_weight", torch::ones({layout.head_dim}));
  }
  detail::register_anew(*this, lora);
}

void MultiheadAttentionImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::MultiheadAttention(";
  detail::print_options(stream, options);
  stream << ")";
}

at::Tensor MultiheadAttentionImpl::forward(const at::Tensor& query, const at::Tensor& key,
                                           const at::Tensor& value, const AttentionMasks& masks) {
  auto [heads, call] = prepare({query, key, value}, masks);
  // The result is laid out like the query, so merging the heads copies nothing.
  const at::Tensor attended = attend_at_precision(*this, heads, call.dropout_p(dropout_p()), masks);
  return project_output(attended.transpose(1, 2).flatten(2));
}

Attended MultiheadAttentionImpl::forward_with_weights(const at::Tensor& query,
                                                      const at::Tensor& key,
                                                      const at::Tensor& value,
                                                      const AttentionMasks& masks,
                                                      bool average_heads) {
  kAttentionChecks.require(!masks.score_mod() && !masks.block_mask(),
                           "forward_with_weights takes no score_mod and no block_mask, got a ",
                           masks.score_mod() ? "score_mod" : "block_mask");
  auto [heads, call] = prepare({query, key, value}, masks);
  const at::Tensor weights = attention_weights(heads[0], heads[1], call, average_heads);
  const at::Tensor attended = attend_at_precision(*this, heads, call.dropout_p(dropout_p()), masks);
  return {project_output(attended.transpose(1, 2).flatten(2)), weights};
}

at::Tensor MultiheadAttentionImpl::forward_packed(const at::Tensor& query, const at::Tensor& key,
                                                  const at::Tensor& value, const Packing& queries,
                                                  const Packing& keys, bool is_causal) {
  check_inputs({query, key, value}, /*are_packed=*/true);
  const auto check_packing = [&](const char* name, const Packing& packing) {
    const at::Tensor& lengths = packing.cumulative_lengths;
    kAttentionChecks.indices({name, lengths}, "(batch + 1)", {"query", query});
    kAttentionChecks.require(lengths.numel() > 0, name, " must start with 0, got no elements");
  };
  check_packing("queries.cumulative_lengths", queries);
  check_packing("keys.cumulative_lengths", keys);

  auto [q, k, v] = project({query, key, value});
  if (options.positions().kind() == RelativePositions::kRotary) {
    const auto rotate = [&](const at::Tensor& heads, const Packing& packing) {
      return detail::rotate_by_position(
          heads, detail::packed_positions(packing.cumulative_lengths, heads), options.positions());
    };
    q = rotate(q, queries);
    k = rotate(k, keys);
  }
  // A trace may later meet longer sequences.
  const auto bound = [](const Packing& packing) {
    return torch_internals::is_tracing() ? std::numeric_limits<int32_t>::max() : packing.max_length;
  };
  const at::Tensor attended = attention_packed(
      detail::narrowed(*this, q), detail::narrowed(*this, k), detail::narrowed(*this, v),
      queries.cumulative_lengths, keys.cumulative_lengths, bound(queries), bound(keys),
      operator_options(q).dropout_p(dropout_p()).is_causal(is_causal));
  return project_output(detail::widened(*this, attended, q).flatten(1));
}

MultiheadAttentionImpl::Prepared MultiheadAttentionImpl::prepare(
    const Parts& inputs, const AttentionMasks& masks) const {
  check_inputs(inputs, /*are_packed=*/false);
  const auto& [query, key, value] = inputs;
  kAttentionChecks.lengths({"query_lengths", masks.query_lengths()}, {"query", query});
  kAttentionChecks.padding({{"key_lengths", masks.key_lengths()}, {"key_mask", masks.key_mask()}},
                           {"key", key});
  const at::Tensor mask =
      dense_mask(masks, {query.size(0), options.num_heads(), query.size(1), key.size(1)});

  const Parts heads = project_sequences(inputs);
  return {heads, operator_options(heads[0])
                     .attn_mask(mask)
                     .is_causal(masks.is_causal())
                     .query_lengths(masks.query_lengths())
                     .key_lengths(masks.key_lengths())};
}

const at::Tensor& MultiheadAttentionImpl::separate_weight(size_t part) const {
  return *std::array{&q_proj_weight, &k_proj_weight, &v_proj_weight}.at(part);
}

void MultiheadAttentionImpl::check_input(size_t part, const at::Tensor& input,
                                         bool is_packed) const {
  const bool is_joint = in_proj_weight.defined();
  const at::Tensor& weight = is_joint ? in_proj_weight : separate_weight(part);
  const char* width = std::array{"embed_dim", "kdim", "vdim"}.at(is_joint ? 0 : part);
  if (is_packed) {
    kAttentionChecks.packed_features({kPartNames.at(part), input}, weight, width);
  } else {
    kAttentionChecks.features({kPartNames.at(part), input}, weight, width);
  }
}

void MultiheadAttentionImpl::check_inputs(const Parts& inputs, bool are_packed) const {
  check_parts();
  for (size_t part = 0; part < inputs.size(); ++part) {
    check_input(part, inputs[part], are_packed);
  }
  if (!are_packed) {
    kAttentionChecks.same_batch_size({"query", inputs[0]}, {"key", inputs[1]});
    kAttentionChecks.same_batch_size({"query", inputs[0]}, {"value", inputs[2]});
    kAttentionChecks.same_length({"key", inputs[1]}, {"value", inputs[2]});
  }
}

MultiheadAttentionImpl::Parts MultiheadAttentionImpl::project(const Parts& inputs) const {
  const detail::HeadLayout layout(options);
  const bool is_joint = in_proj_weight.defined();
  // A run of parts that have one input is one product.
  std::vector<size_t> run_starts;
  std::vector<int64_t> run_rows;
  for (size_t part = 0; part < inputs.size(); ++part) {
    if (part == 0 || !is_joint || !inputs[part].is_same(inputs[part - 1])) {
      run_starts.push_back(part);
      run_rows.push_back(0);
    }
    run_rows.back() += layout.outputs[part];
  }
  run_starts.push_back(inputs.size());
  // The gradient of a split is one concatenation, where each narrowed view's would be padded out.
  const auto by_run = [&](const at::Tensor& rows) {
    return !rows.defined() || run_rows.size() == 1 ? std::vector(run_rows.size(), rows)
                                                   : rows.split_with_sizes(run_rows);
  };
  const std::vector<at::Tensor> weights = by_run(in_proj_weight);
  const std::vector<at::Tensor> biases = by_run(in_proj_bias);

  Parts heads;
  for (size_t run = 0; run < run_rows.size(); ++run) {
    const size_t first = run_starts[run];
    if (!inputs[first].defined()) {
      continue;
    }
    const at::Tensor projected = detail::linear(
        *this, inputs[first], is_joint ? weights[run] : separate_weight(first), biases[run]);
    const auto widths = at::IntArrayRef(layout.outputs).slice(first, run_starts[run + 1] - first);
    const auto parts =
        widths.size() == 1 ? std::vector{projected} : projected.split_with_sizes(widths, -1);
    for (size_t index = 0; index < parts.size(); ++index) {
      heads[first + index] = as_heads(first + index, inputs[first], parts[index]);
    }
  }
  return heads;
}

at::Tensor MultiheadAttentionImpl::as_heads(size_t part, const at::Tensor& input,
                                            const at::Tensor& projected) const {
  const detail::HeadLayout layout(options);
  at::Tensor heads =
      detail::adapted(lora, static_cast<Projection>(part), input, projected)
          .unflatten(-1, {layout.outputs.at(part) / layout.head_dim, layout.head_dim});
  const std::optional<double> eps = options.qk_norm_eps();
  if (!eps || part == 2) {
    return heads;
  }
  // Under autocast the heads may be narrower than the weight.
  const at::Tensor& weight = part == 0 ? q_norm_weight : k_norm_weight;
  return attnops::rms_norm(heads.to(weight.scalar_type()), weight, *eps).to(heads.scalar_type());
}

at::Tensor MultiheadAttentionImpl::project_output(const at::Tensor& attended) const {
  return detail::adapted(lora, Projection::kOutput, attended,
                         detail::linear(*this, attended, out_proj));
}

MultiheadAttentionImpl::Parts MultiheadAttentionImpl::project_sequences(const Parts& inputs) const {
  Parts heads = project(inputs);
  for (size_t part = 0; part < heads.size(); ++part) {
    at::Tensor& head = heads[part];
    if (!head.defined()) {
      continue;
    }
    if (part < 2 && options.positions().kind() == RelativePositions::kRotary) {
      const at::Tensor positions = torch_internals::indices_along(head, 1);
      head = detail::rotate_by_position(head, positions, options.positions());
    }
    head = head.transpose(1, 2);
  }
  return heads;
}

at::Tensor MultiheadAttentionImpl::position_table(at::Device device, at::ScalarType dtype) const {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!position_table_.defined() || position_table_.device() != device ||
      position_table_.scalar_type() != dtype) {
    const c10::InferenceMode for_later_training(false);
    const torch_internals::WithoutTracing as_a_constant;
    position_table_ = (dtype == at::kLong ? detail::distance_buckets(built_with_.positions())
                                          : detail::alibi_slopes(built_with_.num_heads()))
                          .to(device, dtype);
  }
  return position_table_;
}

AttentionOptions MultiheadAttentionImpl::operator_options(const at::Tensor& query) const {
  auto call = AttentionOptions()
                  .enable_gqa(true)
                  .score(options.score())
                  .score_weight(score_weight)
                  .scale(options.scale())
                  .window_left(options.window_left())
                  .window_right(options.window_right())
                  .relative_bias(relative_bias);
  const RelativePositions kind = built_with_.positions().kind();
  if (kind == RelativePositions::kBuckets) {
    call.relative_bias(relative_bias.index_select(1, position_table(query.device(), at::kLong)));
  } else if (kind == RelativePositions::kAlibi) {
    call.alibi_slopes(
        position_table(query.device(), at::promoteTypes(query.scalar_type(), at::kFloat)));
  }
  return call;
}

void MultiheadAttentionImpl::check_parts() const {
  detail::check_members(kAttentionChecks, *this, {{"out_proj", out_proj}});
  if (options == built_with_) {
    return;
  }
  detail::check_options(kAttentionChecks, options);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, embed_dim);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, num_heads);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, num_kv_heads);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, head_dim);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, kdim);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, vdim);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, bias);
  ATTNOPS_CHECK_SHAPING(kAttentionChecks, qk_norm_eps);
  if (options.score() == "additive" || built_with_.score() == "additive") {
    ATTNOPS_CHECK_SHAPING(kAttentionChecks, score);
  }
  const RelativePositionOptions& now = options.positions();
  const RelativePositionOptions& built = built_with_.positions();
  const auto has_table = [](RelativePositions kind) {
    return kind != RelativePositions::kNone && kind != RelativePositions::kRotary;
  };
  if (has_table(now.kind()) || has_table(built.kind())) {
    const auto check = [](const char* name, auto value, auto at_first) {
      detail::check_shaping(kAttentionChecks, name, value, at_first);
    };
    check("positions.kind", now.kind(), built.kind());
    check("positions.shared", now.shared(), built.shared());
    if (now.kind() != RelativePositions::kAlibi) {
      check("positions.max_distance", now.max_distance(), built.max_distance());
    }
    if (now.kind() == RelativePositions::kBuckets) {
      check("positions.num_buckets", now.num_buckets(), built.num_buckets());
      check("positions.bidirectional", now.bidirectional(), built.bidirectional());
    }
  }
}

detail::TensorMembers MultiheadAttentionImpl::tensor_members() const {
  return {{"in_proj_weight", &in_proj_weight}, {"q_proj_weight", &q_proj_weight},
          {"k_proj_weight", &k_proj_weight},   {"v_proj_weight", &v_proj_weight},
          {"in_proj_bias", &in_proj_bias},     {"score_weight", &score_weight},
          {"relative_bias", &relative_bias},   {"q_norm_weight", &q_norm_weight},
          {"k_norm_weight", &k_norm_weight}};
}

std::vector<detail::Matrix> MultiheadAttentionImpl::matrices() const {
  return {{in_proj_weight}, {q_proj_weight}, {k_proj_weight}, {v_proj_weight}, {out_proj->weight}};
}

}  // namespace attnops::nn
