// Gathers the added tokens from the files in which releases of transformers have listed them.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "models/tokenizers/folder.h"

namespace attnops::models::detail {
namespace {

/// In the order in which transformers numbers those that are new.
constexpr std::array kRoles{"bos_token", "eos_token", "unk_token", "sep_token",
                            "pad_token", "cls_token", "mask_token"};

/// What a class takes where the folder is silent, in the order of kRoles.
std::array<const char*, kRoles.size()> default_tokens(TokenizerClass kind) {
  constexpr const char* kEnd = "<|endoftext|>";
  switch (kind) {
    case TokenizerClass::kBert:
      return {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
    case TokenizerClass::kGpt2:
    case TokenizerClass::kWhisper:
      return {kEnd, kEnd, kEnd, "", "", "", ""};
    case TokenizerClass::kLlama:
      return {"<s>", "</s>", "<unk>", "", "", "", ""};
    case TokenizerClass::kQwen2:
      return {"", kEnd, kEnd, "", kEnd, "", ""};
    case TokenizerClass::kRoberta:
    case TokenizerClass::kXlmRoberta:
      return {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
    case TokenizerClass::kT5:
      return {"", "</s>", "<unk>", "", "<pad>", "", ""};
    default:
      return {"", "", "", "", "", "", ""};
  }
}

AddedToken read_added_token(const Settings& entry, int64_t id, bool is_named) {
  const bool is_special = is_named || entry.flag("special", false);
  return {.text = entry.text("content"),
          .id = id,
          .is_special = is_special,
          .is_normalized = entry.flag("normalized", !is_special),
          .takes_spaces_before = entry.flag("lstrip", false),
          .takes_spaces_after = entry.flag("rstrip", false),
          .must_be_whole_word = entry.flag("single_word", false)};
}

AddedToken read_special_token(const Settings& settings, const std::string& name) {
  return settings.value(name).is_object() ? read_added_token(settings.child(name), -1, true)
                                          : AddedToken{.text = settings.text(name, "")};
}

/// Those that have a role, whether or not every tokenizer knows it.
std::vector<AddedToken> named_tokens(const TokenizerFolder& folder) {
  std::vector<AddedToken> tokens;
  tokens.reserve(kRoles.size());
  for (const char* role : kRoles) {
    tokens.push_back(folder.named_token(role));
  }
  for (const std::string& name : folder.config.names()) {
    if (name.ends_with("_token") && folder.config.value(name).is_string() &&
        std::find(kRoles.begin(), kRoles.end(), name) == kRoles.end()) {
      tokens.push_back(read_special_token(folder.config, name));
    }
  }
  if (folder.config.value("extra_special_tokens").is_object()) {
    const Settings by_role = folder.config.child("extra_special_tokens");
    for (const std::string& role : by_role.names()) {
      tokens.push_back(read_special_token(by_role, role));
    }
  }
  return tokens;
}

/// The first list that a folder has.
std::vector<AddedToken> extra_tokens(const TokenizerFolder& folder) {
  std::vector<AddedToken> tokens;
  for (const Settings& settings : {folder.config, folder.special_tokens}) {
    for (const char* name : {"extra_special_tokens", "additional_special_tokens"}) {
      const nlohmann::json& list = settings.value(name);
      if (!tokens.empty() || list.empty() || list.is_object()) {
        continue;
      }
      if (list.is_array() && std::ranges::all_of(list, &nlohmann::json::is_string)) {
        for (const nlohmann::json& text : list) {
          tokens.push_back({.text = text.get<std::string>()});
        }
      } else {
        for (const Settings& entry : settings.children(name)) {
          tokens.push_back(read_added_token(entry, -1, true));
        }
      }
    }
  }
  return tokens;
}

std::vector<AddedToken> tokens_in_file(const Settings& file) {
  std::vector<AddedToken> tokens;
  for (const Settings& entry : file.children("added_tokens")) {
    tokens.push_back(read_added_token(entry, entry.index("id", Vocabulary::kMostTokens), false));
    entry.refuse_unread();
  }
  return tokens;
}

/// Those to which the folder gives a number. Of two with one text, the later counts.
std::vector<AddedToken> numbered_tokens(const TokenizerFolder& folder,
                                        const std::set<std::string>& specials) {
  std::vector<AddedToken> tokens;
  if (folder.config.mentions("added_tokens_decoder")) {
    const Settings by_token = folder.config.child("added_tokens_decoder");
    for (const std::string& name : by_token.names()) {
      int64_t id = -1;
      const char* end = name.data() + name.size();
      if (std::from_chars(name.data(), end, id).ptr != end || id < 0 ||
          id >= Vocabulary::kMostTokens) {
        by_token.refuse(name, "be named by a token's number");
      }
      tokens.push_back(read_added_token(by_token.child(name), id, false));
    }
    return tokens;
  }
  const Settings oldest = Settings::if_present(folder.path + "/added_tokens.json");
  for (const std::string& text : oldest.names()) {
    const bool is_special = specials.contains(text);
    tokens.push_back({text, oldest.index(text, Vocabulary::kMostTokens), is_special, !is_special});
  }
  std::ranges::copy(tokens_in_file(folder.file), std::back_inserter(tokens));
  return tokens;
}

bool is_timestamp(std::string_view text) {
  return text.size() > 4 && text.starts_with("<|") && text.ends_with("|>") &&
         text.find_first_not_of("0123456789.", 2) == text.size() - 2;
}

}  // namespace

AddedToken TokenizerFolder::named_token(const std::string& role) const {
  for (const Settings& settings : {special_tokens, config}) {
    if (settings.mentions(role)) {
      return read_special_token(settings, role);
    }
  }
  return {.text = default_tokens(kind).at(std::find(kRoles.begin(), kRoles.end(), role) -
                                          kRoles.begin())};
}

void read_added_tokens(const TokenizerFolder& folder, Pipeline& pipeline) {
  AddedTokens& added = pipeline.added;
  const Vocabulary& vocabulary = pipeline.model->vocabulary();
  const auto add = [&](AddedToken token) {
    const int64_t next = std::max(vocabulary.size(), added.end());
    token.id = pipeline.token_of(token.text).value_or(token.id >= 0 ? token.id : next);
    // transformers leaves them out of a text, though Whisper's files do not call them special.
    token.is_special |= folder.kind == TokenizerClass::kWhisper && is_timestamp(token.text);
    added.add(token);
  };

  std::vector<AddedToken> specials = named_tokens(folder);
  std::set<std::string> named_texts;
  for (const AddedToken& token : specials) {
    named_texts.insert(token.text);
  }
  std::set<std::string> special_texts = named_texts;
  for (const AddedToken& token : extra_tokens(folder)) {
    specials.push_back(token);
    special_texts.insert(token.text);
  }

  if (folder.kind == TokenizerClass::kAsInFile) {
    std::ranges::for_each(tokens_in_file(folder.file), add);
  }
  for (AddedToken token : numbered_tokens(folder, special_texts)) {
    const AddedToken* known = added.find(token.text);
    if (known == nullptr || *known != token || folder.kind != TokenizerClass::kAsInFile) {
      token.is_special |= named_texts.contains(token.text);
      add(token);
    }
  }
  if (folder.kind == TokenizerClass::kT5) {
    // They count down to the end of a spiece.model. A tokenizer.json has them as pieces.
    const int64_t count = folder.config.has("extra_ids") ? folder.config.count("extra_ids") : 100;
    for (int64_t number = 0; number < count; ++number) {
      AddedToken sentinel{.text = fmt::format("<extra_id_{}>", number)};
      if (pipeline.files.contains("spiece.model")) {
        sentinel.id = vocabulary.size() + count - 1 - number;
      }
      if (added.find(sentinel.text) == nullptr) {
        add(sentinel);
      }
    }
  }
  for (const AddedToken& token : specials) {
    if (folder.kind == TokenizerClass::kQwen2) {
      add({.text = token.text});
    } else if (added.find(token.text) == nullptr) {
      add(token);
    }
  }
  added.index(pipeline.normalizers);
}

}  // namespace attnops::models::detail
