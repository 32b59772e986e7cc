#pragma once

#include <string>

#include "attnops/models/tokenizer.h"
#include "models/settings.h"

namespace attnops::models::detail {

/// The special tokens that go around one input.
struct Surroundings {
  Tokens before = {};
  Tokens after = {};
  /// Why they are not known, if so. That is an error only once they are asked for.
  std::string fault = {};
};

/// Puts those of a tokenizer.json's "post_processor" around the ones that are there.
void read_post_processor(const Settings& step, Surroundings& surroundings);

}  // namespace attnops::models::detail
