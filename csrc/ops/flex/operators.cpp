#include "ops/common/operators.h"

#include "attnops/flex.h"
#include "ops/flex/declarations.h"
#include "ops/flex/value.h"

template struct attnops::ops::Dispatch<attnops::ops::flex::Family>;

namespace attnops::ops::flex {

// Stored models and programs hold these schemas. They only ever grow at their end.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string functions =
      "Tensor query, Tensor key, Tensor value, str score_mod, Tensor[] score_tensors, "
      "str mask_mod, Tensor[] mask_tensors, ";
  PublicOperator<Family>::define(
      library, "flex_attention(" + functions +
                   "Tensor? kv_num_blocks=None, Tensor? kv_indices=None, "
                   "Tensor? full_kv_num_blocks=None, Tensor? full_kv_indices=None, "
                   "int[]? block_size=None, SymInt mask_queries=0, SymInt mask_keys=0, *, "
                   "float dropout_p=0.0, float? scale=None, bool enable_gqa=False) -> "
                   "(Tensor out, Tensor lse, Tensor max_scores)");

  const std::string arguments =
      functions +
      "Tensor? kv_num_blocks, Tensor? kv_indices, Tensor? full_kv_num_blocks, "
      "Tensor? full_kv_indices, int[]? block_size, SymInt mask_queries, SymInt mask_keys, "
      "Tensor? seed, float dropout_p, float? scale, bool enable_gqa";
  const std::string forward = "_flex_attention(" + arguments +
                              ") -> (Tensor out, Tensor lse, Tensor max_scores, Tensor softmax)";
  const std::string backward =
      "_flex_attention_backward(Tensor out, Tensor softmax, Tensor out_gradient, "
      "Tensor? lse_gradient, bool[] wanted, " +
      arguments + ") -> Tensor[]";
  define_family<Family>(library, forward, backward, "_plain" + forward);
}

}  // namespace attnops::ops::flex

namespace attnops {

FlexResults flex_attention_with_lse(const at::Tensor& query, const at::Tensor& key,
                                    const at::Tensor& value, const FlexOptions& options) {
  static const ops::Operator<ops::flex::Call> op("flex_attention");
  ops::flex::Call call{.query = query,
                       .key = key,
                       .value = value,
                       .dropout_p = options.dropout_p(),
                       .scale = options.scale(),
                       .enable_gqa = options.enable_gqa()};
  op.signature.require_tensors(call);
  ops::flex::Recording score = ops::flex::record(options.score_mod(), query.device());
  call.score_mod = std::move(score.text);
  call.score_tensors = std::move(score.tensors);
  if (const std::optional<BlockMask>& blocks = options.block_mask()) {
    ops::flex::Recording mask = ops::flex::record(blocks->mask_mod, query.device());
    call.mask_mod = std::move(mask.text);
    call.mask_tensors = std::move(mask.tensors);
    call.kv_num_blocks = blocks->kv_num_blocks;
    call.kv_indices = blocks->kv_indices;
    call.full_kv_num_blocks = blocks->full_kv_num_blocks;
    call.full_kv_indices = blocks->full_kv_indices;
    call.block_size = {blocks->block_size[0], blocks->block_size[1]};
    call.mask_queries = blocks->seq_lengths[0];
    call.mask_keys = blocks->seq_lengths[1];
  }
  const auto results = ops::results_on<ops::flex::Results>(op(call));
  return {results.out, results.lse, results.max_scores};
}

at::Tensor flex_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const FlexOptions& options) {
  return flex_attention_with_lse(query, key, value, options).out;
}

}  // namespace attnops
