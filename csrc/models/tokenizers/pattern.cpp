#include "pretrained/pattern.h"

#define ONIG_ESCAPE_UCHAR_COLLISION
#define ONIG_ESCAPE_REGEX_T_COLLISION
#include <oniguruma.h>

#include <array>
#include <stdexcept>

namespace examples {
namespace {

/// Gives a status that is no error.
int checked(int status, OnigErrorInfo* details = nullptr) {
  if (status < ONIG_MISMATCH) {
    std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
    onig_error_code_to_str(message.data(), status, details);
    throw std::invalid_argument(reinterpret_cast<const char*>(message.data()));
  }
  return status;
}

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

}  // namespace

Pattern::Pattern(const std::string& expression) {
  static std::array encodings{ONIG_ENCODING_UTF8};
  static const int kStatus = onig_initialize(encodings.data(), encodings.size());
  checked(kStatus);
  OnigRegex code = nullptr;
  OnigErrorInfo details{};
  const OnigUChar* first = bytes_of(expression);
  checked(onig_new(&code, first, first + expression.size(), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                   ONIG_SYNTAX_DEFAULT, &details),
          &details);
  code_.reset(code, onig_free);
}

void Pattern::split(std::string_view text, std::vector<std::string>& pieces) const {
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> match(
      onig_region_new(), [](OnigRegion* region) { onig_region_free(region, /*free_self=*/1); });
  const OnigUChar* first = bytes_of(text);
  const OnigUChar* last = first + text.size();
  size_t done = 0;
  const auto cut_at = [&](size_t end) {
    if (end > done) {
      pieces.emplace_back(text.substr(done, end - done));
    }
    done = end;
  };
  for (const OnigUChar* start = first;
       start < last && checked(onig_search(code_.get(), first, last, start, last, match.get(),
                                           ONIG_OPTION_NONE)) != ONIG_MISMATCH;) {
    cut_at(match->beg[0]);
    cut_at(match->end[0]);
    start = first + done;
    // An empty match cuts the text too, and the search goes on after the next character.
    start += match->beg[0] == match->end[0] && start < last
                 ? ONIGENC_MBC_ENC_LEN(ONIG_ENCODING_UTF8, start)
                 : 0;
  }
  cut_at(text.size());
}

bool Pattern::matches_start_of(std::string_view text) const {
  const OnigUChar* first = bytes_of(text);
  return checked(onig_match(code_.get(), first, first + text.size(), first, nullptr,
                            ONIG_OPTION_NONE)) != ONIG_MISMATCH;
}

}  // namespace examples
