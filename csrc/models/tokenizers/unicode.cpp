#include "models/tokenizers/unicode.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <vector>

namespace attnops::models::detail {
namespace {

struct CodeRange {
  char32_t first, last;
};

// The tokenizers package has the categories of Unicode 8 and the normal forms of Unicode 9. These
// ranges hold what has come since, up to Unicode 17, and no older character that would matter.
constexpr auto kLaterCategories = std::to_array<CodeRange>(
    {{0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},
     {0xA76, 0xA76},     {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},
     {0xC77, 0xC77},     {0xC84, 0xC84},     {0xD00, 0xD00},     {0xD3B, 0xD3C},
     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x180F, 0x1886},
     {0x1ABF, 0x1AEB},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x1DF6, 0x1DFB},
     {0x2E43, 0x2E5D},   {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},
     {0xA9BD, 0xA9BD},   {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD},
     {0x111CF, 0x111CF}, {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x113BB, 0x1145E},
     {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x1612F},
     {0x16D6D, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E6F5},
     {0x1E944, 0x1E95F}});
// U+11A7 is here too: it joins no syllable, but some releases of utf8proc drop it after one.
constexpr auto kLaterForms = std::to_array<CodeRange>(
    {{0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x11A7, 0x11A7},   {0x1715, 0x1715},
     {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},
     {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C9, 0x107BA}, {0x10D24, 0x10F85},
     {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E},
     {0x11839, 0x11A99}, {0x11D42, 0x1612F}, {0x16D63, 0x16FF1}, {0x1CCD6, 0x1CCF9},
     {0x1E030, 0x1E6F5}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}});

bool is_among(char32_t code, std::span<const CodeRange> ranges) {
  const auto found = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return found != ranges.end() && found->first <= code;
}

bool has_old_category(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= first && category <= last && !is_among(code, kLaterCategories);
}

int combining_class(int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

/// Moves decomposed characters to the text. utf8proc's own sort of the marks is quadratic.
void flush_decomposed(std::vector<int32_t>& codes, bool composes, std::string& text) {
  for (auto first = codes.begin(); first != codes.end();) {
    first = std::find_if(first, codes.end(), combining_class);
    const auto last = std::find_if_not(first, codes.end(), combining_class);
    std::stable_sort(first, last, [](int32_t left, int32_t right) {
      return combining_class(left) < combining_class(right);
    });
    first = last;
  }
  if (composes) {
    // NOLINTNEXTLINE(bugprone-suspicious-enum-usage): utf8proc's options are bits.
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  }
  for (const int32_t code : codes) {
    append_character(text, code);
  }
  codes.clear();
}

}  // namespace

int checked_character_size(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) {
    return 1;
  }
  if (lead < 0xC2 || lead > 0xF4) {
    return -1;
  }
  const int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte rules out long spellings, surrogates and what lies past U+10FFFF.
  int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (int at = 1; at < size; ++at, least = 0x80, most = 0xBF) {
    const int byte = at < std::ssize(bytes) ? static_cast<unsigned char>(bytes[at]) : 0;
    if (byte < least || byte > most) {
      return -at;
    }
  }
  return size;
}

size_t valid_size(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const int size = checked_character_size(bytes.substr(at));
    if (size < 0) {
      break;
    }
    at += size;
  }
  return at;
}

void require_utf8(std::string_view bytes, std::string_view name) {
  if (const size_t at = valid_size(bytes); at < bytes.size()) {
    throw std::invalid_argument(fmt::format("{} must be UTF-8, got the byte {:#04x} at offset {}",
                                            name, static_cast<unsigned char>(bytes[at]), at));
  }
}

Character character_at(std::string_view text, size_t at) {
  int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()) + at,
                                     static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  return size > 0 ? Character{static_cast<char32_t>(code), static_cast<size_t>(size)}
                  : Character{0xFFFD, 1};
}

size_t start_of_previous(std::string_view text, size_t end) {
  do {
    --end;
  } while (end > 0 && (text[end] & 0xC0) == 0x80);
  return end;
}

void append_character(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

bool is_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_number(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

bool is_control(char32_t code) {
  return has_old_category(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

// The characters that are named below have changed their category since Unicode 8.

bool is_accent(char32_t code) {
  return code == 0x1734 || code == 0x1171E ||
         (code != 0x111C9 && has_old_category(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN));
}

bool is_punctuation(char32_t code) {
  if (code < 0x7F) {
    const bool is_letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    return code > ' ' && !is_letter && (code < '0' || code > '9');
  }
  return code == 0x166D || code == 0x111C9 ||
         has_old_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

std::string lowercase(std::string_view text) {
  std::string result;
  for_each_character(text, [&](char32_t code, std::string_view) {
    append_character(result, utf8proc_tolower(static_cast<int32_t>(code)));
    if (code == 0x130) {  // the one capital that becomes two characters: i keeps its dot
      append_character(result, 0x307);
    }
  });
  return result;
}

std::string in_normal_form(std::string_view text, NormalForm form) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_DECOMPOSE | (form.is_compatible ? int{UTF8PROC_COMPAT} : 0));
  std::string result;
  std::vector<int32_t> codes;
  for_each_character(text, [&](char32_t code, std::string_view bytes) {
    if (is_among(code, kLaterForms)) {
      flush_decomposed(codes, form.is_composed, result);
      result += bytes;
      return;
    }
    std::array<int32_t, 32> parts{};  // the longest, of U+FDFA, has 18
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(),
                                               std::ssize(parts), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  });
  flush_decomposed(codes, form.is_composed, result);
  return result;
}

size_t skip_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(character_at(text, at).code)) {
    at += character_at(text, at).size;
  }
  return at;
}

size_t skip_spaces_back(std::string_view text, size_t end) {
  while (end > 0 && is_space(character_at(text, start_of_previous(text, end)).code)) {
    end = start_of_previous(text, end);
  }
  return end;
}

}  // namespace attnops::models::detail
