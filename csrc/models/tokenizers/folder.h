#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "models/settings.h"
#include "models/tokenizers/pipeline.h"

namespace attnops::models::detail {

/// The class that transformers picks. All but kAsInFile rebuild the steps, from their own code and
/// tokenizer_config.json, and keep little more of tokenizer.json than its vocabulary.
enum class TokenizerClass : uint8_t {
  kAsInFile,
  kBert,
  kGpt2,
  kLlama,
  kQwen2,
  kRoberta,
  kT5,
  kWhisper,
  kXlmRoberta
};

/// A folder's files of the tokenizer. One that is missing has no settings.
struct TokenizerFolder {
  explicit TokenizerFolder(const std::string& folder);

  std::string path;
  Settings file, config;
  /// special_tokens_map.json, unless tokenizer_config.json is new enough to have replaced it.
  Settings special_tokens;
  TokenizerClass kind;

  /// The token that plays a role such as "eos_token". Its text is empty if none does.
  AddedToken named_token(const std::string& role) const;
};

/// The pipeline must have its model, and its normalizers.
void read_added_tokens(const TokenizerFolder& folder, Pipeline& pipeline);

}  // namespace attnops::models::detail
