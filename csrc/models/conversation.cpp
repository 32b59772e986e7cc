#include "attnops/models/conversation.h"

#include <algorithm>
#include <utility>

#include "models/batches.h"

namespace attnops::models {

Conversation::Conversation(TextGenerator model, std::optional<std::string> system)
    : model_(std::move(model)), template_(model_.tokenizer) {
  if (system) {
    messages_.push_back({"system", std::move(*system)});
  }
}

Tokens Conversation::prompt_for(std::string_view text) const {
  std::vector<Message> all = messages_;
  all.push_back({"user", std::string(text)});
  return template_.encode(all);
}

std::string Conversation::say(std::string_view text, nn::GenerationOptions options) {
  TORCH_CHECK(options.num_outputs() == 1, "num_outputs must be 1 in a conversation, got ",
              options.num_outputs());
  options.end_tokens().push_back(template_.end_token());
  Tokens prompt = prompt_for(text);
  model_.check_room(std::ssize(prompt), options.max_tokens());
  // The template may write an earlier answer otherwise than the model did, or leave out a part.
  const auto [unread, stale] =
      std::mismatch(prompt.begin(), prompt.end() - 1, cached_.begin(), cached_.end());
  cached_.erase(stale, cached_.end());
  cache_.truncate(std::ssize(cached_));
  const at::Device device = model_.network->embedding->weight.device();
  const nn::Hypotheses found = model_.network->generate(
      detail::pad({Tokens(unread, prompt.end())}, device).tokens, options, cache_);
  const Tokens output = detail::outputs_of(found, options)[0];
  std::string answer = model_.tokenizer.decode(output);
  cached_ = std::move(prompt);
  cached_.insert(cached_.end(), output.begin(), output.end());
  messages_.push_back({"user", std::string(text)});
  messages_.push_back({"assistant", answer});
  return answer;
}

}  // namespace attnops::models
