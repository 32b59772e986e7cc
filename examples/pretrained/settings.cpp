#include "pretrained/settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "common/text.h"

namespace examples {
namespace {

using Json = nlohmann::json;

std::shared_ptr<const Json> read_object(const std::string& path) try {
  // Printing and comparing a value take a frame of the stack for each of its levels.
  const auto limit_depth = [&](int depth, Json::parse_event_t, const Json&) {
    if (depth > 64) {
      throw std::runtime_error(path + " must nest at most 64 levels, got more");
    }
    return true;
  };
  auto object = std::make_shared<const Json>(Json::parse(read_file(path), limit_depth));
  if (!object->is_object()) {
    throw std::runtime_error(
        fmt::format("{} must hold an object, got {}", path, object->type_name()));
  }
  return object;
} catch (const Json::exception& error) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", path, error.what()));
}

bool is_within(const Json& value, int64_t least, int64_t end) {
  return value.is_number_integer() && value.get<int64_t>() >= least && value.get<int64_t>() < end;
}

}  // namespace

Settings::Settings(const std::string& path) : Settings(read_object(path), path + ": ") {}

Settings::Settings(std::shared_ptr<const Json> object, std::string place)
    : object_(std::move(object)), place_(std::move(place)) {}

Settings Settings::if_present(const std::string& path) {
  return std::filesystem::exists(path) ? Settings(path)
                                       : Settings(std::make_shared<Json>(), path + ": ");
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
  if (!is_within(at(name), 1, (int64_t{1} << 40) + 1)) {
    refuse(name, "be a whole number from 1 to 2^40");
  }
  return at(name).get<int64_t>();
}

int64_t Settings::index(const std::string& name, int64_t count) const {
  if (!is_within(at(name), 0, count)) {
    refuse(name, fmt::format("be a whole number from 0 to {}", count - 1));
  }
  return at(name).get<int64_t>();
}

std::vector<int64_t> Settings::indices(const std::string& name, int64_t count) const {
  std::vector<int64_t> values;
  const auto add = [&](const auto& self, const Json& value) -> void {
    if (is_within(value, 0, count)) {
      values.push_back(value.get<int64_t>());
      return;
    }
    if (!value.is_array()) {
      refuse(name, fmt::format("hold whole numbers from 0 to {}", count - 1));
    }
    for (const Json& element : value) {
      self(self, element);
    }
  };
  if (has(name)) {
    add(add, at(name));
  }
  return values;
}

double Settings::number(const std::string& name, std::optional<double> otherwise) const {
  if (otherwise && !has(name)) {
    return *otherwise;
  }
  if (!at(name).is_number() || at(name).get<double>() <= 0) {
    refuse(name, "be a number above 0");
  }
  return at(name).get<double>();
}

bool Settings::flag(const std::string& name, bool otherwise) const {
  allow_only(name, {"true", "false"});
  return has(name) ? at(name).get<bool>() : otherwise;
}

std::string Settings::text(const std::string& name,
                           const std::optional<std::string>& otherwise) const {
  if (otherwise && !has(name)) {
    return *otherwise;
  }
  if (!at(name).is_string()) {
    refuse(name, "be a string");
  }
  return at(name).get<std::string>();
}

Settings Settings::child(const std::string& name) const {
  if (has(name) && !at(name).is_object()) {
    refuse(name, "be an object");
  }
  return {{object_, &at(name)}, place_ + name + "."};
}

std::vector<Settings> Settings::children(const std::string& name) const {
  std::vector<Settings> objects;
  for (const Json& element : at(name)) {
    if (!at(name).is_array() || !element.is_object()) {
      refuse(name, "be a list of objects");
    }
    objects.push_back(
        {{object_, &element}, fmt::format("{}{}[{}].", place_, name, objects.size())});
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
  if (has(name) && std::ranges::none_of(values, [&](std::string_view value) {
        return Json::parse(value) == at(name);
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

void refuse_logit_rules(const Settings& generation) {
  for (const char* name : {"repetition_penalty", "encoder_repetition_penalty", "guidance_scale"}) {
    generation.allow_only(name, {"1"});
  }
  for (const char* name :
       {"no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length", "min_new_tokens"}) {
    generation.allow_only(name, {"0"});
  }
  for (const char* name :
       {"bad_words_ids", "sequence_bias", "forced_bos_token_id", "forced_eos_token_id",
        "exponential_decay_length_penalty", "stop_strings", "watermarking_config"}) {
    generation.allow_only(name, {});
  }
}

}  // namespace examples
