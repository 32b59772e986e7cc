#pragma once

#include <fmt/format.h>

#include "ops/common/cuda/call.h"

namespace attnops::ops {

/// The rule, with the message that the device prints if it is broken.
template <class... Values>
cuda::IndexRule index_rule(cuda::IndexRule rule, fmt::format_string<const Values&...> message,
                           const Values&... values) {
  fmt::format_to_n(rule.message, sizeof rule.message - 1, message, values...);
  return rule;
}

}  // namespace attnops::ops
