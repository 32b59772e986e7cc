#include "nn/generation/token_model.h"

namespace attnops::nn::detail {
namespace {

/// One step of `model`. finish(step, features and weights) gives its result.
template <typename Finish>
Attended step_on_tokens(TokenModel& model, Argument tokens, RaggedCache& cache,
                        const at::Tensor& lengths, bool with_weights, const Finish& finish) {
  const at::NoGradGuard no_grad;
  const at::Tensor& table = model.embeddings();
  model.checks.tokens(tokens, table);
  RaggedStep step(model.checks, cache, tokens, lengths);
  Attended result =
      finish(step, model.features(step, step.take_tokens(tokens, table), with_weights));
  step.commit();
  return result;
}

class FreshSearch : public Searchable {
 public:
  FreshSearch(std::unique_ptr<TokenModel> model, RaggedCache origin)
      : model_(std::move(model)), origin_(std::move(origin)) {}

  Attended start(const at::Tensor& prompts, const at::Tensor& lengths, bool with_weights) override {
    model_->check_may_search();
    const size_t batch = origin_.lengths().size();
    model_->checks.tokens({"prompts", prompts}, model_->embeddings());
    model_->checks.require(std::cmp_equal(prompts.size(0), batch),
                           "prompts must have the batch size of source (", batch, "), got shape ",
                           prompts.sizes());
    cache_ = origin_;
    if (prompts.is_cpu() && prompts.size(1) > kPromptPiece) {
      model_->checks.lengths({"lengths", lengths}, {"prompts", prompts});
      const at::Tensor counts =
          lengths.defined() ? lengths.to(at::kLong)
                            : prompts.new_full({prompts.size(0)}, prompts.size(1), at::kLong);
      // An empty prompt gets its error below.
      if (counts.all().item<bool>()) {
        return start_in_pieces(prompts, counts - 1, with_weights);
      }
    }
    return model_->step_to_last({"prompts", prompts}, cache_, lengths, with_weights);
  }

  Attended advance(const at::Tensor& rows, const at::Tensor& tokens, bool with_weights) override {
    model_->checks.rank({"tokens", tokens}, 1, "(rows)");
    cache_.select(rows);
    return model_->step_to_last({"tokens", tokens.unsqueeze(1)}, cache_, {}, with_weights);
  }

 private:
  /// The activations of a longer prompt would take as much memory as its keys and values.
  static constexpr int64_t kPromptPiece = 1024;

  /// `last` has the place of each prompt's last token.
  Attended start_in_pieces(const at::Tensor& prompts, const at::Tensor& last, bool with_weights) {
    const int64_t longest = prompts.size(0) == 0 ? 0 : last.max().item<int64_t>();
    RaggedRows& rows = RaggedRows::of(cache_);
    rows.reserve(rows.slots, longest + 1);
    for (int64_t first = 0; first < longest; first += kPromptPiece) {
      const at::Tensor piece = prompts.slice(1, first, first + kPromptPiece);
      model_->read({"prompts", piece}, cache_, (last - first).clamp(0, piece.size(1)));
    }
    return model_->step_to_last({"prompts", prompts.gather(1, last.unsqueeze(1))}, cache_, {},
                                with_weights);
  }

  std::unique_ptr<TokenModel> model_;
  RaggedCache origin_;
  RaggedCache cache_{0};
};

}  // namespace

Attended TokenModel::step(Argument tokens, RaggedCache& cache, const at::Tensor& lengths,
                          bool with_weights) {
  return step_on_tokens(*this, tokens, cache, lengths, with_weights,
                        [&](const RaggedStep& pass, const Attended& all) {
                          return Attended{pass.pad(logits(all.output)), pass.pad(all.weights)};
                        });
}

Attended TokenModel::step_to_last(Argument tokens, RaggedCache& cache, const at::Tensor& lengths,
                                  bool with_weights) {
  const auto finish = [&](const RaggedStep& pass, const Attended& all) {
    for (const int64_t added : pass.counts) {
      checks.require(added >= 1, "each row must have from 1 to ", tokens.tensor.size(1),
                     " tokens (the padded length), got ", added);
    }
    return Attended{logits(pass.last_of_each_row(all.output)), pass.last_of_each_row(all.weights)};
  };
  return step_on_tokens(*this, tokens, cache, lengths, with_weights, finish);
}

void TokenModel::read(Argument tokens, RaggedCache& cache, const at::Tensor& lengths) {
  step_on_tokens(*this, tokens, cache, lengths, /*with_weights=*/false,
                 [](const RaggedStep&, const Attended&) { return Attended(); });
}

void TokenModel::check_may_search() {
  embeddings();
  checks.untraced("generate");
  checks.require(!drops_out(),
                 "generate needs dropout to be off, got training mode: call eval() first");
}

void TokenModel::check_room(int64_t length, int64_t added, const GenerationOptions& options) const {
  if (const std::optional<int64_t> limit = learned_positions()) {
    checks.require(length + added <= *limit,
                   "a prompt and max_tokens must fit the learned positions (", *limit, "), got ",
                   length, " and ", options.max_tokens());
  }
}

std::unique_ptr<Searchable> searchable(std::unique_ptr<TokenModel> model, RaggedCache origin) {
  return std::make_unique<FreshSearch>(std::move(model), std::move(origin));
}

}  // namespace attnops::nn::detail
