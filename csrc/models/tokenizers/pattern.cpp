#include "models/tokenizers/pattern.h"

#define ONIG_ESCAPE_UCHAR_COLLISION
#define ONIG_ESCAPE_REGEX_T_COLLISION
#include <fmt/format.h>
#include <oniguruma.h>

#include <array>
#include <stdexcept>

#include "models/tokenizers/unicode.h"

namespace attnops::models::detail {
namespace {

/// Gives a status that is no error.
int checked(int status, std::string_view rule, OnigErrorInfo* details = nullptr) {
  if (status < ONIG_MISMATCH) {
    std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
    onig_error_code_to_str(message.data(), status, details);
    throw std::invalid_argument(
        fmt::format("{}, which says \"{}\"", rule, reinterpret_cast<const char*>(message.data())));
  }
  return status;
}

constexpr std::string_view kSearchRule = "text must be within the limits of Oniguruma";

const OnigUChar* start_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

}  // namespace

Pattern::Pattern(std::string_view expression, bool is_literal) {
  static std::array encodings{ONIG_ENCODING_UTF8};
  static const int kStatus = onig_initialize(encodings.data(), encodings.size());
  checked(kStatus, "suit Oniguruma");
  OnigRegex code = nullptr;
  OnigErrorInfo details{};
  const OnigUChar* first = start_of(expression);
  checked(onig_new(&code, first, first + expression.size(), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                   is_literal ? ONIG_SYNTAX_ASIS : ONIG_SYNTAX_DEFAULT, &details),
          "suit Oniguruma", &details);
  code_.reset(code, onig_free);
}

Pattern Pattern::of_step(const Settings& step) {
  const Settings pattern = step.child("pattern");
  const bool is_literal = pattern.has("String");
  const std::string name = is_literal ? "String" : "Regex";
  try {
    return Pattern(pattern.text(name), is_literal);
  } catch (const std::invalid_argument& error) {
    pattern.refuse(name, error.what());
  }
}

void Pattern::split(std::string_view text,
                    const std::function<void(std::string_view, bool)>& visit) const {
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> match(
      onig_region_new(), [](OnigRegion* region) { onig_region_free(region, /*free_self=*/1); });
  const OnigUChar* first = start_of(text);
  const OnigUChar* last = first + text.size();
  size_t done = 0;
  bool has_matched = false;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    if (checked(onig_search(code_.get(), first, last, first + start, last, match.get(),
                            ONIG_OPTION_NONE),
                kSearchRule) == ONIG_MISMATCH) {
      break;
    }
    const size_t begin = match->beg[0];
    const size_t end = match->end[0];
    // An empty match does not count where the last one ended.
    if (has_matched && end == done) {
      start += start < text.size() ? character_at(text, start).size : 1;
      continue;
    }
    if (begin > done) {
      visit(text.substr(done, begin - done), false);
    }
    visit(text.substr(begin, end - begin), true);
    start = done = end;
    has_matched = true;
  }
  if (done < text.size()) {
    visit(text.substr(done), false);
  }
}

bool Pattern::matches_start_of(std::string_view text) const {
  const OnigUChar* first = start_of(text);
  return checked(
             onig_match(code_.get(), first, first + text.size(), first, nullptr, ONIG_OPTION_NONE),
             kSearchRule) != ONIG_MISMATCH;
}

}  // namespace attnops::models::detail
