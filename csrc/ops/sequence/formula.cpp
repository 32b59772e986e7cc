#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/dropout.h>

#include "core/dropout.h"
#include "ops/common/formulas.h"
#include "ops/common/symbolic.h"
#include "ops/grid/declarations.h"
#include "torch_internals/memory.h"

namespace attnops::ops::sequence {
namespace {

using at::Tensor;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Tensor indices(const c10::SymInt& count, const Tensor& like) {
  return at::arange(at::Scalar(count), like.options().dtype(at::kLong));
}

/// In these two, an undefined condition is false throughout.
Tensor either(const Tensor& first, const Tensor& second) {
  if (first.defined() && second.defined()) {
    return first.logical_or(second);
  }
  return first.defined() ? first : second;
}

Tensor filled(const Tensor& tensor, const Tensor& where, double value) {
  return where.defined() ? tensor.masked_fill(where, value) : tensor;
}

/// (batch..., heads, queries, keys), true where a weight is kept.
Tensor dropout_mask(const Call& call, const Shapes& shapes) {
  refuse_varying_seed(call.op, call.seed);
  const int64_t batches = c10::multiply_integers(C10_AS_INTARRAYREF_SLOW(shapes.batch));
  const int64_t heads = shapes.heads.expect_int();
  const int64_t queries = shapes.queries.expect_int();
  const int64_t keys = shapes.keys.expect_int();
  const auto seed = static_cast<uint64_t>(call.seed.item<int64_t>());
  const int32_t threshold = core::dropout_threshold(call.dropout_p);
  const c10::SymDimVector sizes = shapes.sizes(heads, queries, keys);
  const Tensor mask = torch_internals::unwrapped_empty(C10_AS_INTARRAYREF_SLOW(sizes), at::kBool);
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
  switch (score_of(call)) {
    case core::Score::Cosine:
      return unit_vectors(query).matmul(unit_vectors(key).mT());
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
    const c10::SymInt last = table.sym_size(1) - 1;
    const Tensor row_starts =
        indices(table.sym_size(0), table).view({-1, 1, 1}) * at::Scalar(table.sym_size(1));
    const Tensor columns = (distance + at::Scalar(last / 2)).clamp(0, at::Scalar(last));
    logits = logits + table.to(logits.dtype()).flatten().index({row_starts + columns});
  }
  if (call.alibi_slopes.defined()) {
    logits = logits - call.alibi_slopes.to(logits.dtype()).view({-1, 1, 1}) * distance.abs();
  }
  return logits;
}

Tensor hidden_by_position_or_mask(const Call& call, const Tensor& distance) {
  Tensor hidden = call.window_left ? distance < -*call.window_left : Tensor();
  if (call.is_causal || call.window_right) {
    hidden = either(hidden, distance > (call.is_causal ? 0 : call.window_right.value_or(0)));
  }
  if (const Tensor& mask = call.attn_mask; mask.defined()) {
    hidden = either(hidden, mask.is_floating_point() ? mask == kMinusInfinity : mask.logical_not());
  }
  return hidden;
}

/// Where the queries and keys lie. Each broadcasts to (..., L, S).
struct Places {
  Tensor distance;                          // key index minus query position
  Tensor query_is_padding, key_is_padding;  // (..., L, 1) and (..., S, 1), or undefined
};

Places padded_places(const Call& call, const Shapes& shapes) {
  const Tensor query_index = indices(shapes.queries, call.query).unsqueeze(1);
  const Tensor key_index = indices(shapes.keys, call.query).unsqueeze(1);
  Places places{key_index.mT() - query_index - at::Scalar(call.query_offset), {}, {}};
  const auto apply = [&](const Tensor& lengths, const Tensor& index, Tensor& is_padding, int sign) {
    if (lengths.defined()) {
      const Tensor length = lengths.to(at::kLong).view({-1, 1, 1, 1});
      is_padding = index >= length;
      places.distance = call.align_end ? places.distance + length * sign : places.distance;
    } else if (call.align_end) {
      // As a tensor, since ONNX's exporter cannot add a symbolic number on PyTorch 2.16.
      places.distance = places.distance + index.new_full({}, at::Scalar(index.sym_size(0) * sign));
    }
  };
  apply(call.query_lengths, query_index, places.query_is_padding, 1);
  apply(call.key_lengths, key_index, places.key_is_padding, -1);
  return places;
}

/// Dropout without a seed draws a mask of its own.
Tensors formula_at(const Call& call, const Shapes& shapes, const Places& places) {
  const at::ScalarType dtype = call.query.scalar_type();
  // With every batch entry and head spelled out, and clean padding.
  const auto prepare = [&](Tensor input, const Tensor& is_padding) {
    input = input.to(accumulation_type(dtype));
    if (input.dim() >= 3 && !is_known_equal(input.sym_size(-3), shapes.heads)) {
      input = input.repeat_interleave_symint(shapes.heads / input.sym_size(-3), -3);
    }
    input = input.expand_symint(shapes.sizes(shapes.heads, input.sym_size(-2), input.sym_size(-1)));
    return filled(input, is_padding, 0);
  };
  const Tensor scores = scores_of(call, prepare(call.query, places.query_is_padding),
                                  prepare(call.key, places.key_is_padding)) *
                        scale_of(call, shapes.depth.guard_int(__FILE__, __LINE__));
  const Tensor hidden =
      either(either(hidden_by_position_or_mask(call, places.distance), places.query_is_padding),
             places.key_is_padding.defined() ? places.key_is_padding.mT() : Tensor());
  const Tensors softmax =
      safe_softmax(filled(biased_logits(call, scores, places.distance), hidden, kMinusInfinity));

  Tensor weights = softmax[0];
  if (call.is_weights()) {
    return {(call.average_heads ? weights.sum(-3) / at::Scalar(shapes.heads.max(1)) : weights)
                .to(dtype),
            softmax[1]};
  }
  if (call.dropout_p > 0) {
    weights = call.seed.defined()
                  ? weights * dropout_mask(call, shapes) * core::dropout_gain(call.dropout_p)
                  : at::dropout(weights, call.dropout_p, /*train=*/true);
  }
  const Tensor out = weights.matmul(prepare(call.value, places.key_is_padding));
  return {out.masked_fill(softmax[1].unsqueeze(-1) == kMinusInfinity, 0).to(dtype), softmax[1]};
}

Tensors padded_formula(const Call& call) {
  const Shapes shapes = Family::validate(call);
  return formula_at(call, shapes, padded_places(call, shapes));
}

/// Reads no value, so it can be traced. Packed sequences become one, under a mask.
Tensors formula_without_reads(Call call) {
  const bool is_packed = call.is_packed();
  if (is_packed) {
    call.op = "attention";
    for (Tensor* input : {&call.query, &call.key, &call.value}) {
      *input = input->transpose(0, 1).unsqueeze(0);
    }
  }
  const Shapes shapes = Family::validate(call);
  call.seed = Tensor();
  if (!is_packed) {
    return formula_at(call, shapes, padded_places(call, shapes));
  }
  // Each is (tokens, 1).
  struct Tokens {
    Tensor sequence, position, is_padding;
  };
  const auto locate = [&](const Tensor& cu_seqlens, const c10::SymInt& count) {
    const Tensor starts = cu_seqlens.to(at::kLong);
    const at::Scalar sequences(starts.sym_size(0) - 1);
    const Tensor index = indices(count, starts).unsqueeze(1);
    const Tensor sequence = (index >= starts.slice(0, 1)).to(at::kLong).sum(1, true);
    const Tensor origin = call.align_end ? (sequence + 1).clamp_max(sequences) : sequence;
    return Tokens{sequence, index - starts.index({origin}), sequence >= sequences};
  };
  const Tokens queries = locate(call.cu_seqlens_q, shapes.queries);
  const Tokens keys = locate(call.cu_seqlens_k, shapes.keys);
  call.attn_mask = queries.sequence == keys.sequence.mT();
  const Tensors results = formula_at(
      call, shapes, {keys.position.mT() - queries.position, queries.is_padding, keys.is_padding});
  return {results[0].squeeze(0).transpose(0, 1), results[1].squeeze(0).t()};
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
        .index_put({slots_}, packed.slice(0, 0, slots_.numel()))
        .unflatten(0, is_real_.sizes())
        .transpose(1, 2);
  }

  /// (B, H, longest, ...) to (tokens, H, ...), with `beyond` past the last sequence.
  Tensor pack(const Tensor& padded, int64_t tokens, double beyond) const {
    const Tensor real = padded.transpose(1, 2).flatten(0, 1).index_select(0, slots_);
    at::DimVector sizes(real.sizes());
    sizes[0] = tokens;
    return real.new_full(sizes, beyond).slice_scatter(real, 0, 0, slots_.numel());
  }

  Tensor lengths;

 private:
  Tensor is_real_, slots_;
};

Tensors packed_formula(const Call& call) {
  const Padding queries(call.cu_seqlens_q);
  const Padding keys(call.cu_seqlens_k);
  Call padded = call;
  padded.op = "attention";
  padded.query = queries.pad(call.query);
  padded.key = keys.pad(call.key);
  padded.value = keys.pad(call.value);
  padded.query_lengths = queries.lengths;
  padded.key_lengths = keys.lengths;
  const Tensors results = padded_formula(padded);
  return {queries.pack(results[0], call.query.size(0), 0),
          queries.pack(results[1], call.query.size(0), kMinusInfinity)};
}

/// What the public operator returns, by a formula for sequences.
Tensors results_by(const Call& call, Tensors (*formula)(const Call&)) {
  Tensors results = formula(call.on_grid() ? grid::as_masked_sequences(call) : call);
  results.resize(call.result_count());
  for (Tensor& result : results) {
    result = call.on_grid() ? grid::as_pixels(call, result) : result;
  }
  return results;
}

}  // namespace

Tensors Family::formula(const Call& call) {
  return results_by(call, call.is_packed() ? packed_formula : padded_formula);
}

Tensors Family::traceable_formula(const Call& call) {
  return results_by(call, [](const Call& each) { return formula_without_reads(each); });
}

}  // namespace attnops::ops::sequence
