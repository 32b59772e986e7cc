#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attnops/models/chat_template.h"
#include "attnops/models/text_generator.h"

namespace attnops::models {

/// A chat with a ChatML model. It keeps a cache, so each turn reads only what is new. Start another
/// after you change the model's weights.
class ATTNOPS_API Conversation {
 public:
  /// Without a system message, the template's own is used, if it has one.
  explicit Conversation(TextGenerator model, std::optional<std::string> system = std::nullopt);

  /// Adds the user's message and the model's answer, which it returns. The end of a turn is added
  /// to the end tokens. If it fails, the conversation is as it was.
  std::string say(std::string_view text, nn::GenerationOptions options);

  /// All the tokens that the model would go on from, if it were told that.
  Tokens prompt_for(std::string_view text) const;
  const std::vector<Message>& messages() const { return messages_; }

 private:
  TextGenerator model_;
  ChatTemplate template_;
  std::vector<Message> messages_;
  nn::RaggedCache cache_{1};
  Tokens cached_;
};

}  // namespace attnops::models
