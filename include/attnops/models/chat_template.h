#pragma once

#include <memory>
#include <span>
#include <string>

#include "attnops/export.h"
#include "attnops/models/tokenizer.h"

namespace attnops::models {

struct Message {
  /// "system", which only the first may be, "user" or "assistant".
  std::string role;
  std::string content;
};

/// A model's way of writing a conversation, which must be ChatML.
class ATTNOPS_API ChatTemplate {
 public:
  explicit ChatTemplate(Tokenizer tokenizer);

  /// The messages, and then the start of the assistant's answer. A message's text stays text: a
  /// special token in it is spelled out, so it cannot close its turn.
  Tokens encode(std::span<const Message> messages) const;
  /// The token that closes a turn.
  int64_t end_token() const;

 private:
  struct Format;

  Tokenizer tokenizer_;
  std::shared_ptr<const Format> format_;
};

}  // namespace attnops::models
