#include "ops/common/operators.h"

#include "attnops/attention.h"
#include "ops/sequence/declarations.h"

template struct attnops::ops::Dispatch<attnops::ops::sequence::Family>;

namespace attnops::ops::sequence {

using Public = PublicOperator<Family>;

// Stored models and programs hold these schemas. Each only ever grows at its end, by an argument
// with a default.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string scores =
      "float? scale=None, bool enable_gqa=False, str score=\"dot\", Tensor? score_weight=None, "
      "float? softcap=None, int? window_left=None, int? window_right=None, bool align_end=False, "
      "Tensor? relative_bias=None, Tensor? alibi_slopes=None";
  const std::string padded =
      scores + ", SymInt query_offset=0, Tensor? query_lengths=None, Tensor? key_lengths=None";
  const std::string precision = ", str? precision=None";
  const std::string attention =
      "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, *, " +
      padded + precision;
  Public::define(library, "attention(" + attention + ") -> Tensor");
  Public::define(library, "attention_with_lse(" + attention + ") -> (Tensor out, Tensor lse)");
  Public::define(library,
                 "attention_weights(Tensor query, Tensor key, Tensor? attn_mask=None, bool "
                 "is_causal=False, *, " +
                     padded + ", bool average_heads=False) -> Tensor");
  const std::string packed =
      "Tensor query, Tensor key, Tensor value, Tensor cu_seqlens_q, Tensor cu_seqlens_k, "
      "SymInt max_seqlen_q, SymInt max_seqlen_k, float dropout_p=0.0, bool is_causal=False, *, " +
      scores + precision;
  Public::define(library, "attention_packed(" + packed + ") -> Tensor");
  Public::define(library, "attention_packed_with_lse(" + packed + ") -> (Tensor out, Tensor lse)");

  const std::string first =
      "str op, Tensor? query, Tensor? key, Tensor? value, Tensor? attn_mask, Tensor? score_weight, "
      "Tensor? relative_bias, Tensor? alibi_slopes, Tensor? query_lengths, Tensor? key_lengths, "
      "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? seed, float dropout_p, bool is_causal, "
      "float? scale, bool enable_gqa, str score, float? softcap, int? window_left, "
      "int? window_right, bool align_end, SymInt query_offset, SymInt max_seqlen_q, "
      "SymInt max_seqlen_k, bool average_heads";
  const std::string last = "int[]? neighborhood=None, Tensor? key_mask=None" + precision;
  const std::string forward =
      "_attention(" + first + ", " + last + ") -> (Tensor out, Tensor lse, Tensor softmax)";
  const std::string saved =
      "Tensor out, Tensor softmax, Tensor out_gradient, Tensor? lse_gradient, bool[6] wanted, "
      "bool is_part";
  define_family<Family>(
      library, forward,
      "_attention_backward(" + first + ", " + saved + ", " + last + ") -> Tensor[]",
      "_plain" + forward);
}

Call call_with(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
               const AttentionOptions& options) {
  Call call{.query = query, .key = key, .value = value};
  call.take_options(options);
  return call;
}

namespace {

Call packed_call(Call call, const at::Tensor& cu_seqlens_q, const at::Tensor& cu_seqlens_k,
                 int64_t max_seqlen_q, int64_t max_seqlen_k) {
  call.cu_seqlens_q = cu_seqlens_q;
  call.cu_seqlens_k = cu_seqlens_k;
  call.max_seqlen_q = max_seqlen_q;
  call.max_seqlen_k = max_seqlen_k;
  return call;
}

}  // namespace
}  // namespace attnops::ops::sequence

namespace attnops {

namespace sequence = ops::sequence;

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options) {
  static const sequence::Public op("attention");
  return op(sequence::call_with(query, key, value, options)).out;
}

std::tuple<at::Tensor, at::Tensor> attention_with_lse(const at::Tensor& query,
                                                      const at::Tensor& key,
                                                      const at::Tensor& value,
                                                      const AttentionOptions& options) {
  static const sequence::Public op("attention_with_lse");
  const sequence::Results results = op(sequence::call_with(query, key, value, options));
  return {results.out, results.lse};
}

at::Tensor attention_weights(const at::Tensor& query, const at::Tensor& key,
                             const AttentionOptions& options, bool average_heads) {
  static const sequence::Public op("attention_weights");
  sequence::Call call = sequence::call_with(query, key, {}, options);
  call.average_heads = average_heads;
  return op(std::move(call)).out;
}

at::Tensor attention_packed(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            const at::Tensor& cu_seqlens_q, const at::Tensor& cu_seqlens_k,
                            int64_t max_seqlen_q, int64_t max_seqlen_k,
                            const AttentionOptions& options) {
  static const sequence::Public op("attention_packed");
  return op(sequence::packed_call(sequence::call_with(query, key, value, options), cu_seqlens_q,
                                  cu_seqlens_k, max_seqlen_q, max_seqlen_k))
      .out;
}

std::tuple<at::Tensor, at::Tensor> attention_packed_with_lse(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const at::Tensor& cu_seqlens_q, const at::Tensor& cu_seqlens_k, int64_t max_seqlen_q,
    int64_t max_seqlen_k, const AttentionOptions& options) {
  static const sequence::Public op("attention_packed_with_lse");
  const sequence::Results results =
      op(sequence::packed_call(sequence::call_with(query, key, value, options), cu_seqlens_q,
                               cu_seqlens_k, max_seqlen_q, max_seqlen_k));
  return {results.out, results.lse};
}

}  // namespace attnops
