#include "models/tokenizers/folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

namespace attnops::models::detail {
namespace {

using enum TokenizerClass;
using ClassesByName = std::map<std::string, TokenizerClass>;

[[noreturn]] void refuse_other_than(const ClassesByName& classes, const Settings& settings,
                                    const std::string& name) {
  std::vector<std::string> names;
  for (const auto& entry : classes) {
    names.push_back(entry.first);
  }
  settings.refuse(
      name, fmt::format("be one of {} for the tokenizer to be known", fmt::join(names, ", ")));
}

std::optional<TokenizerClass> declared_class(const Settings& settings) {
  static const ClassesByName kByName{
      {"BartTokenizer", kRoberta},    {"BertTokenizer", kBert},
      {"DistilBertTokenizer", kBert}, {"GPT2Tokenizer", kGpt2},
      {"LlamaTokenizer", kLlama},     {"PreTrainedTokenizer", kAsInFile},
      {"Qwen2Tokenizer", kQwen2},     {"RobertaTokenizer", kRoberta},
      {"T5Tokenizer", kT5},           {"TokenizersBackend", kAsInFile},
      {"WhisperTokenizer", kWhisper}, {"XLMRobertaTokenizer", kXlmRoberta}};
  if (!settings.has("tokenizer_class")) {
    return std::nullopt;
  }
  std::string name = settings.text("tokenizer_class");
  name.resize(name.size() - (name.ends_with("Fast") ? 4 : 0));
  if (!kByName.contains(name)) {
    refuse_other_than(kByName, settings, "tokenizer_class");
  }
  return kByName.at(name);
}

bool has_byte_level(const Settings& step) {
  return step.text("type", "") == "ByteLevel" ||
         std::ranges::any_of(step.children("pretokenizers"), has_byte_level) ||
         std::ranges::any_of(step.children("decoders"), has_byte_level);
}

/// The choice of AutoTokenizer.
TokenizerClass choose_class(const std::string& path, const Settings& file, const Settings& config) {
  static const ClassesByName kByModelType{{"bart", kRoberta},      {"bert", kBert},
                                          {"distilbert", kBert},   {"gpt2", kGpt2},
                                          {"llama", kAsInFile},    {"mistral", kAsInFile},
                                          {"qwen2", kQwen2},       {"qwen3", kQwen2},
                                          {"roberta", kRoberta},   {"t5", kT5},
                                          {"whisper", kWhisper},   {"xlm-roberta", kXlmRoberta},
                                          {"ministral", kAsInFile}};
  const Settings model = Settings::if_present(path + "/config.json");
  const std::string type = model.text("model_type", "");
  // For these, transformers does not trust the class that a folder declares.
  if (type == "mistral" || type == "ministral" || type == "qwen2") {
    return kByModelType.at(type);
  }
  const auto declared = declared_class(config.has("tokenizer_class") ? config : model);
  if (!type.empty() && !kByModelType.contains(type) && declared != kAsInFile) {
    refuse_other_than(kByModelType, model, "model_type");
  }
  if (declared == kLlama &&
      (has_byte_level(file.child("pre_tokenizer")) || has_byte_level(file.child("decoder")))) {
    return kAsInFile;
  }
  if (declared) {
    return *declared;
  }
  if (type.empty()) {
    return std::filesystem::exists(path + "/spiece.model") ? kT5 : kAsInFile;
  }
  return kByModelType.at(type);
}

}  // namespace

TokenizerFolder::TokenizerFolder(const std::string& folder)
    : path(folder),
      file(Settings::if_present(folder + "/tokenizer.json")),
      config(Settings::if_present(folder + "/tokenizer_config.json")),
      special_tokens(config.mentions("added_tokens_decoder")
                         ? config
                         : Settings::if_present(folder + "/special_tokens_map.json")),
      kind(choose_class(folder, file, config)) {}

}  // namespace attnops::models::detail
