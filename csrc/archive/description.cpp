#include "archive/description.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

namespace attnops::archive {
namespace {

constexpr std::string_view kHeading = "attnops model ";

/// The last line, with the 64-bit FNV-1a hash of all before it. LibTorch checks no record's CRC,
/// and a changed digit would still describe a model.
std::string checksum_line(std::string_view lines) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : lines) {
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  }
  return fmt::format("checksum {:016x}\n", hash);
}

int64_t version_of(std::string_view text, int64_t latest) {
  int64_t version = 0;
  if (text.starts_with(kHeading)) {
    std::from_chars(text.data() + kHeading.size(), text.data() + text.size(), version);
  }
  if (version < 1) {
    refuse_as_damaged(fmt::format(R"(it must start with "{}" and a version)", kHeading));
  }
  TORCH_CHECK(version <= latest, "attnops: the archive's format version must be at most ", latest,
              ", got ", version, ". Load it with a later release of attnops");
  return version;
}

}  // namespace

void refuse_as_damaged(const std::string& fault) {
  TORCH_CHECK(false, "attnops: the archive's description of its model is damaged: ", fault);
}

Description Description::parse(std::string_view text) {
  Description description;
  description.version_ = version_of(text, kVersion);
  std::string_view lines = text.substr(0, text.rfind("\nchecksum ") + 1);
  if (lines.empty() || text.substr(lines.size()) != checksum_line(lines)) {
    refuse_as_damaged("it must end with the checksum of its lines");
  }
  const auto take_line = [&] {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(line.size() + 1);
    return line;
  };
  take_line();
  while (!lines.empty()) {
    const std::string_view line = take_line();
    const size_t space = line.find(' ');
    description.set(std::string(line.substr(0, space)), std::string(line.substr(space + 1)));
  }
  return description;
}

std::string Description::text() const {
  std::string lines = fmt::format("{}{}\n", kHeading, version_);
  for (const auto& [name, value] : values_) {
    lines += fmt::format("{} {}\n", name, value);
  }
  return lines + checksum_line(lines);
}

const std::string& Description::get(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) {
    refuse_as_damaged("it must have a line for " + name);
  }
  return found->second;
}

bool Description::predates(const std::string& name) const {
  constexpr std::array kSinceVersion2{"activation_dropout",  "attention_dropout",
                                      "embedding_norm",      "final_norm",
                                      "qk_norm_eps",         "rotary_context",
                                      "rotary_factor",       "rotary_high_turns",
                                      "rotary_low_turns",    "shared",
                                      "source_convolutions", "tied_output_bias"};
  return version_ < 2 && !values_.contains(name) &&
         std::ranges::count(kSinceVersion2, name.substr(name.rfind('.') + 1)) > 0;
}

}  // namespace attnops::archive
