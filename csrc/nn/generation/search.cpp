#include "nn/generation/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "nn/checks.h"
#include "nn/generation/next_tokens.h"
#include "nn/generation/placement.h"
#include "nn/generation/token_rules.h"

namespace attnops::nn {
namespace {

using detail::Indices;
using detail::NextToken;

constexpr detail::Checks kSearchChecks("search");
constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// An output is a path to the root in a tree of these.
struct TokenNode {
  int64_t parent, token;
  int64_t row;  // whose logits chose it
};

struct Output {
  int64_t node = -1, length = 0;
  double log_prob = 0, score = kImpossible;
  bool has_ended = false;
  int64_t row = 0;  // of the model, while it has not ended
};

bool ranks_before(const Output& a, const Output& b) {
  return a.score > b.score;
}

struct PromptSearch {
  /// An ended output stays in the beam and competes unchanged. Others that later fall below it may
  /// push it out, so the results are kept apart. Empty once the search has ended.
  std::vector<Output> beam;
  std::vector<Output> results;
};

class Search {
 public:
  Search(const GenerationOptions& options, const at::Tensor& prompts, const Indices& lengths)
      : options_(options), device_(prompts.device()), prompts_(lengths.size()) {
    for (int64_t prompt = 0; prompt < std::ssize(prompts_); ++prompt) {
      prompts_[prompt].beam.assign(options.sampling() ? options.num_outputs() : 1, {.row = prompt});
      row_prompts_.push_back(prompt);
    }
    history_ = at::empty({prompts.size(0), 0}, at::device(device_).dtype(at::kLong));
    if (options.rules() != TokenRules()) {
      rules_.emplace(options, prompts, lengths);
    }
  }

  Hypotheses run(Searchable& model, const Attended& first) {
    for (Attended step = first;;) {
      check(step);
      weights_.push_back(step.weights);
      choose(step.output);
      const auto [rows, tokens] = renumber_rows();
      if (row_prompts_.empty()) {
        return gather(step.output.scalar_type());
      }
      if (options_.logits_hook()) {
        history_ = at::cat({history_.index_select(0, rows), tokens.unsqueeze(1)}, 1);
      }
      step = model.advance(rows, tokens, options_.with_alignment());
    }
  }

 private:
  void check(const Attended& step) const {
    const auto check_rows = [&](detail::Argument given, const char* shape) {
      kSearchChecks.rank(given, 2, shape);
      kSearchChecks.require(
          given.tensor.size(0) == std::ssize(row_prompts_) && given.tensor.is_floating_point(),
          given.name, " must be floating point with ", row_prompts_.size(), " rows, got ",
          given.tensor.scalar_type(), " of shape ", given.tensor.sizes());
    };
    check_rows({"the model's logits", step.output}, "(rows, vocabulary)");
    kSearchChecks.positive("the size of the model's vocabulary", step.output.size(1));
    if (options_.with_alignment()) {
      check_rows({"the model's weights", step.weights}, "(rows, source length)");
    }
    for (const int64_t token : options_.end_tokens()) {
      kSearchChecks.within("each of end_tokens", token, 0, step.output.size(1) - 1);
    }
  }

  /// (N, V), after the hook and the rules.
  at::Tensor log_probs_of(const at::Tensor& given) {
    at::Tensor logits = given;
    if (options_.logits_hook()) {
      logits = logits.clone();  // The model may have given a view of its own state.
      options_.logits_hook()(logits, detail::to_tensor(row_prompts_, device_), history_);
      check({logits, weights_.back()});
    }
    const bool has_beam = options_.beam_size() > 1;
    const at::Tensor allowed = rules_ && !has_beam ? rules_->apply(logits) : logits;
    const at::Tensor log_probs =
        allowed.log_softmax(1, at::promoteTypes(logits.scalar_type(), at::kFloat));
    // A row is all NaN or has none.
    const at::Tensor is_nan = log_probs.narrow(1, 0, 1).isnan();
    if (is_nan.any().item<bool>()) {
      check_values("the model's logits", given);
      check_values("the logits that logits_hook leaves", logits);
      // A row in which every token is forbidden is a dead end, and no fault.
      log_probs.masked_fill_(is_nan, kImpossible);
    }
    return rules_ && has_beam ? rules_->apply(log_probs) : log_probs;
  }

  void check_values(const char* name, const at::Tensor& logits) const {
    const auto largest = logits.max().item<double>();
    kSearchChecks.require(largest < INFINITY, name, " must be finite or -inf, got ",
                          std::isnan(largest) ? "NaN" : "inf", " at step ", weights_.size() - 1);
  }

  void choose(const at::Tensor& logits) {
    if (row_prompts_.empty()) {
      return;
    }
    const at::Tensor log_probs = log_probs_of(logits);
    const std::optional<SamplingOptions>& sampling = options_.sampling();
    const int64_t draws = weights_.size() == 1 ? options_.num_outputs() : 1;
    // A row may have to fill the whole beam with outputs that do not end.
    const int64_t wanted =
        options_.beam_size() + (refills() ? std::ssize(options_.end_tokens()) : 0);
    const int64_t count = sampling ? draws : std::min(wanted, log_probs.size(1));
    const std::vector<NextToken> next =
        sampling ? detail::drawn_tokens(log_probs, count, *sampling, row_prompts_)
                 : detail::likeliest_tokens(log_probs, count);
    for (int64_t prompt = 0; prompt < std::ssize(prompts_); ++prompt) {
      if (prompts_[prompt].beam.empty()) {
        continue;
      }
      if (sampling) {
        extend_samples(prompt, next, count);
      } else {
        refills() ? refill_beam(prompt, next, count) : extend_beam(prompt, next, count);
      }
    }
  }

  bool refills() const { return options_.early_stopping() && options_.beam_size() > 1; }

  /// It still has its parent's node.
  Output extended(const Output& parent, const NextToken& next) const {
    Output child = parent;
    child.length += 1;
    child.log_prob += next.log_prob;
    child.score = child.log_prob / std::pow(child.length, options_.length_penalty());
    child.has_ended = child.length == options_.max_tokens() ||
                      std::ranges::count(options_.end_tokens(), next.token) > 0;
    return child;
  }

  void add_node(Output& child, int64_t token) {
    nodes_.push_back({child.node, token, child.row});
    child.node = std::ssize(nodes_) - 1;
  }

  void extend_samples(int64_t prompt, std::span<const NextToken> next, int64_t count) {
    auto& [samples, results] = prompts_[prompt];
    for (int64_t number = 0; number < std::ssize(samples); ++number) {
      Output& sample = samples[number];
      if (sample.has_ended) {
        continue;
      }
      const NextToken& drawn = next[sample.row * count + number % count];
      if (drawn.log_prob == kImpossible) {
        sample = {.has_ended = true};
        continue;
      }
      sample = extended(sample, drawn);
      add_node(sample, drawn.token);
      announce(prompt, number, drawn.token);
    }
    if (std::ranges::all_of(samples, &Output::has_ended)) {
      results = std::exchange(samples, {});
    }
  }

  using Candidates = std::vector<std::pair<Output, int64_t>>;
  static constexpr int64_t kNoToken = -1;

  /// The `most` best outputs that a beam leads to, in order, each with its new token.
  Candidates best_candidates(const std::vector<Output>& beam, std::span<const NextToken> next,
                             int64_t count, int64_t most) const {
    Candidates candidates;
    for (const Output& output : beam) {
      if (output.has_ended) {
        candidates.emplace_back(output, kNoToken);
        continue;
      }
      for (const NextToken& token : next.subspan(output.row * count, count)) {
        if (token.log_prob != kImpossible) {
          candidates.emplace_back(extended(output, token), token.token);
        }
      }
    }
    const auto kept = std::min<int64_t>(std::ssize(candidates), most);
    std::ranges::partial_sort(
        candidates, candidates.begin() + kept, ranks_before,
        [](const auto& candidate) -> const Output& { return candidate.first; });
    candidates.resize(kept);
    return candidates;
  }

  static void add_result(std::vector<Output>& results, const Output& output, int64_t most) {
    results.insert(std::ranges::upper_bound(results, output, ranks_before), output);
    results.resize(std::min<int64_t>(std::ssize(results), most));
  }

  void end_beam(int64_t prompt) {
    auto& [beam, results] = prompts_[prompt];
    beam.clear();
    const int64_t outputs = std::min<int64_t>(std::ssize(results), options_.num_outputs());
    for (int64_t n = 0; options_.beam_size() > 1 && n < outputs; ++n) {
      for (const TokenNode& node : path_of(results[n])) {
        announce(prompt, n, node.token);
      }
    }
  }

  /// With early_stopping. An output may end only among the best beam_size candidates.
  void refill_beam(int64_t prompt, std::span<const NextToken> next, int64_t count) {
    auto& [beam, results] = prompts_[prompt];
    const int64_t width = options_.beam_size();
    Candidates candidates =
        best_candidates(beam, next, count, width * (1 + std::ssize(options_.end_tokens())));
    beam.clear();
    for (int64_t rank = 0; rank < std::ssize(candidates) && std::ssize(beam) < width; ++rank) {
      auto& [output, token] = candidates[rank];
      if (!output.has_ended) {
        add_node(output, token);
        beam.push_back(output);
      } else if (rank < width) {
        add_node(output, token);
        add_result(results, output, width);
      }
    }
    const auto has_lost = [&](const Output& best) {
      const double hope =
          options_.early_stopping() == EarlyStopping::kWhenHopeless
              ? best.log_prob / std::pow(options_.max_tokens(), options_.length_penalty())
              : best.score;
      return options_.early_stopping() == EarlyStopping::kAtOnce || hope <= results.back().score;
    };
    if (beam.empty() || (std::ssize(results) == width && has_lost(beam[0]))) {
      end_beam(prompt);
    }
  }

  void extend_beam(int64_t prompt, std::span<const NextToken> next, int64_t count) {
    auto& [beam, results] = prompts_[prompt];
    Candidates candidates = best_candidates(beam, next, count, options_.beam_size());
    const int64_t kept = std::ssize(candidates);
    beam.clear();
    for (auto& [output, token] : candidates) {
      if (token != kNoToken) {
        add_node(output, token);
        if (output.has_ended) {
          add_result(results, output, options_.num_outputs());
        }
        if (options_.beam_size() == 1) {
          announce(prompt, 0, token);
        }
      }
      beam.push_back(output);
    }
    // With no length penalty scores only fall, so nothing overtakes the leaders once they end.
    const int64_t leaders =
        options_.length_penalty() > 0 ? kept : std::min(kept, options_.num_outputs());
    if (std::ranges::all_of(std::span(beam).first(leaders), &Output::has_ended)) {
      end_beam(prompt);
    }
  }

  void announce(int64_t prompt, int64_t output, int64_t token) const {
    if (options_.on_token()) {
      options_.on_token()(prompt, output, token);
    }
  }

  /// Gives a row to each output that goes on. Returns the row that each had, and its new token.
  std::pair<at::Tensor, at::Tensor> renumber_rows() {
    Indices parents;
    Indices tokens;
    row_prompts_.clear();
    for (int64_t prompt = 0; prompt < std::ssize(prompts_); ++prompt) {
      for (Output& output : prompts_[prompt].beam) {
        if (!output.has_ended) {
          parents.push_back(std::exchange(output.row, std::ssize(tokens)));
          tokens.push_back(nodes_[output.node].token);
          row_prompts_.push_back(prompt);
        }
      }
    }
    if (rules_) {
      rules_->advance(parents, tokens);
    }
    return {detail::to_tensor(parents, device_), detail::to_tensor(tokens, device_)};
  }

  std::vector<TokenNode> path_of(const Output& output) const {
    std::vector<TokenNode> path(output.length);
    for (int64_t step = output.length - 1, node = output.node; step >= 0; --step) {
      path[step] = nodes_[node];
      node = path[step].parent;
    }
    return path;
  }

  Hypotheses gather(at::ScalarType logits_dtype) {
    Indices lengths;
    std::vector<double> scores;
    std::vector<std::vector<TokenNode>> paths;
    for (PromptSearch& prompt : prompts_) {
      prompt.results.resize(options_.num_outputs());
      for (const Output& output : prompt.results) {
        lengths.push_back(output.length);
        scores.push_back(output.score);
        paths.push_back(path_of(output));
      }
    }
    const int64_t longest = lengths.empty() ? 0 : std::ranges::max(lengths);
    const Indices& ends = options_.end_tokens();
    Indices tokens(paths.size() * longest, ends.empty() ? 0 : ends[0]);
    // Among the weights of all steps end to end, which follow a row of zeros.
    Indices weight_rows(tokens.size());
    for (size_t n = 0; n < paths.size(); ++n) {
      for (int64_t step = 0, first_row = 1; step < lengths[n]; ++step) {
        tokens[n * longest + step] = paths[n][step].token;
        weight_rows[n * longest + step] = first_row + paths[n][step].row;
        first_row += options_.with_alignment() ? weights_[step].size(0) : 0;
      }
    }
    const std::array<int64_t, 3> sizes{std::ssize(prompts_), options_.num_outputs(), longest};
    Hypotheses result{detail::to_tensor(tokens, device_).view(sizes),
                      detail::to_tensor(lengths, device_).view({sizes[0], sizes[1]}),
                      at::tensor(scores, at::kDouble)
                          .to(device_, at::promoteTypes(logits_dtype, at::kFloat))
                          .view({sizes[0], sizes[1]}),
                      {}};
    if (options_.with_alignment()) {
      weights_.insert(weights_.begin(), weights_[0].new_zeros({1, weights_[0].size(1)}));
      result.alignment = at::cat(weights_)
                             .index_select(0, detail::to_tensor(weight_rows, weights_[0].device()))
                             .unflatten(0, sizes);
    }
    return result;
  }

  const GenerationOptions& options_;
  at::Device device_;
  std::vector<PromptSearch> prompts_;
  std::vector<TokenNode> nodes_;
  Indices row_prompts_;
  std::vector<at::Tensor> weights_;  // one for each step
  at::Tensor history_;               // for the hook
  std::optional<detail::RuleKeeper> rules_;
};

}  // namespace

Hypotheses search(Searchable& model, const at::Tensor& prompts, const GenerationOptions& options,
                  const at::Tensor& lengths) {
  kSearchChecks.untraced("search");
  detail::check_options(kSearchChecks, options);
  kSearchChecks.tokens({"prompts", prompts}, prompts);
  kSearchChecks.lengths({"lengths", lengths}, {"prompts", prompts});
  const at::Tensor counts = lengths.defined()
                                ? lengths.to(at::kLong)
                                : prompts.new_full({prompts.size(0)}, prompts.size(1), at::kLong);
  const Indices real_lengths = detail::to_indices(counts);
  for (const int64_t count : real_lengths) {
    kSearchChecks.positive("each prompt's length", count);
    kSearchChecks.within("each prompt's length", count, 1, prompts.size(1));
  }
  if (const std::optional<SamplingOptions>& sampling = options.sampling()) {
    const size_t generators = sampling->generators().size();
    kSearchChecks.require(generators == 0 || generators == real_lengths.size(),
                          "generators must hold one for each of the ", real_lengths.size(),
                          " prompts, got ", generators);
  }
  const at::NoGradGuard no_grad;
  return Search(options, prompts, real_lengths)
      .run(model, model.start(prompts, counts, options.with_alignment()));
}

Generated detail::search_for_best(Searchable& model, const at::Tensor& source, int64_t start_token,
                                  const GenerationOptions& options) {
  const Hypotheses best =
      search(model, source.new_full({source.size(0), 1}, start_token, at::kLong), options);
  return {best.tokens.squeeze(1), best.lengths.squeeze(1), best.scores.squeeze(1),
          best.alignment.defined() ? best.alignment.squeeze(1) : at::Tensor()};
}

}  // namespace attnops::nn
