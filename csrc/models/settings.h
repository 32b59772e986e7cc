#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace attnops::models::detail {

/// An object in one of a model's JSON files. A setting that is null counts as absent. Every error
/// names the file and the setting. It knows which settings have been read, through any copy.
class Settings {
 public:
  explicit Settings(const std::string& path);
  /// With no such file, there are no settings.
  static Settings if_present(const std::string& path);
  /// For a file that holds a list of objects.
  static std::vector<Settings> list(const std::string& path);

  /// This does not count as reading it.
  bool has(const std::string& name) const;
  /// Also if it is null.
  bool mentions(const std::string& name) const;

  /// At least 1.
  int64_t size(const std::string& name, std::optional<int64_t> otherwise = {}) const;
  /// At least 0, which is what an absent one gives.
  int64_t count(const std::string& name) const;
  /// From 0 to count - 1.
  int64_t index(const std::string& name, int64_t count) const;
  /// The same for one value or for nested lists of them, and none if the setting is absent.
  std::vector<int64_t> indices(const std::string& name, int64_t count) const;
  double number(const std::string& name, std::optional<double> otherwise = {}) const;
  bool flag(const std::string& name, bool otherwise) const;
  std::string text(const std::string& name, const std::optional<std::string>& otherwise = {}) const;

  Settings child(const std::string& name) const;
  /// Of a list of objects.
  std::vector<Settings> children(const std::string& name) const;
  std::vector<std::string> names() const;
  /// For a setting of another form. An absent one is null.
  const nlohmann::json& value(const std::string& name) const;

  /// Counts the settings as read, since they cannot change the result. The names are separated by
  /// spaces, and may hold the wildcard *.
  void pass_over(std::string_view names) const;
  /// Refuses a setting that has not been read. A child speaks for its own settings.
  void refuse_unread() const;

  /// The setting must be absent, or equal one of these, which are written in JSON.
  void allow_only(const std::string& name, std::initializer_list<std::string_view> values) const;
  /// "PATH: NAME must RULE, got VALUE".
  [[noreturn]] void refuse(const std::string& name, const std::string& rule) const;

 private:
  using ReadValues = std::set<const nlohmann::json*>;

  Settings(std::shared_ptr<const nlohmann::json> object, std::string place,
           std::shared_ptr<ReadValues> read);
  /// As `value`, but it does not count as reading.
  const nlohmann::json& at(const std::string& name) const;

  std::shared_ptr<const nlohmann::json> object_;
  std::string place_;                 // the path, and the names that lead here
  std::shared_ptr<ReadValues> read_;  // of the whole file
};

/// Whether the name fits one of `patterns`, which are written as for Settings::pass_over.
bool fits_any(const std::string& name, std::string_view patterns);

}  // namespace attnops::models::detail
