#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace examples {

/// An object in one of a model's JSON files. A setting that is null counts as absent. Every error
/// names the file and the setting.
class Settings {
 public:
  explicit Settings(const std::string& path);
  /// With no such file, there are no settings.
  static Settings if_present(const std::string& path);

  bool has(const std::string& name) const;
  /// Also if it is null.
  bool mentions(const std::string& name) const;

  /// At least 1.
  int64_t size(const std::string& name, std::optional<int64_t> otherwise = {}) const;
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
  const nlohmann::json& json() const { return *object_; }

  /// The setting must be absent, or equal one of these, which are written in JSON.
  void allow_only(const std::string& name, std::initializer_list<std::string_view> values) const;
  /// "PATH: NAME must RULE, got VALUE".
  [[noreturn]] void refuse(const std::string& name, const std::string& rule) const;

 private:
  Settings(std::shared_ptr<const nlohmann::json> object, std::string place);
  const nlohmann::json& at(const std::string& name) const;

  std::shared_ptr<const nlohmann::json> object_;
  std::string place_;  // the path, and the names that lead here
};

/// Refuses the settings of a generation_config.json that would change which token is likeliest.
void refuse_logit_rules(const Settings& generation);

}  // namespace examples
