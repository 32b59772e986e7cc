// A search that starts from the caller's cache, and leaves its outputs there.
#include <c10/util/ScopeExit.h>

#include <span>

#include "nn/generation/search.h"
#include "nn/generation/token_model.h"

namespace attnops::nn::detail {
namespace {

/// Rows of any lengths -> (rows, the greatest length) and (rows).
std::pair<at::Tensor, at::Tensor> as_padded(const std::vector<Indices>& rows, at::Device device) {
  Indices lengths(rows.size());
  std::ranges::transform(rows, lengths.begin(), [](const Indices& row) { return row.size(); });
  const int64_t width = rows.empty() ? 0 : std::ranges::max(lengths);
  Indices all(rows.size() * width);
  for (size_t row = 0; row < rows.size(); ++row) {
    std::ranges::copy(rows[row], all.begin() + row * width);
  }
  return {to_tensor(all, device).view({std::ssize(rows), width}), to_tensor(lengths, device)};
}

/// A search drops a prompt's rows when it is done with them. This retires one, so that the prompt's
/// history is neither lost nor copied.
class Continuation : public Searchable {
 public:
  Continuation(TokenModel& model, RaggedCache& cache, at::Tensor tokens, at::Tensor lengths)
      : model_(model),
        cache_(cache),
        state_(RaggedRows::of(cache)),
        prompts_(state_.rows.size()),
        tokens_(std::move(tokens)),
        lengths_(std::move(lengths)) {
    for (int64_t row = 0; row < std::ssize(state_.rows); ++row) {
      state_.rows[row].prompt = row;
    }
  }

  /// The search's prompts begin with the history, which the cache already holds.
  Attended start(const at::Tensor&, const at::Tensor&, bool with_weights) override {
    return model_.step_to_last({"prompts", tokens_}, cache_, lengths_, with_weights);
  }

  Attended advance(const at::Tensor& rows, const at::Tensor& tokens, bool with_weights) override {
    const Indices parents = to_indices(rows);
    std::vector<bool> is_kept(prompts_);
    for (const int64_t parent : parents) {
      is_kept[state_.rows[parent].prompt] = true;
    }
    for (const RaggedRows::Row& row : state_.rows) {
      if (!is_kept[row.prompt]) {
        is_kept[row.prompt] = true;
        state_.retired.push_back(row);
      }
    }
    state_.select(parents);
    return model_.step_to_last({"tokens", tokens.unsqueeze(1)}, cache_, {}, with_weights);
  }

  /// Leaves one row for each prompt, in order, cut back to that prompt's length here.
  void gather(const Indices& lengths) {
    std::vector<RaggedRows::Row> rows(prompts_);
    for (const auto* each : {&state_.rows, &state_.retired}) {
      for (const RaggedRows::Row& row : *each) {
        (rows[row.prompt] = row).length = lengths[row.prompt];
      }
    }
    state_.rows = std::move(rows);
    state_.retired.clear();
  }

 private:
  TokenModel& model_;
  RaggedCache& cache_;
  RaggedRows& state_;
  size_t prompts_;
  at::Tensor tokens_, lengths_;  // that follow the history
};

/// Each row's history, and then its prompt.
std::vector<Indices> whole_prompts(const Checks& checks, const RaggedRows& state,
                                   const at::Tensor& prompts, const at::Tensor& lengths) {
  checks.lengths({"lengths", lengths}, {"prompts", prompts});
  checks.require(prompts.size(0) == std::ssize(state.rows), "prompts must have the cache's ",
                 state.rows.size(), " rows, got shape ", prompts.sizes());
  const int64_t width = prompts.size(1);
  const Indices padded = to_indices(prompts);
  const Indices counts =
      lengths.defined() ? to_indices(lengths) : Indices(state.rows.size(), width);
  std::vector<Indices> whole;
  for (int64_t number = 0; number < std::ssize(counts); ++number) {
    checks.positive("each prompt's length", counts[number]);
    checks.within("each prompt's length", counts[number], 1, width);
    const RaggedRows::Row& row = state.rows[number];
    Indices& tokens = whole.emplace_back(row.length);
    std::ranges::transform(std::span(state.entries[row.slot]).first(row.length), tokens.begin(),
                           &RaggedRows::Entry::token);
    const auto first = padded.begin() + number * width;
    tokens.insert(tokens.end(), first, first + counts[number]);
  }
  return whole;
}

}  // namespace

Hypotheses TokenModel::search_from(const at::Tensor& prompts, const GenerationOptions& options,
                                   RaggedCache& cache, const at::Tensor& lengths) {
  check_may_search();
  check_options(checks, options);
  checks.tokens({"prompts", prompts}, embeddings());
  const Indices history = cache.lengths();
  const auto [whole, whole_lengths] =
      as_padded(whole_prompts(checks, RaggedRows::of(cache), prompts, lengths), prompts.device());
  check_room(whole.size(1), options.max_tokens(), options);

  RaggedCache own = RaggedRows::borrow(cache);
  const auto give_back = c10::make_scope_exit([&] { RaggedRows::give_back(own, cache); });
  Continuation continuation(*this, own, prompts, lengths);
  try {
    Hypotheses found = search(continuation, whole, options, whole_lengths);
    // A prompt's only row has read all of its output but the last token. One row of several may
    // have gone any way, so the outputs are then read again, in one step.
    const int64_t outputs = options.num_outputs();
    const bool had_one_row = options.beam_size() == 1 && outputs == 1;
    const Indices tokens = to_indices(found.tokens);
    const Indices counts = to_indices(found.lengths);
    Indices kept = to_indices(whole_lengths);
    Indices parents;
    std::vector<Indices> unread;
    for (int64_t row = 0; row < std::ssize(counts); ++row) {
      const int64_t known = had_one_row ? std::max<int64_t>(counts[row] - 1, 0) : 0;
      const auto first = tokens.begin() + row * found.tokens.size(2);
      unread.emplace_back(first + known, first + counts[row]);
      kept[parents.emplace_back(row / outputs)] += known;
    }
    continuation.gather(kept);
    RaggedRows::of(own).select(parents);
    const auto [rest, rest_lengths] = as_padded(unread, prompts.device());
    read({"tokens", rest}, own, rest_lengths);
    return found;
  } catch (...) {
    continuation.gather(history);
    throw;
  }
}

}  // namespace attnops::nn::detail
