#pragma once

#include <optional>
#include <string>

namespace attnops::models::detail {

/// How the forms of ChatML differ, for conversations without tools.
struct ChatFormat {
  /// For a conversation that has no system message.
  std::optional<std::string> default_system = std::nullopt;
  /// Whether an answer that a question follows loses its reasoning, as in Qwen3.
  bool drops_reasoning = false;
};

/// A template is a program in Jinja, which is not run. Gives nothing unless its text is known.
std::optional<ChatFormat> recognise_chat_format(std::string source);

}  // namespace attnops::models::detail
