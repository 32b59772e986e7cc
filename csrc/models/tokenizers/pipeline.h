#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "attnops/models/tokenizer.h"
#include "models/tokenizers/added_tokens.h"
#include "models/tokenizers/decoder.h"
#include "models/tokenizers/normalizers.h"
#include "models/tokenizers/post_processor.h"
#include "models/tokenizers/pre_tokenizers.h"
#include "models/tokenizers/word_model.h"

namespace attnops::models::detail {

/// A tokenizer's steps, in the order of the tokenizers package.
struct Pipeline {
  std::string folder;
  std::map<std::string, std::string> files;
  std::optional<int64_t> vocab_size;

  AddedTokens added;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  std::unique_ptr<WordModel> model;
  Surroundings surroundings;
  Decoding decoding;

  /// Appends the tokens of a part of an input, which is UTF-8. An added token that is not allowed
  /// is spelled out.
  void encode(std::string_view text, bool starts_input, const AddedTokens::Filter& is_allowed,
              Tokens& tokens) const;
  /// Throws std::invalid_argument for a token that is not below vocab_size.
  void require_known(const Tokens& tokens) const;

  std::optional<int64_t> token_of(std::string_view piece) const;
  std::optional<std::string> piece_of(int64_t token) const;
  /// What the decoder gets for the token, if anything.
  std::optional<std::string> piece_to_decode(int64_t token, bool skip_special_tokens) const;
};

/// Builds the steps that transformers' AutoTokenizer builds for `pipeline.folder`.
void read_pipeline(Pipeline& pipeline);

inline bool any_added_token(const AddedToken& /*token*/) {
  return true;
}

}  // namespace attnops::models::detail

struct attnops::models::Tokenizer::Steps : detail::Pipeline {};
