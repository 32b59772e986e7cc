#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace attnops::archive {

/// What an archive stores of a model beside its parameters: values under names. Its text is a
/// stored format, which docs/internals/torchscript.md gives.
class Description {
 public:
  /// Refuses a text that is damaged, or of a later version.
  static Description parse(std::string_view text);
  std::string text() const;

  /// Neither has a line break, and the name has no space.
  void set(const std::string& name, std::string value) { values_[name] = std::move(value); }
  const std::string& get(const std::string& name) const;
  /// Whether the text is older than that option, which then has its default.
  bool predates(const std::string& name) const;

 private:
  static constexpr int64_t kVersion = 2;

  int64_t version_ = kVersion;
  std::map<std::string, std::string> values_;
};

/// Throws the error for a description that no release wrote.
[[noreturn]] void refuse_as_damaged(const std::string& fault);

}  // namespace attnops::archive
