#include "attnops/models/chat_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "models/tokenizers/chat_format.h"
#include "models/tokenizers/pipeline.h"

namespace attnops::models {
namespace {

struct TemplateSource {
  std::string path, text;
};

TemplateSource read_template_source(const detail::Pipeline& steps) {
  if (const auto found = steps.files.find("chat_template.jinja"); found != steps.files.end()) {
    return {steps.folder + "/chat_template.jinja", found->second};
  }
  // From the copy, as the folder may have changed since the tokenizer read it.
  const auto found = steps.files.find("tokenizer_config.json");
  auto config = nlohmann::json::parse(found == steps.files.end() ? "{}" : found->second, nullptr,
                                      /*allow_exceptions=*/false);
  nlohmann::json chosen = config.is_object() ? config["chat_template"] : nullptr;
  if (chosen.is_array()) {
    for (nlohmann::json& entry : config["chat_template"]) {
      if (entry.is_object() && entry["name"] == "default") {
        chosen = entry["template"];
      }
    }
  }
  return {steps.folder + "/tokenizer_config.json",
          chosen.is_string() ? chosen.get<std::string>() : ""};
}

/// The marker's token, if it is always that token, and changes nothing beside it. The text between
/// two markers can then be encoded by itself.
std::optional<int64_t> token_of_marker(const detail::Pipeline& steps, const std::string& marker) {
  const detail::AddedToken* token = steps.added.find(marker);
  if (token == nullptr || token->takes_spaces_before || token->takes_spaces_after ||
      token->must_be_whole_word ||
      (token->is_normalized && detail::normalize(steps.normalizers, marker) != marker) ||
      std::ranges::any_of(steps.added.by_text(), [&](const auto& other) {
        return other.first != marker && other.first.find(marker) != std::string::npos;
      })) {
    return std::nullopt;
  }
  return token->id;
}

void check_messages(std::span<const Message> messages) {
  if (messages.empty()) {
    throw std::invalid_argument("messages must hold at least one message, got none");
  }
  for (size_t at = 0; at < messages.size(); ++at) {
    const std::string& role = messages[at].role;
    if (role != "user" && role != "assistant" && (role != "system" || at > 0)) {
      throw std::invalid_argument(fmt::format(
          R"(messages[{}].role must be user or assistant, or system in the first, got "{}")", at,
          role));
    }
    detail::require_utf8(messages[at].content, fmt::format("messages[{}].content", at));
  }
}

std::string_view without_first_newlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

/// What follows the last `mark`, or all of a text that has none.
std::string_view after_last(std::string_view mark, std::string_view text) {
  const size_t at = text.rfind(mark);
  return at == std::string_view::npos ? text : text.substr(at + mark.size());
}

bool is_question(const Message& message) {
  return message.role == "user" && !(message.content.starts_with("<tool_response>") &&
                                     message.content.ends_with("</tool_response>"));
}

/// Qwen3 keeps the reasoning only of the answers to the last question, in a layout of its own.
std::vector<Message> without_old_reasoning(std::span<const Message> messages) {
  std::vector<Message> result(messages.begin(), messages.end());
  const auto last_question = std::find_if(messages.rbegin(), messages.rend(), is_question);
  const size_t first_kept =
      last_question == messages.rend() ? messages.size() : messages.rend() - last_question;
  for (size_t at = 0; at < messages.size(); ++at) {
    if (messages[at].role != "assistant") {
      continue;
    }
    std::string_view answer = messages[at].content;
    std::string_view reasoning;
    if (const size_t end = answer.find("</think>"); end != std::string_view::npos) {
      reasoning = without_first_newlines(after_last("<think>", answer.substr(0, end)));
      reasoning = reasoning.substr(0, reasoning.find_last_not_of('\n') + 1);
      answer = without_first_newlines(after_last("</think>", answer));
    }
    result[at].content =
        at >= first_kept && (at + 1 == messages.size() || !reasoning.empty())
            ? fmt::format("<think>\n{}\n</think>\n\n{}", reasoning, without_first_newlines(answer))
            : std::string(answer);
  }
  return result;
}

}  // namespace

struct ChatTemplate::Format : detail::ChatFormat {
  int64_t start_token, end_token;
};

ChatTemplate::ChatTemplate(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {
  const detail::Pipeline& steps = *tokenizer_.steps_;
  const auto [path, source] = read_template_source(steps);
  const auto format = detail::recognise_chat_format(source);
  if (!format) {
    throw std::runtime_error(
        fmt::format("{}: chat_template must be plain ChatML, or Qwen's, got {:.80}", path,
                    source.empty() ? "none" : source));
  }
  const auto token_of = [&](const std::string& marker) {
    if (const auto token = token_of_marker(steps, marker)) {
      return *token;
    }
    throw std::runtime_error(fmt::format(
        "{}: chat_template must be plain ChatML, for which {} must be an added token without "
        "lstrip, rstrip or single_word, and no part of another",
        steps.folder, marker));
  };
  format_ = std::make_shared<const Format>(
      Format{*format, token_of("<|im_start|>"), token_of("<|im_end|>")});
}

Tokens ChatTemplate::encode(std::span<const Message> messages) const {
  check_messages(messages);
  std::vector<Message> rewritten;
  if (format_->drops_reasoning) {
    messages = rewritten = without_old_reasoning(messages);
  }
  const detail::Pipeline& steps = *tokenizer_.steps_;
  const auto is_marker = [&](int64_t token) {
    return token == format_->start_token || token == format_->end_token;
  };
  Tokens tokens;
  const auto append = [&](std::string_view text) {
    steps.encode(text, /*starts_input=*/false, detail::any_added_token, tokens);
  };
  if (const auto& system = format_->default_system; system && messages[0].role != "system") {
    append(fmt::format("<|im_start|>system\n{}<|im_end|>\n", *system));
  }
  for (size_t at = 0; at < messages.size(); ++at) {
    tokens.push_back(format_->start_token);
    const int64_t first = std::ssize(tokens);
    steps.encode(
        messages[at].role + "\n" + messages[at].content, /*starts_input=*/false,
        [&](const detail::AddedToken& token) { return !token.is_special && !is_marker(token.id); },
        tokens);
    // A model that has a marker among its own pieces may reach it without the added token.
    if (const auto found = std::find_if(tokens.begin() + first, tokens.end(), is_marker);
        found != tokens.end()) {
      throw std::invalid_argument(fmt::format(
          "messages[{}].content must not hold {}, which this tokenizer cannot spell out", at,
          steps.piece_of(*found).value_or("a marker")));
    }
    append("<|im_end|>\n");
  }
  append("<|im_start|>assistant\n");
  steps.require_known(tokens);
  return tokens;
}

int64_t ChatTemplate::end_token() const {
  return format_->end_token;
}

}  // namespace attnops::models
