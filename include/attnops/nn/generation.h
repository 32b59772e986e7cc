#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <torch/arg.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "attnops/export.h"
#include "attnops/nn/cache.h"

// Greedy search, beam search and sampling, on any model.
namespace attnops::nn {

/// All that a search needs of a model. Both methods give the next token's logits for each row,
/// (N, V), and on request its weights on a source, (N, S). Gradients are off.
class ATTNOPS_API Searchable {
 public:
  virtual ~Searchable() = default;

  /// Forgets all rows, and starts one for each of prompts (B, T), whose `lengths` are (B).
  virtual Attended start(const at::Tensor& prompts, const at::Tensor& lengths,
                         bool with_weights) = 0;

  /// New row i is what was row rows[i], followed by tokens[i]. Both are (N), int64. An old row may
  /// be named many times, or never again.
  virtual Attended advance(const at::Tensor& rows, const at::Tensor& tokens, bool with_weights) = 0;
};

/// They apply in this order.
struct SamplingOptions {
  /// Divides the logits. Above 0.
  TORCH_ARG(double, temperature) = 1.0;
  /// Keeps this many of the likeliest tokens.
  TORCH_ARG(std::optional<int64_t>, top_k);
  /// Keeps the fewest likeliest tokens whose probabilities add up to this. Above 0, and at most 1.
  TORCH_ARG(double, top_p) = 1.0;
  /// Default: the CPU's own.
  TORCH_ARG(std::optional<at::Generator>, generator);
  /// In place of that, one for each prompt. A prompt's samples then do not depend on its batch.
  TORCH_ARG(std::vector<at::Generator>, generators);
};

/// Changes the logits (N, V) in place; -inf forbids a token, and NaN or inf is an error. Row i
/// continues prompt prompts[i], after which it has tokens[i], which is (N, the steps so far).
using LogitsHook =
    std::function<void(at::Tensor& logits, const at::Tensor& prompts, const at::Tensor& tokens)>;

/// Gets each token of the result in order, once it is certain. For a beam of more than 1, that is
/// when its prompt's search ends.
using TokenCallback = std::function<void(int64_t prompt, int64_t output, int64_t token)>;

/// Rules on which token may come next, with the meaning that they have in Hugging Face's
/// transformers. They apply after a logits hook, in this order. A row's sequence is its prompt and
/// then its output so far. With a beam, they change the log-probabilities, which are not normalised
/// again. Otherwise they change the logits.
struct TokenRules {
  using TokensByPosition = std::map<int64_t, int64_t>;

  /// Divides the positive logits of the sequence's tokens, and multiplies the negative. Above 0.
  TORCH_ARG(double, repetition_penalty) = 1.0;
  /// No run of this many tokens occurs twice in the sequence. 0 allows any.
  TORCH_ARG(int64_t, no_repeat_ngram_size) = 0;
  /// No end token comes before the sequence has this many tokens.
  TORCH_ARG(int64_t, min_length) = 0;
  /// No end token comes before the output has this many tokens.
  TORCH_ARG(int64_t, min_new_tokens) = 0;
  /// The token at a position of the sequence, counted from 0. It is certain, and so costs an output
  /// nothing. A position within the prompt has no effect.
  TORCH_ARG(TokensByPosition, forced_tokens);
  /// The last token of an output that reaches max_tokens is one of these.
  TORCH_ARG(std::vector<int64_t>, forced_last_tokens);

 public:
  bool operator==(const TokenRules&) const = default;
};

/// When a prompt's search ends, once beam_size of its outputs have. These are the values True,
/// False and "never" of transformers' early_stopping.
enum class EarlyStopping : uint8_t {
  kAtOnce,
  /// When the best output that goes on scores no more than the worst of those.
  kWhenBehind,
  /// When it could not do so at any length.
  kWhenHopeless,
};

namespace detail {

/// The options of every search.
struct SearchValues {
 protected:
  /// How many outputs, ended or not, each prompt keeps at each step. 1 is greedy. Up to 65,536.
  int64_t beam_size_ = 1;
  /// An output's score is its log-probability over length^length_penalty. From 0 to 6.
  double length_penalty_ = 0.0;
  /// Makes the beam that of Hugging Face's transformers: an output that ends leaves the beam, and
  /// another takes its place.
  std::optional<EarlyStopping> early_stopping_;
  /// Draws each token. beam_size must then be 1.
  std::optional<SamplingOptions> sampling_;
  TokenRules rules_;
  bool with_alignment_ = false;
  LogitsHook logits_hook_;
  TokenCallback on_token_;
};

/// Gives those values the methods that TORCH_ARG would, whose setters return an `Options`.
template <typename Options>
class WithSearchValues : public SearchValues {
  friend Options;
  WithSearchValues() = default;

 public:
#define ATTNOPS_SEARCH_ARG(name)                        \
  Options& name(decltype(name##_) value) {              \
    name##_ = std::move(value);                         \
    return static_cast<Options&>(*this);                \
  }                                                     \
  const auto& name() const noexcept { return name##_; } \
  auto& name() noexcept { return name##_; }

  ATTNOPS_SEARCH_ARG(beam_size)
  ATTNOPS_SEARCH_ARG(length_penalty)
  ATTNOPS_SEARCH_ARG(early_stopping)
  ATTNOPS_SEARCH_ARG(sampling)
  ATTNOPS_SEARCH_ARG(rules)
  ATTNOPS_SEARCH_ARG(with_alignment)
  ATTNOPS_SEARCH_ARG(logits_hook)
  ATTNOPS_SEARCH_ARG(on_token)
#undef ATTNOPS_SEARCH_ARG
};

}  // namespace detail

/// For a search from prompts. It also has the options of every search, above.
struct GenerationOptions : detail::WithSearchValues<GenerationOptions> {
  explicit GenerationOptions(int64_t max_tokens) : max_tokens_(max_tokens) {}

  /// The most tokens in an output, its end token among them. From 1 to 1,048,576.
  TORCH_ARG(int64_t, max_tokens);
  /// Any of these ends an output.
  TORCH_ARG(std::vector<int64_t>, end_tokens);
  /// n. At most beam_size, unless they are sampled.
  TORCH_ARG(int64_t, num_outputs) = 1;
};

/// n outputs for each prompt: the best first, or samples in no order. T is the greatest length.
struct Hypotheses {
  /// (B, n, T), int64: without the prompt, and padded with the first end token or else with 0.
  at::Tensor tokens;
  /// (B, n), int64. They count the end token. Where there is no such output, 0.
  at::Tensor lengths;
  /// (B, n), float32, or float64 for a float64 model. Where there is no such output, -inf. They
  /// follow the hook's and the rules' changes, but not SamplingOptions'.
  at::Tensor scores;
  /// (B, n, T, S), on request: how much each token attended to each source position.
  at::Tensor alignment;
};

/// Continues prompts (B, T), int32 or int64. `lengths` (B) count their real tokens, at least 1
/// each. For an encoder-decoder, a prompt is the start token and then any forced tokens.
ATTNOPS_API Hypotheses search(Searchable& model, const at::Tensor& prompts,
                              const GenerationOptions& options, const at::Tensor& lengths = {});

}  // namespace attnops::nn
