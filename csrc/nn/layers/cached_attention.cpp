// MultiheadAttention's methods for step-by-step decoding.
#include "attnops/attention.h"
#include "attnops/nn/multihead_attention.h"
#include "nn/assembly.h"
#include "nn/checks.h"
#include "nn/layers/head_layout.h"
#include "nn/layers/linear.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kCachedChecks("MultiheadAttention");

/// `keys` and `values` are what this module would make for inputs like `weight`.
void check_stored_heads(std::string_view name, const at::Tensor& keys, const at::Tensor& values,
                        const MultiheadAttentionOptions& options, const at::Tensor& weight) {
  const detail::HeadLayout layout(options);
  const at::ScalarType dtype = detail::projected_dtype(weight);
  for (const at::Tensor* stored : {&keys, &values}) {
    kCachedChecks.rank({name, *stored}, 4, "(rows, heads, positions, head_dim)");
    kCachedChecks.require(stored->size(1) == layout.kv_heads &&
                              stored->size(3) == layout.head_dim && stored->sizes() == keys.sizes(),
                          name, " must hold ", layout.kv_heads, " heads of size ", layout.head_dim,
                          ", got shape ", stored->sizes());
    kCachedChecks.device({name, *stored}, weight.device(), "the parameters");
    kCachedChecks.require(stored->scalar_type() == dtype, name,
                          " must have the projections' dtype (", dtype, "), got ",
                          stored->scalar_type());
  }
}

}  // namespace

KeyValueCache MultiheadAttentionImpl::make_cache(int64_t rows, int64_t capacity) const {
  detail::Assembly::check(*this);
  kCachedChecks.untraced("make_cache");
  kCachedChecks.require(rows >= 0, "rows must not be negative, got ", rows);
  kCachedChecks.cache_size(/*beams=*/1, capacity);
  const detail::HeadLayout layout(options);
  const at::Tensor& weight = out_proj->weight;
  const at::Tensor keys = at::empty({rows, layout.kv_heads, capacity, layout.head_dim},
                                    weight.options().dtype(detail::projected_dtype(weight)));
  return {keys, at::empty_like(keys)};
}

at::Tensor MultiheadAttentionImpl::extend(const at::Tensor& input, KeyValueCache& cache) {
  kCachedChecks.untraced("extend");
  const at::NoGradGuard no_grad;
  check_inputs({input, input, input}, /*are_packed=*/false);
  check_stored_heads("cache", cache.keys, cache.values, options, out_proj->weight);
  kCachedChecks.same_batch_size({"the cache", cache.keys}, {"input", input});
  const int64_t start = cache.length;
  const int64_t added = input.size(1);
  kCachedChecks.require(start >= 0 && start <= cache.keys.size(2) - added,
                        "input must fit the cache's capacity (", cache.keys.size(2), "), got ",
                        added, " positions after ", start);

  const auto [q, k, v] = project_at({input, input, input}, start);
  cache.keys.narrow(2, start, added).copy_(k);
  cache.values.narrow(2, start, added).copy_(v);
  cache.length += added;
  const at::Tensor attended =
      attention(q, cache.keys.narrow(2, 0, cache.length), cache.values.narrow(2, 0, cache.length),
                operator_options(q).dropout_p(dropout_p()).is_causal(true).query_offset(start));
  return detail::linear(*this, attended.transpose(1, 2).flatten(2), out_proj);
}

ProjectedMemory MultiheadAttentionImpl::project_memory(const at::Tensor& key,
                                                       const at::Tensor& value,
                                                       const at::Tensor& key_lengths,
                                                       const at::Tensor& key_mask) {
  detail::Assembly::check(*this);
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

  const Parts heads = project_at({at::Tensor(), key, value}, 0);
  // Every step reads each head from end to end.
  return {heads[1].contiguous(), heads[2].contiguous(), key_lengths, key_mask};
}

Attended MultiheadAttentionImpl::attend(const at::Tensor& query, const ProjectedMemory& memory,
                                        bool with_weights) {
  detail::Assembly::check(*this);
  kCachedChecks.untraced("attend");
  check_input(0, query, /*is_packed=*/false);
  check_stored_heads("memory", memory.keys, memory.values, options, out_proj->weight);
  const int64_t sources = memory.keys.size(0);
  const int64_t rows = query.size(0);
  const int64_t length = query.size(1);
  const int64_t beams = sources == 0 ? 1 : rows / sources;
  kCachedChecks.require(rows == sources * beams,
                        "query's batch size must be a multiple of the memory's (", sources,
                        "), got shape ", query.sizes());

  const at::Tensor by_source = query.reshape({sources, beams * length, query.size(2)});
  const at::Tensor q = project_at({by_source, at::Tensor(), at::Tensor()}, 0)[0];
  AttentionOptions call = operator_options(q).key_lengths(memory.lengths);
  if (memory.mask.defined()) {
    call.attn_mask(memory.mask.unsqueeze(1).unsqueeze(1));
  }
  Attended result;
  if (with_weights) {
    result.weights = attention_weights(q, memory.keys, call, /*average_heads=*/true)
                         .reshape({rows, length, memory.keys.size(2)});
  }
  const at::Tensor attended = attention(q, memory.keys, memory.values, call.dropout_p(dropout_p()));
  result.output =
      detail::linear(*this, attended.transpose(1, 2).flatten(2), out_proj).reshape(query.sizes());
  return result;
}

}  // namespace attnops::nn
