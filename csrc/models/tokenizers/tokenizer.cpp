#include "attnops/models/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "models/tokenizers/pipeline.h"

namespace attnops::models {
namespace {

Tokens encode_input(const detail::Pipeline& steps, std::string_view text,
                    const detail::Surroundings& around, int64_t max_tokens) {
  if (!around.fault.empty()) {
    throw std::runtime_error(around.fault);
  }
  const int64_t specials = std::ssize(around.before) + std::ssize(around.after);
  if (max_tokens < specials) {
    throw std::invalid_argument(
        fmt::format("max_tokens must be at least the {} special tokens of an input, got {}",
                    specials, max_tokens));
  }
  detail::require_utf8(text, "text");
  Tokens tokens = around.before;
  steps.encode(text, /*starts_input=*/true, detail::any_added_token, tokens);
  tokens.resize(std::min<int64_t>(std::ssize(tokens), max_tokens - std::ssize(around.after)));
  tokens.insert(tokens.end(), around.after.begin(), around.after.end());
  steps.require_known(tokens);
  return tokens;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& folder, std::optional<int64_t> vocab_size) {
  if (vocab_size && *vocab_size < 1) {
    throw std::invalid_argument(fmt::format("vocab_size must be at least 1, got {}", *vocab_size));
  }
  auto steps = std::make_shared<Steps>();
  steps->folder = folder;
  steps->vocab_size = vocab_size;
  detail::read_pipeline(*steps);
  steps_ = std::move(steps);
}

Tokens Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return encode_input(*steps_, text,
                      add_special_tokens ? steps_->surroundings : detail::Surroundings{},
                      std::numeric_limits<int64_t>::max());
}

Tokens Tokenizer::encode_truncated(std::string_view text, int64_t max_tokens) const {
  return encode_input(*steps_, text, steps_->surroundings, max_tokens);
}

std::string Tokenizer::decode(std::span<const int64_t> tokens, bool skip_special_tokens) const {
  detail::Decoder decoder(steps_->decoding, /*starts_text=*/true);
  std::string text;
  for (const int64_t token : tokens) {
    if (const auto piece = steps_->piece_to_decode(token, skip_special_tokens)) {
      text += decoder.add(*piece);
    }
  }
  return text + decoder.finish();
}

std::optional<std::string> Tokenizer::piece_of(int64_t token) const {
  return steps_->piece_of(token);
}

std::optional<int64_t> Tokenizer::token_of(std::string_view piece) const {
  return steps_->token_of(piece);
}

std::string Tokenizer::bytes_of(int64_t token) const {
  const auto piece = steps_->piece_to_decode(token, /*skip_special_tokens=*/true);
  return piece ? steps_->decoding.bytes_of(*piece, /*is_first=*/false) : "";
}

const std::map<std::string, std::string>& Tokenizer::files() const {
  return steps_->files;
}

struct TextStream::State {
  detail::Decoder decoder;
};

TextStream::TextStream(Tokenizer tokenizer, std::span<const int64_t> before)
    : tokenizer_(std::move(tokenizer)) {
  const bool starts_text = std::ranges::none_of(before, [&](int64_t token) {
    return tokenizer_.steps_->piece_to_decode(token, /*skip_special_tokens=*/true).has_value();
  });
  state_ = std::make_unique<State>(State{{tokenizer_.steps_->decoding, starts_text}});
}

TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;
TextStream::~TextStream() = default;

std::string TextStream::add(int64_t token) {
  const auto piece = tokenizer_.steps_->piece_to_decode(token, /*skip_special_tokens=*/true);
  return piece ? state_->decoder.add(*piece) : "";
}

std::string TextStream::finish() {
  return state_->decoder.finish();
}

}  // namespace attnops::models
