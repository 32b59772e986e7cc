#pragma once

#include "pretrained/byte_pairs.h"

namespace examples::generate {

/// One turn of a conversation in ChatML, with the model's own default system message, if it has
/// one.
class Chat {
 public:
  /// Refuses a folder whose chat template is not ChatML.
  Chat(const std::string& folder, const BytePairs& tokenizer);

  /// The user's text stays text: a special token in it is spelled out, so it cannot close its turn.
  Tokens wrap(std::string_view text) const;

  int64_t start_token = 0, end_token = 0;

 private:
  const BytePairs& tokenizer_;
  std::optional<std::string> system_;
};

}  // namespace examples::generate
