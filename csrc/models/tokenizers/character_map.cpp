// SentencePiece's table of replacements, applied as the tokenizers package applies it. That is by
// grapheme, where SentencePiece takes the longest match, so its own normalizer cannot serve.
#include <utf8proc.h>

#include <optional>

#include "models/tokenizers/normalizers.h"

namespace attnops::models::detail {
namespace {

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int bit_count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) {
      return std::nullopt;
    }
    bits = bits << 6 | value;
    if (bit_count += 6; bit_count >= 8) {
      bit_count -= 8;
      bytes += static_cast<char>(bits >> bit_count);
    }
  }
  return bytes;
}

/// The table is its trie's size in bytes, the trie as a double array of 32-bit units, and then the
/// replacements, each ended by a zero.
class CharacterMap {
 public:
  explicit CharacterMap(const Settings& step) {
    const std::string name = "precompiled_charsmap";
    const std::string bytes = from_base64(step.text(name)).value_or("");
    const auto word_at = [&](size_t at) {
      uint32_t word = 0;
      for (size_t byte = 0; byte < 4; ++byte) {
        word |= uint32_t{static_cast<unsigned char>(bytes[at + byte])} << 8 * byte;
      }
      return word;
    };
    if (bytes.size() < 8 || word_at(0) > bytes.size() - 4 || word_at(0) % 4 != 0) {
      step.refuse(name, "be a whole table of SentencePiece in base 64");
    }
    for (size_t at = 0; at < word_at(0); at += 4) {
      units_.push_back(word_at(4 + at));
    }
    replacements_ = bytes.substr(4 + word_at(0));
    if (valid_size(replacements_) < replacements_.size()) {
      step.refuse(name, "hold replacements in UTF-8");
    }
  }

  std::string operator()(std::string_view text) const {
    std::string result;
    size_t start = 0;
    int32_t previous = 0;
    int32_t state = 0;
    for_each_character(text, [&](char32_t code, std::string_view bytes) {
      const size_t at = bytes.data() - text.data();
      if (at > 0 &&
          utf8proc_grapheme_break_stateful(previous, static_cast<int32_t>(code), &state)) {
        append_grapheme(text.substr(start, at - start), result);
        start = at;
        state = 0;
      }
      previous = static_cast<int32_t>(code);
    });
    append_grapheme(text.substr(start), result);
    return result;
  }

 private:
  void append_grapheme(std::string_view grapheme, std::string& result) const {
    constexpr size_t kMostBytesAsOne = 5;
    if (const auto whole = grapheme.size() <= kMostBytesAsOne ? find(grapheme) : std::nullopt) {
      result += *whole;
      return;
    }
    for_each_character(
        grapheme, [&](char32_t, std::string_view bytes) { result += find(bytes).value_or(bytes); });
  }

  /// The replacement of the text's shortest start that has one.
  std::optional<std::string_view> find(std::string_view text) const {
    constexpr uint32_t kIsValue = 1U << 31;
    constexpr uint32_t kHasValue = 1U << 8;
    const auto unit_at = [&](size_t at) { return at < units_.size() ? units_[at] : ~0U; };
    const auto offset_of = [](uint32_t unit) { return (unit >> 10) << ((unit & 1U << 9) >> 6); };
    size_t node = offset_of(unit_at(0));
    for (const char each : text) {
      const auto byte = static_cast<unsigned char>(each);
      const uint32_t unit = unit_at(node ^ byte);
      if (byte == 0 || (unit & (kIsValue | 0xFF)) != byte) {
        break;
      }
      node ^= byte ^ offset_of(unit);
      if ((unit & kHasValue) != 0) {
        const size_t at = unit_at(node) & ~kIsValue;
        // A damaged trie may point anywhere.
        if (at >= replacements_.size() || (replacements_[at] & 0xC0) == 0x80) {
          break;
        }
        return replacements_.c_str() + at;
      }
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer read_character_map(const Settings& step) {
  return CharacterMap(step);
}

}  // namespace attnops::models::detail
