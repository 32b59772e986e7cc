#include "attnops/nn/recurrent_encoder_decoder.h"

#include <utility>
#include <vector>

#include "nn/assembly.h"
#include "nn/beam_search.h"
#include "nn/checks.h"
#include "nn/dropout.h"
#include "nn/linear.h"
#include "nn/tokens.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kRecurrentChecks("RecurrentEncoderDecoder");

/// The state after `position`. Padding leaves it as it was.
at::Tensor advance_state(torch::nn::GRUCell& cell, const at::Tensor& input, const at::Tensor& state,
                         const at::Tensor& is_real, int64_t position) {
  // Autocast may return a narrower dtype than the one that the cache keeps.
  const at::Tensor next = cell(input, state).to(state.scalar_type());
  return is_real.defined() ? at::where(is_real.narrow(1, position, 1), next, state) : next;
}

/// Steps of (B, width) -> (B, steps, width). `like` gives B and the width when there are none.
at::Tensor stack_steps(const std::vector<at::Tensor>& steps, const at::Tensor& like) {
  return steps.empty() ? like.new_zeros({like.size(0), 0, like.size(1)}) : at::stack(steps, 1);
}

}  // namespace

RecurrentEncoderDecoderImpl::RecurrentEncoderDecoderImpl(
    RecurrentEncoderDecoderOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  RecurrentEncoderDecoderImpl::reset();
}

void RecurrentEncoderDecoderImpl::reset() {
  const int64_t hidden = options.hidden_size();
  const int64_t width = options.embed_dim().value_or(hidden);
  kRecurrentChecks.positive("source_vocab_size", options.source_vocab_size());
  kRecurrentChecks.positive("target_vocab_size", options.target_vocab_size());
  kRecurrentChecks.require(hidden > 0 && hidden % 2 == 0,
                           "hidden_size must be positive and even, got ", hidden);
  kRecurrentChecks.positive("embed_dim", width);
  kRecurrentChecks.positive("num_heads", options.num_heads());
  kRecurrentChecks.require(hidden % options.num_heads() == 0, "num_heads must divide hidden_size (",
                           hidden, "), got ", options.num_heads());
  kRecurrentChecks.probability("dropout", options.dropout());

  using torch::nn::Embedding, torch::nn::GRUCell, torch::nn::Linear;
  source_embedding =
      register_module("source_embedding", Embedding(options.source_vocab_size(), width));
  target_embedding =
      register_module("target_embedding", Embedding(options.target_vocab_size(), width));
  forward_encoder = register_module("forward_encoder", GRUCell(width, hidden / 2));
  backward_encoder = register_module("backward_encoder", GRUCell(width, hidden / 2));
  bridge = register_module("bridge", Linear(hidden, hidden));
  if (const std::optional<std::string>& score = options.score()) {
    const auto chosen = MultiheadAttentionOptions(hidden, options.num_heads()).score(*score);
    kRecurrentChecks.attention_options(chosen);
    attention = register_module("attention", MultiheadAttention(chosen));
  }
  decoder = register_module("decoder", GRUCell(width + hidden, hidden));
  readout = register_module("readout", Linear(2 * hidden + width, width));
  output = register_module("output", Linear(width, options.target_vocab_size()));
}

void RecurrentEncoderDecoderImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::RecurrentEncoderDecoder(source_vocab_size=" << options.source_vocab_size()
         << ", target_vocab_size=" << options.target_vocab_size()
         << ", hidden_size=" << options.hidden_size()
         << ", score=" << options.score().value_or("none") << ", dropout=" << options.dropout()
         << ")";
}

at::Tensor RecurrentEncoderDecoderImpl::forward(const at::Tensor& source, const at::Tensor& target,
                                                const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  kRecurrentChecks.untraced("forward");
  const auto tokens =
      detail::checked_tokens(kRecurrentChecks, {"target", target}, detail::target_padding(masks),
                             target_embedding->weight);
  RecurrentCache cache = encode(source, masks);
  kRecurrentChecks.same_batch_size({"source", source}, {"target", target});
  return decode(tokens.rows, tokens.is_real, cache, /*with_weights=*/false).output;
}

Generated RecurrentEncoderDecoderImpl::generate(const at::Tensor& source,
                                                const SearchOptions& search,
                                                const SequenceMasks& masks) {
  detail::Assembly::check(*this);
  kRecurrentChecks.search_options(search, target_embedding->weight.size(0),
                                  is_training() && options.dropout() > 0);
  RecurrentCache cache = make_cache(source, masks, search.beam_size());
  return detail::beam_search(
      {[&](const at::Tensor& tokens) { return step(tokens, cache, search.with_alignment()); },
       [&](const at::Tensor& rows) { cache.reorder(rows); }},
      source, search);
}

RecurrentCache RecurrentEncoderDecoderImpl::make_cache(const at::Tensor& source,
                                                       const SequenceMasks& masks, int64_t beams) {
  detail::Assembly::check(*this);
  kRecurrentChecks.untraced("make_cache");
  const at::NoGradGuard no_grad;
  kRecurrentChecks.cache_size(beams, /*capacity=*/0);
  RecurrentCache cache = encode(source, masks);
  cache.state = cache.state.repeat_interleave(beams, 0);
  cache.summary = cache.summary.repeat_interleave(beams, 0);
  return cache;
}

Attended RecurrentEncoderDecoderImpl::step(const at::Tensor& target, RecurrentCache& cache,
                                           bool with_weights) {
  detail::Assembly::check(*this);
  kRecurrentChecks.untraced("step");
  const at::NoGradGuard no_grad;
  const auto tokens = detail::checked_tokens(kRecurrentChecks, {"target", target},
                                             detail::target_padding({}), target_embedding->weight);
  for (const at::Tensor* stored : {&cache.state, &cache.summary}) {
    kRecurrentChecks.packed_features({"cache", *stored}, bridge->weight, "hidden_size");
    kRecurrentChecks.same_batch_size({"the cache", *stored}, {"target", target});
  }
  kRecurrentChecks.require(!with_weights || options.score(),
                           "an alignment needs a score, got a model with a fixed context");
  return decode(tokens.rows, tokens.is_real, cache, with_weights);
}

RecurrentCache RecurrentEncoderDecoderImpl::encode(const at::Tensor& source,
                                                   const SequenceMasks& masks) {
  const auto [rows, is_real] =
      detail::checked_tokens(kRecurrentChecks, {"source", source}, detail::source_padding(masks),
                             source_embedding->weight);
  const std::vector<at::Tensor> inputs =
      detail::drop_out(source_embedding(rows), options.dropout(), is_training()).unbind(1);

  at::Tensor ahead = bridge->weight.new_zeros({source.size(0), options.hidden_size() / 2});
  at::Tensor behind = ahead;
  std::vector<at::Tensor> forward_states(inputs.size());
  std::vector<at::Tensor> backward_states(inputs.size());
  for (int64_t first = 0, last = source.size(1) - 1; last >= 0; ++first, --last) {
    ahead = advance_state(forward_encoder, inputs[first], ahead, is_real, first);
    behind = advance_state(backward_encoder, inputs[last], behind, is_real, last);
    forward_states[first] = ahead;
    backward_states[last] = behind;
  }

  RecurrentCache cache;
  cache.summary = at::cat({ahead, behind}, 1);
  cache.state = bridge(cache.summary).tanh().to(cache.summary.scalar_type());
  if (attention) {
    const at::Tensor memory =
        at::cat({stack_steps(forward_states, ahead), stack_steps(backward_states, behind)}, 2);
    cache.memory =
        attention->project_memory(memory, memory, masks.source_lengths(), masks.source_mask());
  }
  return cache;
}

Attended RecurrentEncoderDecoderImpl::decode(const at::Tensor& target, const at::Tensor& is_real,
                                             RecurrentCache& cache, bool with_weights) {
  const at::Tensor embedded =
      detail::drop_out(target_embedding(target), options.dropout(), is_training());
  std::vector<at::Tensor> states;
  std::vector<at::Tensor> contexts;
  std::vector<at::Tensor> weights;
  for (const at::Tensor& input : embedded.unbind(1)) {
    at::Tensor context = cache.summary;
    if (attention) {
      const Attended attended =
          attention->attend(cache.state.unsqueeze(1), cache.memory, with_weights);
      context = attended.output.squeeze(1);
      if (with_weights) {
        weights.push_back(attended.weights.squeeze(1));
      }
    }
    cache.state = advance_state(decoder, at::cat({input, context}, 1), cache.state, is_real,
                                std::ssize(states));
    states.push_back(cache.state);
    contexts.push_back(context);
  }

  const at::Tensor features =
      at::cat({stack_steps(states, cache.state), stack_steps(contexts, cache.state), embedded}, 2);
  Attended result;
  result.output = detail::linear(
      detail::drop_out(detail::linear(features, readout).tanh(), options.dropout(), is_training()),
      output);
  if (with_weights) {
    result.weights =
        stack_steps(weights, embedded.new_empty({target.size(0), cache.memory.keys.size(2)}));
  }
  return result;
}

}  // namespace attnops::nn
