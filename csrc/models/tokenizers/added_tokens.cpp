#include "pretrained/added_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace examples {

void AddedTokens::read(const Settings& tokenizer, const std::string& folder, bool ignores_spaces) {
  // The first file that lists a token decides.
  const auto add_entry = [&](const Settings& entry, int64_t token) {
    if (find(entry.text("content"))) {
      return;
    }
    entry.allow_only("single_word", {"false"});
    if (!ignores_spaces) {
      entry.allow_only("lstrip", {"false"});
      entry.allow_only("rstrip", {"false"});
    }
    const bool is_special = entry.flag("special", false);
    add(entry.text("content"), {token, is_special, entry.flag("normalized", !is_special)});
  };
  for (const Settings& entry : tokenizer.children("added_tokens")) {
    add_entry(entry, entry.index("id", INT32_MAX));
  }
  const Settings config = Settings::if_present(folder + "/tokenizer_config.json");
  const Settings by_token = config.child("added_tokens_decoder");
  for (const std::string& name : by_token.names()) {
    int64_t token = -1;
    std::from_chars(name.data(), name.data() + name.size(), token);
    if (token < 0) {
      by_token.refuse(name, "be named by a token's number");
    }
    add_entry(by_token.child(name), token);
  }
  const Settings oldest = Settings::if_present(folder + "/added_tokens.json");
  for (const std::string& text : oldest.names()) {
    if (!find(text)) {
      add(text, {oldest.index(text, INT32_MAX), /*is_special=*/false, /*is_normalized=*/true});
    }
  }

  config.allow_only("split_special_tokens", {"false"});
  for (const char* name : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const nlohmann::json& text : config.value(name)) {
      const auto found = text.is_string() ? tokens_.find(text.get<std::string>()) : tokens_.end();
      if (found != tokens_.end()) {
        found->second.is_special = true;
      } else if (text.is_string()) {
        config.refuse(name,
                      "hold only tokens to which the folder gives a number, unlike " + text.dump());
      }
    }
  }
}

void AddedTokens::add(const std::string& text, const Token& token) {
  if (!text.empty()) {
    tokens_.insert_or_assign(text, token);
    sizes_[text[0]].insert(text.size());
  }
}

std::optional<int64_t> AddedTokens::find(std::string_view text) const {
  const auto found = tokens_.find(text);
  return found == tokens_.end() ? std::nullopt : std::optional(found->second.id);
}

void AddedTokens::split(std::string_view text, const Filter& is_allowed,
                        const std::function<void(std::string_view)>& on_plain,
                        const std::function<void(std::string_view, int64_t)>& on_token) const {
  const auto of_kind = [&](bool is_normalized) {
    return [&, is_normalized](const Token& token) {
      return token.is_normalized == is_normalized && is_allowed(token);
    };
  };
  split_once(
      text, of_kind(false),
      [&](std::string_view rest) { split_once(rest, of_kind(true), on_plain, on_token); },
      on_token);
}

void AddedTokens::split_once(std::string_view text, const Filter& is_allowed,
                             const std::function<void(std::string_view)>& on_plain,
                             const std::function<void(std::string_view, int64_t)>& on_token) const {
  size_t plain_start = 0;
  const auto end_plain_at = [&](size_t end) {
    if (end > plain_start) {
      on_plain(text.substr(plain_start, end - plain_start));
    }
  };
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, plain_start)) {
    const auto sizes = sizes_.find(text[at]);
    if (sizes == sizes_.end()) {
      continue;
    }
    for (const size_t size : sizes->second) {
      const auto found = tokens_.find(text.substr(at, size));
      if (found != tokens_.end() && is_allowed(found->second)) {
        if (found->second.id >= vocab_size_) {
          throw std::invalid_argument(
              fmt::format("{} must be among the model's {} tokens, got the token {}", found->first,
                          vocab_size_, found->second.id));
        }
        end_plain_at(at);
        on_token(found->first, found->second.id);
        plain_start = at + found->first.size();
        break;
      }
    }
  }
  end_plain_at(text.size());
}

}  // namespace examples
