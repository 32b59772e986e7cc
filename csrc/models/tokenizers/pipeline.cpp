#include "models/tokenizers/pipeline.h"

#include <fmt/format.h>

#include <stdexcept>

namespace attnops::models::detail {

void Pipeline::encode(std::string_view text, bool starts_input,
                      const AddedTokens::Filter& is_allowed, Tokens& tokens) const {
  const auto on_token = [&](int64_t token) {
    tokens.push_back(token);
    starts_input = false;
  };
  const auto on_normalized = [&](std::string_view plain) {
    Words words{{std::string(plain), starts_input}};
    for (const PreTokenizer& step : pre_tokenizers) {
      Words parts;
      for (const Word& word : words) {
        step(word, parts);
      }
      words = std::move(parts);
    }
    for (const Word& word : words) {
      model->encode(word.text, tokens);
    }
  };
  const auto on_raw = [&](std::string_view plain) {
    added.split(normalize(normalizers, plain), /*is_normalized=*/true, is_allowed, on_normalized,
                on_token);
  };
  added.split(text, /*is_normalized=*/false, is_allowed, on_raw, on_token);
}

void Pipeline::require_known(const Tokens& tokens) const {
  for (const int64_t token : tokens) {
    if (vocab_size && token >= *vocab_size) {
      throw std::invalid_argument(
          fmt::format("{} must be among the model's {} tokens, got the token {}",
                      piece_of(token).value_or("a special token"), *vocab_size, token));
    }
  }
}

std::optional<int64_t> Pipeline::token_of(std::string_view piece) const {
  const AddedToken* token = added.find(piece);
  return token != nullptr ? token->id : model->vocabulary().find(piece);
}

std::optional<std::string> Pipeline::piece_of(int64_t token) const {
  const AddedToken* found = added.find(token);
  const std::string* piece = found != nullptr ? &found->text : model->vocabulary().piece_of(token);
  return piece != nullptr ? std::optional(*piece) : std::nullopt;
}

std::optional<std::string> Pipeline::piece_to_decode(int64_t token,
                                                     bool skip_special_tokens) const {
  const AddedToken* found = added.find(token);
  if (found != nullptr && found->is_special && skip_special_tokens) {
    return std::nullopt;
  }
  return found != nullptr && found->is_normalized ? normalize(normalizers, found->text)
                                                  : piece_of(token);
}

}  // namespace attnops::models::detail
