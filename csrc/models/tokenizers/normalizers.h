#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "models/settings.h"
#include "models/tokenizers/unicode.h"

namespace attnops::models::detail {

/// From UTF-8 to UTF-8.
using Normalizer = std::function<std::string(std::string_view)>;

/// Appends the steps of a tokenizer.json's "normalizer".
void read_normalizers(const Settings& step, std::vector<Normalizer>& steps);
std::string normalize(const std::vector<Normalizer>& steps, std::string_view text);

Normalizer normal_form(NormalForm form);

struct BertCleaning {
  bool drops_controls, isolates_chinese, strips_accents, lowercases;
};
Normalizer bert_normalizer(BertCleaning options);

/// The step "Precompiled", which is SentencePiece's table of replacements.
Normalizer read_character_map(const Settings& step);

}  // namespace attnops::models::detail
