#include "nn/generation/ragged_step.h"

#include <cstring>

#include "attnops/attention.h"
#include "nn/assembly.h"
#include "nn/layers/head_layout.h"
#include "nn/layers/linear.h"
#include "nn/layers/positions.h"

namespace attnops::nn::detail {

RaggedStep::RaggedStep(const Checks& checks, RaggedCache& cache, size_t layers,
                       const at::Tensor& padded, const at::Tensor& lengths, const at::Tensor& table)
    : checks_(checks), cache_(*cache.state_) {
  checks.untraced("step");
  checks.tokens({"tokens", padded}, table);
  checks.lengths({"lengths", lengths}, {"tokens", padded});
  const int64_t rows = std::ssize(cache_.rows);
  const int64_t width = padded.size(1);
  checks.require(padded.size(0) == rows, "tokens must have the cache's ", rows, " rows, got shape ",
                 padded.sizes());
  if (std::ranges::all_of(cache_.rows, [](const auto& row) { return row.length == 0; })) {
    cache_.buffers.clear();
  } else {
    checks.require(cache_.buffers.size() == layers, "cache must have ", layers, " layers, got ",
                   cache_.buffers.size());
  }

  added_ = lengths.defined() ? to_indices(lengths) : Indices(rows, width);
  const Indices given = to_indices(padded);
  Indices real;
  Indices last;
  Indices key_lengths(cache_.slots);
  for (int64_t number = 0; number < rows; ++number) {
    const RaggedRows::Row& row = cache_.rows[number];
    const int64_t added = added_[number];
    checks.require(added >= 1 && added <= width, "each row must have from 1 to ", width,
                   " tokens (the padded length), got ", added);
    for (int64_t n = 0; n < added; ++n) {
      const int64_t token = real.emplace_back(given[number * width + n]);
      checks.require(token >= 0 && token < table.size(0), "tokens must hold values from 0 to ",
                     table.size(0) - 1, " (the vocabulary's last token), got ", token);
      token_slots_.push_back(row.slot);
      token_places_.push_back(row.length + n);
      token_sources_.push_back(row.first_row);
    }
    last.push_back(std::ssize(real) - 1);
    key_lengths[row.slot] = row.length + added;
    longest = std::max(longest, row.length + added);
  }
  cache_.reserve(cache_.slots, longest);
  const at::Device device = table.device();
  tokens = to_tensor(real, device);
  positions = to_tensor(token_places_, device);
  key_lengths_ = to_tensor(key_lengths, device);
  if (std::ssize(real) > rows) {
    last_tokens_ = to_tensor(last, device);
  }
  by_slot_ = std::make_unique<Placement>(token_slots_, cache_.slots, device);
}

at::Tensor RaggedStep::attend_to_past(MultiheadAttentionImpl& attention, size_t layer,
                                      const at::Tensor& x) {
  Assembly::check(attention);
  attention.check_input(2, x, /*is_packed=*/true);
  checks_.require(attention.in_proj_weight.defined(),
                  "self_attn must have kdim and vdim equal to embed_dim, got ", attention);
  const HeadLayout layout(attention.options);
  const int64_t heads = attention.options.num_heads();
  const int64_t kv_heads = layout.kv_heads;
  const at::Tensor all = linear(attention, x, attention.in_proj_weight, attention.in_proj_bias)
                             .view({x.size(0), heads + 2 * kv_heads, layout.head_dim});
  if (const auto& chosen = attention.options.positions();
      chosen.kind() == RelativePositions::kRotary) {
    rotate(all.narrow(1, 0, heads + kv_heads), chosen.rotary_base());
  }
  const at::Tensor past = store(layer, all.narrow(1, heads, 2 * kv_heads)).narrow(2, 0, longest);
  const Placement& grid = *by_slot_;
  const at::Tensor q = grid.spread(all.narrow(1, 0, heads)).transpose(1, 2);
  const at::Tensor attended =
      attnops::attention(q, past.narrow(1, 0, kv_heads), past.narrow(1, kv_heads, kv_heads),
                         attention.operator_options(q)
                             .dropout_p(attention.dropout_p())
                             .is_causal(true)
                             .align_end(true)
                             .query_lengths(grid.lengths)
                             .key_lengths(key_lengths_));
  return linear(attention, grid.collect(attended.transpose(1, 2)).flatten(1), attention.out_proj);
}

Attended RaggedStep::attend_to_memory(MultiheadAttentionImpl& attention,
                                      const ProjectedMemory& memory, const at::Tensor& x,
                                      bool with_weights) {
  Assembly::check(attention);
  if (!by_source_) {
    by_source_ = std::make_unique<Placement>(token_sources_, memory.keys.size(0), x.device());
  }
  const Placement& grid = *by_source_;
  const at::Tensor q = grid.spread(attention.project({x, {}, {}})[0]).transpose(1, 2);
  AttentionOptions call =
      attention.operator_options(q).query_lengths(grid.lengths).key_lengths(memory.lengths);
  if (memory.mask.defined()) {
    call.attn_mask(memory.mask.unsqueeze(1).unsqueeze(1));
  }
  Attended result;
  if (with_weights) {
    result.weights = grid.collect(attention_weights(q, memory.keys, call, /*average_heads=*/true));
  }
  const at::Tensor attended =
      attnops::attention(q, memory.keys, memory.values, call.dropout_p(attention.dropout_p()));
  result.output =
      linear(attention, grid.collect(attended.transpose(1, 2)).flatten(1), attention.out_proj);
  return result;
}

at::Tensor RaggedStep::last_of_each_row(const at::Tensor& x) const {
  return last_tokens_.defined() ? x.index_select(0, last_tokens_) : x;
}

void RaggedStep::commit() {
  for (size_t row = 0; row < added_.size(); ++row) {
    cache_.rows[row].length += added_[row];
  }
}

void RaggedStep::rotate(const at::Tensor& heads, double base) {
  const int64_t half = heads.size(2) / 2;
  if (base != rotary_base_ || cosines_.size(3) != half) {
    const at::Tensor angles =
        position_angles(positions, 2 * half, base).view({heads.size(0), 1, 1, half});
    const at::Tensor sines = angles.sin().to(heads.scalar_type());
    cosines_ = angles.cos().to(heads.scalar_type());
    signed_sines_ = at::cat({-sines, sines}, 2);
    rotary_base_ = base;
  }
  const at::Tensor halves = heads.unflatten(2, {2, half});
  const at::Tensor swapped = halves.flip(2);
  halves.mul_(cosines_).addcmul_(swapped, signed_sines_);
}

const at::Tensor& RaggedStep::store(size_t layer, const at::Tensor& heads) {
  const int64_t count = heads.size(1);
  const int64_t depth = heads.size(2);
  if (layer == cache_.buffers.size()) {
    cache_.buffers.push_back(heads.new_empty({cache_.slots, count, cache_.capacity, depth}));
  }
  const at::Tensor& buffer = cache_.buffers[layer];
  checks_.require(buffer.size(1) == count && buffer.size(3) == depth &&
                      buffer.dtype() == heads.dtype() && buffer.device() == heads.device(),
                  "cache must have been filled by this model, as it is now: layer ", layer,
                  " needs ", count / 2, " heads of size ", depth, " in ", heads.scalar_type(),
                  " on ", heads.device(), ", got ", buffer.size(1) / 2, " of size ", buffer.size(3),
                  " in ", buffer.scalar_type(), " on ", buffer.device());
  // A decoding step's few tokens cost less to copy than an operator does to call.
  constexpr int64_t kFewTokens = 64;
  if (!heads.is_cpu() || heads.size(0) > kFewTokens) {
    buffer.transpose(1, 2).index_put_({to_tensor(token_slots_, heads.device()), positions}, heads);
    return buffer;
  }
  const int64_t bytes = depth * heads.element_size();
  auto* const target = static_cast<std::byte*>(buffer.data_ptr());
  for (int64_t token = 0; token < heads.size(0); ++token) {
    const auto* source = static_cast<const std::byte*>(heads.const_data_ptr()) +
                         token * heads.stride(0) * heads.element_size();
    for (int64_t head = 0; head < count; ++head) {
      const int64_t line = token_slots_[token] * count + head;
      std::memcpy(target + (line * buffer.size(2) + token_places_[token]) * bytes,
                  source + head * bytes, bytes);
    }
  }
  return buffer;
}

at::Tensor add_positions(const PositionEmbeddingImpl& module, const at::Tensor& x,
                         const RaggedStep& step) {
  Assembly::check(module);
  if (module.options.kind() == AbsolutePositions::kNone) {
    return x;
  }
  if (module.options.kind() == AbsolutePositions::kSinusoidal) {
    return x + sinusoids(step.positions, x.size(1)).to(x.scalar_type());
  }
  Checks("PositionEmbedding")
      .require(step.longest <= module.weight.size(0),
               "learned positions must end within max_length (", module.weight.size(0), "), got ",
               step.longest, " positions");
  return x + module.weight.index_select(0, step.positions);
}

}  // namespace attnops::nn::detail
