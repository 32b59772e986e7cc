#include "attnops/nn/recurrent_encoder_decoder.h"

#include <utility>
#include <vector>

#include "nn/assembly.h"
#include "nn/checks.h"
#include "nn/layers/dropout.h"
#include "nn/layers/linear.h"
#include "nn/generation/ragged_cache.h"
#include "nn/generation/search.h"
#include "nn/networks/tokens.h"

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

class RecurrentEncoderDecoderImpl::Decoding : public Searchable {
 public:
  Decoding(RecurrentEncoderDecoderImpl& model, RecurrentCache encoded)
      : model_(model), encoded_(std::move(encoded)) {}

  Attended start(const at::Tensor& prompts, const at::Tensor& lengths, bool with_weights) override {
    const at::NoGradGuard no_grad;
    kRecurrentChecks.require(!with_weights || model_.options.score(),
                             "an alignment needs a score, got a model with a fixed context");
    const at::Tensor no_mask;
    const auto [rows, is_real] = detail::checked_tokens(kRecurrentChecks, {"prompts", prompts},
                                                        {{"lengths", lengths}, {"", no_mask}},
                                                        model_.target_embedding->weight);
    kRecurrentChecks.same_batch_size({"source", encoded_.state}, {"prompts", prompts});
    live_ = encoded_;
    const Attended all = model_.decode(rows, is_real, live_, with_weights);
    const at::Tensor each = at::arange(rows.size(0), rows.options().dtype(at::kLong));
    const at::Tensor last =
        lengths.defined() ? lengths.to(at::kLong) - 1 : at::full_like(each, rows.size(1) - 1);
    sources_ = detail::to_indices(each);
    return {all.output.index({each, last}),
            with_weights ? all.weights.index({each, last}) : all.weights};
  }

  Attended advance(const at::Tensor& rows, const at::Tensor& tokens, bool with_weights) override {
    const detail::Indices parents =
        detail::checked_rows(kRecurrentChecks, rows, std::ssize(sources_));
    kRecurrentChecks.rank({"tokens", tokens}, 1, "(rows)");
    kRecurrentChecks.same_batch_size({"rows", rows}, {"tokens", tokens});
    kRecurrentChecks.require(live_.state.defined(), "advance must follow start, got no such call");
    const int64_t sources = follow(parents);
    // A step takes the same number of rows for each source.
    const detail::Placement grid(sources_, sources, live_.state.device());
    RecurrentCache cache{grid.spread(live_.state.index_select(0, rows)), {}, live_.memory};
    const std::array sizes{cache.state.size(0), cache.state.size(1)};
    cache.state = cache.state.flatten(0, 1);
    cache.summary = live_.summary.repeat_interleave(sizes[1], 0);
    const Attended next = model_.step(grid.spread(tokens).reshape({-1, 1}), cache, with_weights);
    const auto by_row = [&](const at::Tensor& x) {
      return x.defined() ? grid.collect(x.flatten(1).unflatten(0, sizes)) : x;
    };
    live_.state = by_row(cache.state);
    return {by_row(next.output), by_row(next.weights)};
  }

 private:
  /// Gives each new row its parent's source, and drops the sources that have no row left.
  int64_t follow(const detail::Indices& parents) {
    detail::Indices sources;
    for (const int64_t parent : parents) {
      sources.push_back(sources_[parent]);
    }
    detail::Indices kept = sources;
    std::ranges::sort(kept);
    kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
    if (std::ssize(kept) < live_.summary.size(0)) {
      const at::Tensor index = detail::to_tensor(kept, live_.summary.device());
      ProjectedMemory& memory = live_.memory;
      for (at::Tensor* part :
           {&live_.summary, &memory.keys, &memory.values, &memory.lengths, &memory.mask}) {
        *part = part->defined() ? part->index_select(0, index) : *part;
      }
      for (int64_t& source : sources) {
        source = std::ranges::lower_bound(kept, source) - kept.begin();
      }
    }
    sources_ = std::move(sources);
    return std::ssize(kept);
  }

  RecurrentEncoderDecoderImpl& model_;
  RecurrentCache encoded_;
  /// Its state is for each row, and the rest for each source that has a row.
  RecurrentCache live_;
  detail::Indices sources_;  // of the rows
};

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
  return detail::search_for_best(*searchable(source, masks), source, search);
}

std::unique_ptr<Searchable> RecurrentEncoderDecoderImpl::searchable(const at::Tensor& source,
                                                                    const SequenceMasks& masks) {
  kRecurrentChecks.may_search(is_training() && options.dropout() > 0);
  return std::make_unique<Decoding>(*this, make_cache(source, masks));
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
  kRecurrentChecks.require(!masks.source_attn_mask().defined() && !masks.source_is_causal(),
                           "source_attn_mask and source_is_causal need an encoder that attends, "
                           "got a recurrent one");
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
