#include "models/tokenizers/post_processor.h"

#include <nlohmann/json.hpp>

#include "models/tokenizers/vocabulary.h"

namespace attnops::models::detail {
namespace {

int64_t read_named_token(const Settings& step, const std::string& name) {
  const nlohmann::json& pair = step.value(name);
  if (!pair.is_array() || pair.size() != 2 || !pair[1].is_number_unsigned() ||
      pair[1].get<uint64_t>() >= Vocabulary::kMostTokens) {
    step.refuse(name, "be a piece and its token");
  }
  return pair[1].get<int64_t>();
}

Surroundings read_template(const Settings& step) {
  Surroundings own;
  int texts = 0;
  for (const Settings& item : step.children("single")) {
    if (item.has("Sequence")) {
      item.child("Sequence").allow_only("id", {R"("A")"});
      ++texts;
      continue;
    }
    const Settings specials = step.child("special_tokens");
    const std::string name = item.child("SpecialToken").text("id");
    if (!specials.has(name)) {
      specials.refuse(name, "be there, since the template uses it");
    }
    for (const int64_t token : specials.child(name).indices("ids", Vocabulary::kMostTokens)) {
      (texts == 0 ? own.before : own.after).push_back(token);
    }
  }
  if (texts != 1) {
    step.refuse("single", "hold the text once");
  }
  return own;
}

}  // namespace

void read_post_processor(const Settings& step, Surroundings& surroundings) {
  const std::string type = step.text("type");
  Surroundings own;
  if (type == "Sequence") {
    for (const Settings& each : step.children("processors")) {
      read_post_processor(each, surroundings);
    }
  } else if (type == "TemplateProcessing") {
    own = read_template(step);
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    own = {{read_named_token(step, "cls")}, {read_named_token(step, "sep")}};
  } else if (type != "ByteLevel") {
    step.refuse("type",
                "be BertProcessing, ByteLevel, RobertaProcessing, TemplateProcessing or Sequence");
  }
  // These are for offsets and for pairs of texts.
  step.pass_over("add_prefix_space trim_offsets use_regex pair special_tokens");
  step.refuse_unread();
  surroundings.before.insert(surroundings.before.begin(), own.before.begin(), own.before.end());
  surroundings.after.insert(surroundings.after.end(), own.after.begin(), own.after.end());
}

}  // namespace attnops::models::detail
