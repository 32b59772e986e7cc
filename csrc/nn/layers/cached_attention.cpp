// MultiheadAttention's methods for step-by-step decoding.
#include "nn/layers/cached_attention.h"

#include "attnops/attention.h"
#include "nn/layers/head_layout.h"
#include "nn/layers/packed_linear.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kCachedChecks("MultiheadAttention");

/// `memory` is what this module would project now.
void check_memory(const MultiheadAttentionImpl& module, const ProjectedMemory& memory) {
  const detail::HeadLayout layout(module.options);
  const at::Tensor& weight = module.out_proj->weight;
  const at::ScalarType dtype = detail::projected_dtype(weight);
  for (const at::Tensor* stored : {&memory.keys, &memory.values}) {
    kCachedChecks.rank({"memory", *stored}, 4, "(rows, heads, positions, head_dim)");
    kCachedChecks.require(stored->size(1) == layout.kv_heads &&
                              stored->size(3) == layout.head_dim &&
                              stored->sizes() == memory.keys.sizes(),
                          "memory must hold ", layout.kv_heads, " heads of size ", layout.head_dim,
                          ", got shape ", stored->sizes());
    kCachedChecks.device({"memory", *stored}, weight.device(), "the parameters");
    kCachedChecks.require(
        stored->scalar_type() == dtype ||
            (stored->scalar_type() == at::kBFloat16 && detail::narrows(module, weight)),
        "memory must have the projections' dtype (", dtype, "), got ", stored->scalar_type());
  }
}

}  // namespace

at::Tensor detail::CachedAttention::to_past(MultiheadAttentionImpl& module, RaggedStep& step,
                                            size_t layer, const at::Tensor& x) {
  check(module);
  module.check_input(2, x, /*is_packed=*/true);
  kCachedChecks.require(module.in_proj_weight.defined(),
                        "self-attention needs kdim and vdim to equal embed_dim, got ", module);
  const HeadLayout layout(module.options);
  const int64_t heads = module.options.num_heads();
  const int64_t kv_heads = layout.kv_heads;
  const at::Tensor all = linear(module, x, module.in_proj_weight, module.in_proj_bias)
                             .view({x.size(0), heads + 2 * kv_heads, layout.head_dim});
  if (module.lora || module.options.qk_norm_eps()) {
    const auto parts = all.split_with_sizes({heads, kv_heads, kv_heads}, 1);
    for (size_t part = 0; part < parts.size(); ++part) {
      const at::Tensor changed = module.as_heads(part, x, parts[part].flatten(1));
      if (!changed.is_alias_of(all)) {
        parts[part].copy_(changed);
      }
    }
  }
  if (const auto& chosen = module.options.positions();
      chosen.kind() == RelativePositions::kRotary) {
    step.rotate(all.narrow(1, 0, heads + kv_heads), chosen);
  }
  const at::Tensor narrow = narrowed(module, all);
  const at::Tensor past =
      step.store(layer, narrow.narrow(1, heads, 2 * kv_heads)).narrow(2, 0, step.longest);
  const Placement& grid = step.by_slot();
  const at::Tensor q = grid.spread(narrow.narrow(1, 0, heads)).transpose(1, 2);
  const at::Tensor attended =
      attention(q, past.narrow(1, 0, kv_heads), past.narrow(1, kv_heads, kv_heads),
                module.operator_options(q)
                    .dropout_p(module.dropout_p())
                    .is_causal(true)
                    .align_end(true)
                    .query_lengths(grid.lengths)
                    .key_lengths(step.slot_lengths));
  return module.project_output(
      widened(module, grid.collect(attended.transpose(1, 2)), all).flatten(1));
}

Attended detail::CachedAttention::to_memory(MultiheadAttentionImpl& module,
                                            const ProjectedMemory& memory, const Placement& grid,
                                            const at::Tensor& x, bool with_weights) {
  check(module);
  check_memory(module, memory);
  const at::Tensor projected = module.project({x, {}, {}})[0];
  // The memory is wide if it was projected with gradients on, or before the packing.
  const at::Tensor q =
      grid.spread(memory.keys.dtype() == projected.dtype() ? projected
                                                           : narrowed(module, projected))
          .transpose(1, 2);
  AttentionOptions call =
      module.operator_options(q).query_lengths(grid.lengths).key_lengths(memory.lengths);
  if (memory.mask.defined()) {
    call.attn_mask(memory.mask.unsqueeze(1).unsqueeze(1));
  }
  Attended result;
  if (with_weights) {
    const at::Tensor weights = attention_weights(q, memory.keys, call, /*average_heads=*/true);
    result.weights = widened(module, grid.collect(weights), projected);
  }
  const at::Tensor attended =
      attention(q, memory.keys, memory.values, call.dropout_p(module.dropout_p()));
  result.output = module.project_output(
      widened(module, grid.collect(attended.transpose(1, 2)), projected).flatten(1));
  return result;
}

RaggedCache MultiheadAttentionImpl::make_cache(int64_t rows, int64_t capacity) const {
  kCachedChecks.untraced("make_cache");
  return RaggedCache(rows, capacity);
}

at::Tensor MultiheadAttentionImpl::extend(const at::Tensor& input, RaggedCache& cache,
                                          const at::Tensor& lengths) {
  kCachedChecks.untraced("extend");
  check_inputs({input, input, input}, /*are_packed=*/false);
  const auto run = [&](detail::RaggedStep& step, const at::Tensor& x) {
    step.expect_layers(1, /*memories=*/0);
    return Attended{detail::CachedAttention::to_past(*this, step, 0, x), {}};
  };
  return detail::step_on_features(kCachedChecks, {"input", input}, cache, lengths, run).output;
}

ProjectedMemory MultiheadAttentionImpl::project_memory(const at::Tensor& key,
                                                       const at::Tensor& value,
                                                       const at::Tensor& key_lengths,
                                                       const at::Tensor& key_mask) {
  check_parts();
  // `attend` lays a source's beams side by side as queries, so their positions must not matter.
  kCachedChecks.require(!options.window_left() && !options.window_right() &&
                            options.positions().kind() == RelativePositions::kNone,
                        "project_memory needs a module with no window and no positions, got ",
                        *this);
  check_input(1, key, /*is_packed=*/false);
  check_input(2, value, /*is_packed=*/false);
  kCachedChecks.same_batch_size({"key", key}, {"value", value});
  kCachedChecks.same_length({"key", key}, {"value", value});
  kCachedChecks.padding({{"key_lengths", key_lengths}, {"key_mask", key_mask}}, {"key", key});

  const Parts heads = project_sequences({at::Tensor(), key, value});
  // Every step reads each head from end to end.
  return {detail::narrowed(*this, heads[1]).contiguous(),
          detail::narrowed(*this, heads[2]).contiguous(), key_lengths, key_mask};
}

Attended MultiheadAttentionImpl::attend(const at::Tensor& query, const ProjectedMemory& memory,
                                        bool with_weights) {
  check_parts();
  kCachedChecks.untraced("attend");
  check_input(0, query, /*is_packed=*/false);
  check_memory(*this, memory);
  const int64_t sources = memory.keys.size(0);
  const std::array sizes{query.size(0), query.size(1)};
  const int64_t beams = sources == 0 ? 1 : sizes[0] / sources;
  kCachedChecks.require(sizes[0] == sources * beams,
                        "query's batch size must be a multiple of the memory's (", sources,
                        "), got shape ", query.sizes());
  const auto [output, weights] = detail::CachedAttention::to_memory(
      *this, memory, detail::Placement(sources, beams * sizes[1]), query.flatten(0, 1),
      with_weights);
  return {output.unflatten(0, sizes), with_weights ? weights.unflatten(0, sizes) : weights};
}

}  // namespace attnops::nn
