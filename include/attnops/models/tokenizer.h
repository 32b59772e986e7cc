#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attnops/export.h"

namespace attnops::models {

using Tokens = std::vector<int64_t>;

/// Between text and tokens, as a Hugging Face folder describes it. Copies share their tables, and
/// threads may share one. A fault in a file is a std::runtime_error, and a fault in a text or a
/// token is a std::invalid_argument.
class ATTNOPS_API Tokenizer {
 public:
  /// Reads the folder's spiece.model, or else its tokenizer.json. With `vocab_size`, a text that
  /// needs a token beyond the model's is refused.
  explicit Tokenizer(const std::string& folder, std::optional<int64_t> vocab_size = std::nullopt);

  /// A whole input, with the special tokens that go around one, unless they are turned off. An
  /// added token in the text, such as "</s>", is one token.
  Tokens encode(std::string_view text, bool add_special_tokens = true) const;
  /// The same, but the text's own tokens are cut at the end so that there are at most that many.
  Tokens encode_truncated(std::string_view text, int64_t max_tokens) const;

  /// A token that the tokenizer does not know, such as a model's spare one, gives no text.
  std::string decode(std::span<const int64_t> tokens, bool skip_special_tokens = true) const;

  /// A token as the vocabulary spells it, such as "▁house", and back.
  std::optional<std::string> piece_of(int64_t token) const;
  std::optional<int64_t> token_of(std::string_view piece) const;
  /// A token's part of a text, where that is not its start. It may be a part of a character, and is
  /// empty for a special or an unknown token.
  std::string bytes_of(int64_t token) const;

  /// The folder's files of the tokenizer and of its chat template, by name, as they were read.
  const std::map<std::string, std::string>& files() const;

 private:
  friend class ChatTemplate;
  friend class TextStream;
  struct Steps;

  std::shared_ptr<const Steps> steps_;
};

/// Decodes tokens as they come. All that it gives, end to end, is what `decode` gives for them all.
class ATTNOPS_API TextStream {
 public:
  /// The text goes on from `before`, such as a prompt, which decides only whether it starts with a
  /// space.
  explicit TextStream(Tokenizer tokenizer, std::span<const int64_t> before = {});
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;
  ~TextStream();

  /// The text that has become certain. It is whole characters, and may be empty.
  std::string add(int64_t token);
  /// The rest.
  std::string finish();

 private:
  struct State;

  Tokenizer tokenizer_;
  std::unique_ptr<State> state_;
};

}  // namespace attnops::models
