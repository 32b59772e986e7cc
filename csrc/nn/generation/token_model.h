#pragma once

#include <memory>
#include <optional>

#include "attnops/nn/generation.h"
#include "nn/generation/ragged_step.h"

// Steps and searches over a cache, for every model from tokens to logits.
namespace attnops::nn::detail {

/// All that decoding needs of such a model. It refers to the model.
class TokenModel {
 public:
  explicit TokenModel(const Checks& model_checks) : checks(model_checks) {}
  virtual ~TokenModel() = default;

  /// The table that the tokens index. It checks the model's parts, so it is called first.
  virtual const at::Tensor& embeddings() = 0;
  /// The step's tokens (M) -> their last features (M, width), and on request (M, S) weights.
  virtual Attended features(RaggedStep& step, const at::Tensor& tokens, bool with_weights) = 0;
  virtual at::Tensor logits(const at::Tensor& features) = 0;
  virtual bool drops_out() const = 0;
  /// How long a row may get, if there is a limit.
  virtual std::optional<int64_t> learned_positions() const { return std::nullopt; }

  /// tokens (N, T) -> the logits after each, (N, T, V).
  Attended step(Argument tokens, RaggedCache& cache, const at::Tensor& lengths, bool with_weights);
  /// The same for the logits after each row's last token alone, (N, V).
  Attended step_to_last(Argument tokens, RaggedCache& cache, const at::Tensor& lengths,
                        bool with_weights);
  /// Adds the tokens, of which a row may have none, and computes no logits.
  void read(Argument tokens, RaggedCache& cache, const at::Tensor& lengths);
  /// A model's `generate` from a cache.
  Hypotheses search_from(const at::Tensor& prompts, const GenerationOptions& options,
                         RaggedCache& cache, const at::Tensor& lengths);

  void check_may_search();
  /// Rows of `length` tokens may go on for `added` more, which `generate` would find out too late.
  void check_room(int64_t length, int64_t added, const GenerationOptions& options) const;

  const Checks& checks;
};

/// Each of its searches starts from a copy of `origin`, whose rows are empty.
std::unique_ptr<Searchable> searchable(std::unique_ptr<TokenModel> model, RaggedCache origin);

}  // namespace attnops::nn::detail
