#include "nn/beam_search.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <limits>
#include <vector>

namespace attnops::nn::detail {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// What one step chose. Each is (B, K), but for the weights.
struct Choice {
  at::Tensor tokens;
  at::Tensor parents;  // the beams that the tokens continue
  at::Tensor weights;  // (B, K, S), by parent
};

/// The K outputs that each source keeps, best first. An ended one stays and competes unchanged. It
/// may be pushed out by others that later fall below it, so the best so far is also kept apart.
class Beams {
 public:
  Beams(const at::Tensor& source, const SearchOptions& options)
      : options_(options),
        lengths_(
            at::zeros({source.size(0), options.beam_size()}, source.options().dtype(at::kLong))),
        has_ended_(at::zeros_like(lengths_, at::kBool)),
        log_probs_(at::full_like(lengths_, kImpossible, at::kFloat)),
        best_{log_probs_.narrow(1, 0, 1).clone(), lengths_.narrow(1, 0, 1) + 1,
              lengths_.narrow(1, 0, 1).clone()} {
    log_probs_.select(1, 0).zero_();  // The beams start alike, so only one counts.
  }

  /// Keeps the best K continuations, given each beam's logits, (B, K, V).
  Choice advance(const at::Tensor& logits, bool is_last) {
    // Only a beam's own best K tokens can be among them, so the rest works on those alone.
    const int64_t candidates = std::min(options_.beam_size(), logits.size(2));
    auto [next, tokens] = logits.log_softmax(2, at::promoteTypes(logits.scalar_type(), at::kFloat))
                              .topk(candidates, 2);
    const std::optional<int64_t> end_token = options_.end_token();
    if (end_token) {
      next.masked_fill_(has_ended_.unsqueeze(2), kImpossible);
      next.select(2, 0).masked_fill_(has_ended_, 0);
      tokens.select(2, 0).masked_fill_(has_ended_, *end_token);
    }
    next += log_probs_.unsqueeze(2);
    lengths_ += has_ended_.logical_not();

    at::Tensor ranked = next;
    if (options_.length_penalty() > 0) {
      ranked = next / lengths_.to(next.scalar_type()).pow(options_.length_penalty()).unsqueeze(2);
    }
    const auto [scores, best] = ranked.flatten(1).topk(options_.beam_size(), 1);
    Choice choice{tokens.flatten(1).gather(1, best), best.floor_divide(candidates), {}};
    log_probs_ = next.flatten(1).gather(1, best);
    lengths_ = lengths_.gather(1, choice.parents);
    if (end_token) {
      has_ended_ = (choice.tokens == *end_token).logical_or(log_probs_ == kImpossible);
    }
    if (end_token || is_last) {
      keep_best(is_last ? scores : scores.where(has_ended_, kImpossible));
    }
    return choice;
  }

  bool is_settled() const {
    if (!options_.end_token()) {
      return false;
    }
    // With no length penalty scores only fall, so nothing overtakes a best output that has ended.
    const bool can_rise = options_.length_penalty() > 0;
    return (can_rise ? has_ended_ : has_ended_.select(1, 0)).all().item<bool>();
  }

  /// Follows the best beam back through the choices.
  Generated best(const std::vector<Choice>& choices) const {
    std::vector<at::Tensor> tokens(choices.size());
    std::vector<at::Tensor> weights(choices.size());
    at::Tensor beam = best_.beams;
    for (int64_t step = std::ssize(choices) - 1; step >= 0; --step) {
      beam = at::where(best_.lengths == step + 1, best_.beams, beam);
      tokens[step] = choices[step].tokens.gather(1, beam);
      beam = choices[step].parents.gather(1, beam);
      if (options_.with_alignment()) {
        weights[step] = choices[step].weights.take_along_dim(beam.unsqueeze(2), 1);
      }
    }
    const int64_t longest = best_.lengths.numel() > 0 ? best_.lengths.max().item<int64_t>() : 0;
    const at::Tensor is_real = at::arange(longest, lengths_.options()) < best_.lengths;
    Generated result{
        at::cat(tokens, 1).narrow(1, 0, longest).where(is_real, options_.end_token().value_or(0)),
        best_.lengths.flatten(),
        best_.scores.flatten(),
        {}};
    if (options_.with_alignment()) {
      result.alignment = at::cat(weights, 1).narrow(1, 0, longest) * is_real.unsqueeze(2);
    }
    return result;
  }

 private:
  /// A finished output. Each is (B, 1), and `beams` is its place at its last step.
  struct Finished {
    at::Tensor scores;
    at::Tensor lengths;
    at::Tensor beams;
  };

  void keep_best(const at::Tensor& finished_scores) {
    const auto [scores, beams] = finished_scores.max(1, /*keepdim=*/true);
    const at::Tensor stays = scores <= best_.scores;  // So a NaN from the model is reported.
    best_ = {best_.scores.where(stays, scores),
             best_.lengths.where(stays, lengths_.gather(1, beams)),
             best_.beams.where(stays, beams)};
  }

  SearchOptions options_;
  at::Tensor lengths_;
  at::Tensor has_ended_;
  at::Tensor log_probs_;
  Finished best_;
};

}  // namespace

Generated beam_search(const Stepper& model, const at::Tensor& source,
                      const SearchOptions& options) {
  const int64_t sources = source.size(0);
  const int64_t width = options.beam_size();
  const at::TensorOptions indices = source.options().dtype(at::kLong);
  const at::Tensor first_rows = (at::arange(sources, indices) * width).unsqueeze(1);

  Beams beams(source, options);
  std::vector<Choice> choices;
  at::Tensor tokens = at::full({sources, width}, options.start_token(), indices);
  while (true) {
    const auto [logits, weights] = model.step(tokens.reshape({sources * width, 1}));
    const bool is_last = std::ssize(choices) + 1 == options.max_length();
    Choice& choice = choices.emplace_back(
        beams.advance(logits.reshape({sources, width, logits.size(2)}), is_last));
    if (options.with_alignment()) {
      choice.weights = weights.reshape({sources, width, source.size(1)});
    }
    if (is_last || beams.is_settled()) {
      return beams.best(choices);
    }
    if (width > 1) {
      model.reorder((first_rows + choice.parents).flatten());
    }
    tokens = choice.tokens;
  }
}

}  // namespace attnops::nn::detail
