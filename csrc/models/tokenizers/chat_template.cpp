#include "generate/chat.h"

#include <fmt/format.h>

#include <filesystem>
#include <stdexcept>

namespace examples::generate {
namespace {

/// A template is a program in Jinja. These are the parts of the usual ones for ChatML.
constexpr std::string_view kDefaultFlag =
    "{% if not add_generation_prompt is defined %}{% set add_generation_prompt = false %}{% endif "
    "%}";
constexpr std::string_view kLoop = "{% for message in messages %}";
constexpr std::string_view kSystemStart =
    "{% if loop.first and messages[0]['role'] != 'system' %}{{ '<|im_start|>system\n";
constexpr std::string_view kSystemEnd = "<|im_end|>\n' }}{% endif %}";
constexpr std::string_view kTurns =
    "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

bool skip(std::string_view& text, std::string_view start) {
  const bool is_there = text.starts_with(start);
  text.remove_prefix(is_there ? start.size() : 0);
  return is_there;
}

}  // namespace

Chat::Chat(const std::string& folder, const BytePairs& tokenizer) : tokenizer_(tokenizer) {
  std::string path = folder + "/chat_template.jinja";
  std::string source;
  if (std::filesystem::exists(path)) {
    for_each_line(read_text(path), path,
                  [&](std::string_view line) { source.append(line) += '\n'; });
  } else {
    path = folder + "/tokenizer_config.json";
    source = Settings::if_present(path).text("chat_template", "");
  }
  source.erase(source.find_last_not_of('\n') + 1);
  for (size_t at = 0; (at = source.find("\\n", at)) != std::string::npos;) {
    source.replace(at, 2, "\n");
  }

  std::string_view rest = source;
  skip(rest, kDefaultFlag);
  const bool has_loop = skip(rest, kLoop);
  if (skip(rest, kSystemStart)) {
    // A quote or a backslash would make it more than plain text.
    const std::string_view message =
        rest.substr(0, std::min(rest.find(kSystemEnd), rest.find_first_of("'\\")));
    system_ = message;
    rest = rest.substr(message.size());
    rest = skip(rest, kSystemEnd) ? rest : "";
  }
  const std::optional<int64_t> start = tokenizer.added_token("<|im_start|>");
  const std::optional<int64_t> end = tokenizer.added_token("<|im_end|>");
  if (!has_loop || rest != kTurns || !start || !end) {
    throw std::runtime_error(fmt::format(
        "{}: for --chat, chat_template must be plain ChatML with its two tokens, got {:.80}", path,
        source.empty() ? "none" : source));
  }
  start_token = *start;
  end_token = *end;
}

Tokens Chat::wrap(std::string_view text) const {
  Tokens tokens;
  const AddedTokens::Filter any = [](const AddedTokens::Token&) { return true; };
  const AddedTokens::Filter of_text = [&](const AddedTokens::Token& token) {
    return !token.is_special && token.id != start_token && token.id != end_token;
  };
  const auto add_turn = [&](std::string_view role, std::string_view content, const auto& allowed) {
    tokens.push_back(start_token);
    tokenizer_.encode_part(fmt::format("{}\n{}", role, content), allowed, tokens);
    tokens.push_back(end_token);
    tokenizer_.encode_part("\n", any, tokens);
  };
  if (system_) {
    add_turn("system", *system_, any);
  }
  add_turn("user", text, of_text);
  tokens.push_back(start_token);
  tokenizer_.encode_part("assistant\n", any, tokens);
  return tokens;
}

}  // namespace examples::generate
