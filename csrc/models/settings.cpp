#include "models/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "models/files.h"

namespace attnops::models::detail {
namespace {

using Json = nlohmann::json;

std::shared_ptr<const Json> read_json(const std::string& path, Json::value_t type) try {
  // Printing and comparing a value take a frame of the stack for each of its levels.
  const auto limit_depth = [&](int depth, Json::parse_event_t, const Json&) {
    if (depth > 64) {
      throw std::runtime_error(path + " must nest at most 64 levels, got more");
    }
    return true;
  };
  auto object = std::make_shared<const Json>(Json::parse(read_file(path), limit_depth));
  if (object->type() != type) {
    throw std::runtime_error(fmt::format("{} must hold an {}, got {}", path, Json(type).type_name(),
                                         object->type_name()));
  }
  return object;
} catch (const Json::exception& error) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", path, error.what()));
}

bool is_within(const Json& value, int64_t least, int64_t end) {
  return value.is_number_integer() && value.get<int64_t>() >= least && value.get<int64_t>() < end;
}

}  // namespace

Settings::Settings(const std::string& path)
    : Settings(read_json(path, Json::value_t::object), path + ": ",
               std::make_shared<ReadValues>()) {}

Settings::Settings(std::shared_ptr<const Json> object, std::string place,
                   std::shared_ptr<ReadValues> read)
    : object_(std::move(object)), place_(std::move(place)), read_(std::move(read)) {}

Settings Settings::if_present(const std::string& path) {
  return std::filesystem::exists(path)
             ? Settings(path)
             : Settings(std::make_shared<Json>(), path + ": ", std::make_shared<ReadValues>());
}

std::vector<Settings> Settings::list(const std::string& path) {
  const auto whole =
      std::make_shared<const Json>(Json{{"", *read_json(path, Json::value_t::array)}});
  return Settings(whole, path + ": ", std::make_shared<ReadValues>()).children("");
}

bool Settings::has(const std::string& name) const {
  return !at(name).is_null();
}

bool Settings::mentions(const std::string& name) const {
  return object_->contains(name);
}

int64_t Settings::size(const std::string& name, std::optional<int64_t> otherwise) const {
  if (otherwise && !has(name)) {
    return *otherwise;
  }
  if (!is_within(value(name), 1, (int64_t{1} << 40) + 1)) {
    refuse(name, "be a whole number from 1 to 2^40");
  }
  return value(name).get<int64_t>();
}

int64_t Settings::count(const std::string& name) const {
  return has(name) ? index(name, int64_t{1} << 20) : 0;
}

int64_t Settings::index(const std::string& name, int64_t count) const {
  if (!is_within(value(name), 0, count)) {
    refuse(name, fmt::format("be a whole number from 0 to {}", count - 1));
  }
  return value(name).get<int64_t>();
}

std::vector<int64_t> Settings::indices(const std::string& name, int64_t count) const {
  std::vector<int64_t> values;
  const auto add = [&](const auto& self, const Json& each) -> void {
    if (is_within(each, 0, count)) {
      values.push_back(each.get<int64_t>());
      return;
    }
    if (!each.is_array()) {
      refuse(name, fmt::format("hold whole numbers from 0 to {}", count - 1));
    }
    for (const Json& element : each) {
      self(self, element);
    }
  };
  if (has(name)) {
    add(add, value(name));
  }
  return values;
}

double Settings::number(const std::string& name, std::optional<double> otherwise) const {
  if (otherwise && !has(name)) {
    return *otherwise;
  }
  if (!value(name).is_number() || value(name).get<double>() <= 0) {
    refuse(name, "be a number above 0");
  }
  return value(name).get<double>();
}

bool Settings::flag(const std::string& name, bool otherwise) const {
  allow_only(name, {"true", "false"});
  return has(name) ? value(name).get<bool>() : otherwise;
}

std::string Settings::text(const std::string& name,
                           const std::optional<std::string>& otherwise) const {
  if (otherwise && !has(name)) {
    return *otherwise;
  }
  if (!value(name).is_string()) {
    refuse(name, "be a string");
  }
  return value(name).get<std::string>();
}

Settings Settings::child(const std::string& name) const {
  if (has(name) && !value(name).is_object()) {
    refuse(name, "be an object");
  }
  return {{object_, &value(name)}, place_ + name + ".", read_};
}

std::vector<Settings> Settings::children(const std::string& name) const {
  std::vector<Settings> objects;
  for (const Json& element : value(name)) {
    if (!value(name).is_array() || !element.is_object()) {
      refuse(name, "be a list of objects");
    }
    objects.push_back(
        {{object_, &element}, fmt::format("{}{}[{}].", place_, name, objects.size()), read_});
  }
  return objects;
}

std::vector<std::string> Settings::names() const {
  std::vector<std::string> keys;
  for (const auto& entry : object_->items()) {
    keys.push_back(entry.key());
  }
  return keys;
}

void Settings::allow_only(const std::string& name,
                          std::initializer_list<std::string_view> values) const {
  value(name);
  if (has(name) && std::ranges::none_of(values, [&](std::string_view allowed) {
        return Json::parse(allowed) == value(name);
      })) {
    refuse(name, values.size() == 0
                     ? "be absent"
                     : fmt::format("be {}", fmt::join(values.begin(), values.end(), " or ")));
  }
}

void Settings::refuse(const std::string& name, const std::string& rule) const {
  throw std::runtime_error(fmt::format("{}{} must {}, got {:.120}", place_, name, rule,
                                       has(name) ? at(name).dump() : "none"));
}

const Json& Settings::at(const std::string& name) const {
  static const Json kAbsent;
  const auto found = object_->find(name);
  return found == object_->end() ? kAbsent : *found;
}

const Json& Settings::value(const std::string& name) const {
  return **read_->insert(&at(name)).first;
}

void Settings::pass_over(std::string_view names) const {
  for (const std::string& name : this->names()) {
    if (fits_any(name, names)) {
      value(name);
    }
  }
}

void Settings::refuse_unread() const {
  for (const std::string& name : names()) {
    // Null and an empty list ask for nothing.
    if (!at(name).empty() && !read_->contains(&at(name))) {
      refuse(name, "be absent, since it is not applied here and might change the result");
    }
  }
}

bool fits_any(const std::string& name, std::string_view patterns) {
  std::istringstream words{std::string(patterns)};
  for (std::string pattern; words >> pattern;) {
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) {
      return true;
    }
  }
  return false;
}

}  // namespace attnops::models::detail
