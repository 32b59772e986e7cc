// Reads a tokenizer.json. byte_pairs.cpp applies it.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "pretrained/byte_pairs.h"

namespace examples {
namespace {

constexpr const char* kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// The file writes each byte as a character: itself if that is visible in Latin-1, and else the
/// next from U+0100 on. Other text stands for itself.
std::string bytes_spelled_by(const std::string& text) {
  static const std::string kHiddenBytes = [] {
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte) {
      if (byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD) {
        bytes += static_cast<char>(byte);
      }
    }
    return bytes;
  }();
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    size_t code = static_cast<unsigned char>(text[at]);
    if (code >= 0xE0) {
      return text;
    }
    if (code >= 0x80) {
      code = (code & 0x1F) << 6 | (text[++at] & 0x3F);
    }
    if (code >= 256 + kHiddenBytes.size()) {
      return text;
    }
    bytes += code < 256 ? static_cast<char>(code) : kHiddenBytes[code - 256];
  }
  return bytes;
}

}  // namespace

BytePairs::BytePairs(const std::string& path, int64_t vocab_size)
    : bytes_(vocab_size), added_(vocab_size) {
  const Settings file(path);
  if (const Settings normalizer = file.child("normalizer");
      file.has("normalizer") &&
      (normalizer.text("type") != "Sequence" || !normalizer.children("normalizers").empty())) {
    file.refuse("normalizer", "be absent");
  }
  read_model(file.child("model"));
  if (!file.has("pre_tokenizer") || !read_splitters(file.child("pre_tokenizer"))) {
    file.refuse("pre_tokenizer", "end with a ByteLevel step");
  }
  if (file.has("post_processor")) {
    read_surroundings(file.child("post_processor"));
  }
  file.child("decoder").allow_only("type", {R"("ByteLevel")"});

  const std::string folder = std::filesystem::absolute(path).parent_path();
  added_.read(file, folder, /*ignores_spaces=*/false);
  for (const auto& [text, token] : added_.by_text()) {
    if (token.id < vocab_size) {
      bytes_[token.id] = token.is_special ? "" : text;
    }
  }
  // Which of the two files wins depends on the class that transformers picks.
  const Settings config = Settings::if_present(folder + "/tokenizer_config.json");
  if (const bool adds = splitters_.back().adds_space;
      config.flag("add_prefix_space", adds) != adds) {
    config.refuse("add_prefix_space", fmt::format("be {}, as in {}", adds, path));
  }
}

void BytePairs::read_model(const Settings& model) {
  model.allow_only("type", {R"("BPE")"});
  model.allow_only("dropout", {"0"});
  model.allow_only("byte_fallback", {"false"});
  model.allow_only("continuing_subword_prefix", {R"("")"});
  model.allow_only("end_of_word_suffix", {R"("")"});
  takes_whole_pieces_ = model.flag("ignore_merges", false);
  const Settings vocab = model.child("vocab");
  for (const std::string& name : vocab.names()) {
    const int64_t token = vocab.index(name, std::ssize(bytes_));
    bytes_[token] = bytes_spelled_by(name);
    tokens_[bytes_[token]] = token;
  }
  if (tokens_.empty() || !model.has("merges")) {
    model.refuse(tokens_.empty() ? "vocab" : "merges", "be given");
  }
  int64_t rank = 0;
  for (const nlohmann::json& merge : model.value("merges")) {
    // Older files write "a b", and newer ones ["a", "b"].
    std::string left;
    std::string right;
    if (merge.is_string()) {
      const auto& text = merge.get_ref<const std::string&>();
      left = text.substr(0, text.find(' '));
      right = text.substr(std::min(left.size() + 1, text.size()));
    } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
               merge[1].is_string()) {
      left = merge[0];
      right = merge[1];
    }
    const auto token_of = [&](const std::string& text) {
      const auto found = tokens_.find(bytes_spelled_by(text));
      if (found == tokens_.end()) {
        model.refuse("merges", fmt::format("join two tokens of vocab into a third, unlike {:.60}",
                                           merge.dump()));
      }
      return found->second;
    };
    merges_[pair_of(token_of(left), token_of(right))] = {rank++, token_of(left + right)};
  }
}

bool BytePairs::read_splitters(const Settings& step) {
  const std::string type = step.text("type");
  if (type == "Sequence") {
    bool has_bytes = false;
    for (const Settings& each : step.children("pretokenizers")) {
      if (has_bytes) {
        each.refuse("type", "come before the ByteLevel step");
      }
      has_bytes = read_splitters(each);
    }
    return has_bytes;
  }
  Splitter& splitter = splitters_.emplace_back();
  if (type == "ByteLevel") {
    splitter.adds_space = step.flag("add_prefix_space", true);
    if (step.flag("use_regex", true)) {
      splitter.pattern.emplace(kGpt2Words);
    }
    return true;
  }
  if (type == "Digits") {
    splitter.pattern.emplace(step.flag("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
  } else if (type == "Split") {
    step.allow_only("behavior", {R"("Isolated")"});
    const Settings pattern = step.child("pattern");
    try {
      splitter.pattern.emplace(pattern.text("Regex"));
    } catch (const std::invalid_argument& error) {
      pattern.refuse("Regex", fmt::format("suit Oniguruma, which says \"{}\"", error.what()));
    }
  } else {
    step.refuse("type", "be ByteLevel, Digits, Split or Sequence");
  }
  return false;
}

void BytePairs::read_surroundings(const Settings& step) {
  const std::string type = step.text("type");
  if (type == "Sequence") {
    for (const Settings& each : step.children("processors")) {
      read_surroundings(each);
    }
  } else if (type == "TemplateProcessing") {
    Tokens before;
    Tokens* side = &before;
    for (const Settings& item : step.children("single")) {
      if (item.has("Sequence")) {
        side = &after_;
        continue;
      }
      const Settings special =
          step.child("special_tokens").child(item.child("SpecialToken").text("id"));
      std::ranges::copy(special.indices("ids", std::ssize(bytes_)), std::back_inserter(*side));
    }
    before_.insert(before_.begin(), before.begin(), before.end());
  } else if (type != "ByteLevel") {
    step.refuse("type", "be ByteLevel, TemplateProcessing or Sequence");
  }
}

}  // namespace examples
