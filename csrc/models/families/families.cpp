#include "models/families/families.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace attnops::models::detail {

ModelKind require_family(const Settings& config, std::optional<ModelKind> kind) {
  using enum ModelKind;
  constexpr auto kFamilies =
      std::to_array<std::pair<std::string_view, ModelKind>>({{"t5", kTextToText},
                                                             {"bart", kTextToText},
                                                             {"whisper", kSpeechToText},
                                                             {"bert", kTextEncoder},
                                                             {"roberta", kTextEncoder},
                                                             {"xlm-roberta", kTextEncoder},
                                                             {"llama", kTextGenerator},
                                                             {"mistral", kTextGenerator},
                                                             {"ministral", kTextGenerator},
                                                             {"qwen2", kTextGenerator},
                                                             {"qwen3", kTextGenerator},
                                                             {"gpt2", kTextGenerator}});
  const std::string type = config.text("model_type");
  std::vector<std::string> allowed;
  for (const auto& [name, its_kind] : kFamilies) {
    if (its_kind == kind.value_or(its_kind)) {
      if (name == type) {
        return its_kind;
      }
      allowed.push_back(fmt::format(R"("{}")", name));
    }
  }
  config.refuse("model_type", fmt::format("be {}", fmt::join(allowed, " or ")));
}

}  // namespace attnops::models::detail
