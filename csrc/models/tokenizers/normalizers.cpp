#include "models/tokenizers/normalizers.h"

#include "models/tokenizers/pattern.h"

namespace attnops::models::detail {
namespace {

/// BERT's own list of the blocks of ideographs.
bool is_chinese(char32_t code) {
  const auto is_in = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  return is_in(0x3400, 0x4DBF) || is_in(0x4E00, 0x9FFF) || is_in(0xF900, 0xFAFF) ||
         is_in(0x20000, 0x2A6DF) || is_in(0x2A700, 0x2B81F) || is_in(0x2B920, 0x2CEAF) ||
         is_in(0x2F800, 0x2FA1F);
}

std::string without_accents(std::string_view text) {
  std::string result;
  for_each_character(in_normal_form(text, {.is_composed = false, .is_compatible = false}),
                     [&](char32_t code, std::string_view bytes) {
                       if (!is_accent(code)) {
                         result += bytes;
                       }
                     });
  return result;
}

Normalizer read_normalizer(const Settings& step) {
  const std::string type = step.text("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return normal_form({.is_composed = type.back() == 'C', .is_compatible = type[2] == 'K'});
  }
  if (type == "BertNormalizer") {
    const bool lowercases = step.flag("lowercase", true);
    return bert_normalizer({.drops_controls = step.flag("clean_text", true),
                            .isolates_chinese = step.flag("handle_chinese_chars", true),
                            .strips_accents = step.flag("strip_accents", lowercases),
                            .lowercases = lowercases});
  }
  if (type == "Lowercase") {
    return lowercase;
  }
  if (type == "Precompiled") {
    return read_character_map(step);
  }
  if (type == "Prepend") {
    return [start = step.text("prepend")](std::string_view text) {
      return text.empty() ? std::string() : std::string(start).append(text);
    };
  }
  if (type == "Replace") {
    return
        [pattern = Pattern::of_step(step), content = step.text("content")](std::string_view text) {
          std::string result;
          pattern.split(text, [&](std::string_view part, bool is_match) {
            result += is_match ? std::string_view(content) : part;
          });
          return result;
        };
  }
  if (type == "Strip") {
    return [left = step.flag("strip_left", true),
            right = step.flag("strip_right", true)](std::string_view text) {
      text.remove_prefix(left ? skip_spaces(text, 0) : 0);
      return std::string(text.substr(0, right ? skip_spaces_back(text, text.size()) : text.size()));
    };
  }
  step.refuse("type",
              "be BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend, Replace, "
              "Strip or Sequence");
}

}  // namespace

void read_normalizers(const Settings& step, std::vector<Normalizer>& steps) {
  if (step.text("type") == "Sequence") {
    for (const Settings& each : step.children("normalizers")) {
      read_normalizers(each, steps);
    }
  } else {
    steps.push_back(read_normalizer(step));
  }
  step.refuse_unread();
}

std::string normalize(const std::vector<Normalizer>& steps, std::string_view text) {
  std::string result(text);
  for (const Normalizer& step : steps) {
    result = step(result);
  }
  return result;
}

Normalizer normal_form(NormalForm form) {
  return [form](std::string_view text) { return in_normal_form(text, form); };
}

Normalizer bert_normalizer(BertCleaning options) {
  return [options](std::string_view text) {
    std::string result;
    for_each_character(text, [&](char32_t code, std::string_view bytes) {
      const bool is_layout = code == '\t' || code == '\n' || code == '\r';
      if (options.drops_controls && !is_layout && (code == 0xFFFD || is_control(code))) {
        return;
      }
      if (options.drops_controls && is_space(code)) {
        result += ' ';
      } else if (options.isolates_chinese && is_chinese(code)) {
        result.append(" ").append(bytes).append(" ");
      } else {
        result += bytes;
      }
    });
    if (options.strips_accents) {
      result = without_accents(result);
    }
    return options.lowercases ? lowercase(result) : result;
  };
}

}  // namespace attnops::models::detail
