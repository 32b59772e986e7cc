#include "ops/formulas.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/dropout.h"
#include "ops/validate.h"

namespace attnops::ops {
namespace {

using at::Tensor;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Tensor indices(int64_t count, const Tensor& like) {
  return at::arange(count, like.options().dtype(at::kLong));
}

/// {weights, lse} along the last axis, with derivatives of every order free of NaN where all the
/// logits are -inf.
Tensors safe_softmax(const Tensor& logits) {
  const Tensor shift = logits.size(-1) == 0
                           ? logits.detach().sum(-1, true)
                           : logits.detach().amax(-1, true).nan_to_num(NAN, INFINITY, 0);
  const Tensor terms = (logits - shift).exp();
  const Tensor sum = terms.sum(-1, true);
  const Tensor empty = sum == 0;
  const Tensor safe_sum = sum.masked_fill(empty, 1);
  return {(terms / safe_sum).masked_fill(logits == kMinusInfinity, 0),
          (shift + safe_sum.log()).masked_fill(empty, kMinusInfinity).squeeze(-1)};
}

/// (batches, heads, queries, keys), true where a weight is kept.
Tensor dropout_mask(const Call& call, int64_t batches, int64_t heads, int64_t queries,
                    int64_t keys) {
  const auto seed = static_cast<uint64_t>(call.seed.item<int64_t>());
  const int32_t threshold = core::dropout_threshold(call.dropout_p);
  const Tensor mask = at::empty({batches, heads, queries, keys}, at::kBool);
  bool* kept = mask.mutable_data_ptr<bool>();
  for (int64_t row = 0; row < batches * heads * queries; ++row) {
    const core::DropoutRow coordinates{static_cast<uint64_t>(row % queries),
                                       static_cast<uint64_t>(row / queries % heads),
                                       static_cast<uint64_t>(row / queries / heads)};
    uint32_t run = 0;
    for (int64_t key = 0; key < keys; ++key) {
      if (key % core::kDropoutRun == 0) {
        run = core::kept_keys(seed, coordinates, key / core::kDropoutRun, threshold);
      }
      *kept++ = (run >> key % core::kDropoutRun & 1) != 0;
    }
  }
  return mask.to(call.query.device());
}

Tensor scores_of(const Call& call, const Tensor& query, const Tensor& key) {
  const auto unit = [](const Tensor& x) {
    return x /
           x.square().sum(-1, true).clamp_min(core::kMinCosineNorm * core::kMinCosineNorm).sqrt();
  };
  switch (score_of(call)) {
    case core::Score::Cosine:
      return unit(query).matmul(unit(key).mT());
    case core::Score::Additive:
      return ((query.unsqueeze(-2) + key.unsqueeze(-3)).tanh() *
              call.score_weight.unsqueeze(-2).unsqueeze(-2))
          .sum(-1);
    case core::Score::Dot:
      break;
  }
  return query.matmul(key.mT());
}

/// `distance` is key index minus query position.
Tensor biased_logits(const Call& call, Tensor logits, const Tensor& distance) {
  if (call.softcap) {
    logits = (logits / *call.softcap).tanh() * *call.softcap;
  }
  if (call.attn_mask.defined() && call.attn_mask.is_floating_point()) {
    logits = logits + call.attn_mask;
  }
  if (const Tensor& table = call.relative_bias; table.defined()) {
    const int64_t radius = table.size(1) / 2;
    const Tensor row_starts = indices(table.size(0), table).view({-1, 1, 1}) * table.size(1);
    logits = logits +
             table.to(logits.dtype()).take(row_starts + distance.clamp(-radius, radius) + radius);
  }
  if (call.alibi_slopes.defined()) {
    logits = logits - call.alibi_slopes.to(logits.dtype()).view({-1, 1, 1}) * distance.abs();
  }
  return logits;
}

Tensor hidden_by_position_or_mask(const Call& call, const Tensor& distance) {
  Tensor hidden = (distance < -call.window_left.value_or(INT64_MAX)) |
                  (distance > (call.is_causal ? 0 : call.window_right.value_or(INT64_MAX)));
  if (const Tensor& mask = call.attn_mask; mask.defined()) {
    hidden = hidden | (mask.is_floating_point() ? mask == kMinusInfinity : mask.logical_not());
  }
  return hidden;
}

Tensors padded_formula(const Call& call) {
  const Shapes shapes = validate(call);
  const int64_t heads = shapes.heads.expect_int();
  const int64_t queries = shapes.queries.expect_int();
  const int64_t keys = shapes.keys.expect_int();
  const at::ScalarType dtype = call.query.scalar_type();

  const auto length_of = [&](const Tensor& lengths, int64_t full) {
    return lengths.defined() ? lengths.to(at::kLong).view({-1, 1, 1, 1})
                             : call.query.new_full({}, full, at::kLong);
  };
  const Tensor query_length = length_of(call.query_lengths, queries);
  const Tensor key_length = length_of(call.key_lengths, keys);
  const Tensor query_index = indices(queries, call.query).unsqueeze(1);
  const Tensor key_index = indices(keys, call.query).unsqueeze(1);
  const Tensor query_is_padding = query_index >= query_length;
  const Tensor key_is_padding = key_index >= key_length;
  Tensor position = query_index + call.query_offset.expect_int();
  if (call.align_end) {
    position = position + key_length - query_length;
  }
  const Tensor distance = key_index.mT() - position;

  // With every batch entry and head spelled out, and clean padding.
  const auto prepare = [&](Tensor input, const Tensor& is_padding) {
    input = input.to(accumulation_type(dtype));
    if (input.dim() >= 3 && input.size(-3) > 1) {
      input = input.repeat_interleave(heads / input.size(-3), -3);
    }
    input = input.expand_symint(shapes.sizes(heads, input.size(-2), input.size(-1)));
    return input.masked_fill(is_padding, 0);
  };
  const Tensor scores =
      scores_of(call, prepare(call.query, query_is_padding), prepare(call.key, key_is_padding))
          .view_symint(shapes.sizes(heads, queries, keys)) *
      scale_of(call, shapes.depth.expect_int());
  const Tensor hidden =
      hidden_by_position_or_mask(call, distance) | query_is_padding | key_is_padding.mT();
  const Tensors softmax =
      safe_softmax(biased_logits(call, scores, distance).masked_fill(hidden, kMinusInfinity));

  Tensor weights = softmax[0];
  if (call.is_weights()) {
    return {
        (call.average_heads ? weights.sum(-3) / std::max<int64_t>(heads, 1) : weights).to(dtype),
        softmax[1]};
  }
  if (call.dropout_p > 0) {
    const int64_t batches = c10::multiply_integers(C10_AS_INTARRAYREF_SLOW(shapes.batch));
    weights = weights * dropout_mask(call, batches, heads, queries, keys).view(weights.sizes()) *
              core::dropout_gain(call.dropout_p);
  }
  const Tensor out = weights.matmul(prepare(call.value, key_is_padding));
  return {out.masked_fill(softmax[1].unsqueeze(-1) == kMinusInfinity, 0).to(dtype), softmax[1]};
}

/// Moves packed tokens into a padded batch and back.
class Padding {
 public:
  explicit Padding(const Tensor& cu_seqlens) : lengths(cu_seqlens.to(at::kLong).diff()) {
    const int64_t longest = lengths.numel() == 0 ? 0 : lengths.max().item<int64_t>();
    is_real_ = indices(longest, lengths) < lengths.unsqueeze(1);
    slots_ = is_real_.flatten().nonzero().squeeze(1);
  }

  /// (tokens, H, D) to (B, H, longest, D)
  Tensor pad(const Tensor& packed) const {
    return packed.new_zeros({is_real_.numel(), packed.size(1), packed.size(2)})
        .index_copy(0, slots_, packed.slice(0, 0, slots_.numel()))
        .unflatten(0, is_real_.sizes())
        .transpose(1, 2);
  }

  Tensor pack(const Tensor& padded, int64_t tokens) const {
    const Tensor real = padded.transpose(1, 2).flatten(0, 1).index_select(0, slots_);
    return real.new_zeros({tokens, real.size(1), real.size(2)})
        .slice_scatter(real, 0, 0, slots_.numel());
  }

  Tensor lengths;

 private:
  Tensor is_real_, slots_;
};

}  // namespace

Tensors attention_formula(const Call& call) {
  if (!call.is_packed()) {
    return padded_formula(call);
  }
  const Padding queries(call.cu_seqlens_q);
  const Padding keys(call.cu_seqlens_k);
  Call padded = call;
  padded.op = "attention";
  padded.query = queries.pad(call.query);
  padded.key = keys.pad(call.key);
  padded.value = keys.pad(call.value);
  padded.query_lengths = queries.lengths;
  padded.key_lengths = keys.lengths;
  return {queries.pack(padded_formula(padded)[0], call.query.size(0)), Tensor()};
}

Tensors merge_formula(const Tensors& parts) {
  const size_t count = parts.size() / 2;
  const Tensors softmax = safe_softmax(at::stack(at::TensorList(parts).slice(count), -1));
  const Tensor shares = softmax[0].unsqueeze(-2);
  const Tensor outputs = at::stack(at::TensorList(parts).slice(0, count), -1);
  const Tensor out = (outputs.masked_fill(shares == 0, 0) * shares).sum(-1);
  return {out.to(outputs.scalar_type()), softmax[1]};
}

Tensors differentiate(const Tensors& inputs, const std::vector<bool>& wanted,
                      const Tensors& result_gradients,
                      const std::function<Tensors(const Tensors&)>& formula) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // A node of its own for each, or a tensor given twice would get the sum of both gradients twice.
  Tensors aliases = inputs;
  Tensors variables;
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (wanted[n]) {
      aliases[n] = variables.emplace_back(inputs[n].alias());
    }
  }
  const Tensors results = formula(aliases);
  Tensors roots;
  Tensors root_gradients;
  for (size_t n = 0; n < results.size(); ++n) {
    if (result_gradients[n].defined() && results[n].requires_grad()) {
      roots.push_back(results[n]);
      root_gradients.push_back(result_gradients[n]);
    }
  }
  const Tensors found =
      roots.empty() ? Tensors(variables.size())
                    : torch::autograd::grad(roots, variables, root_gradients, /*retain_graph=*/true,
                                            /*create_graph=*/true, /*allow_unused=*/true);
  Tensors gradients(inputs.size());
  auto next = found.begin();
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (wanted[n]) {
      gradients[n] = next->defined() ? *next : inputs[n].new_zeros(inputs[n].sizes());
      ++next;
    }
  }
  return gradients;
}

}  // namespace attnops::ops
