#pragma once

#include <string>

#include "ops/call.h"

// The schemas of the operators that take a Call. Stored models and programs hold them, private ones
// too, so each starts with its released arguments and then has the options that were declared
// since.
namespace attnops::ops {

std::string attention_schema();
std::string attention_with_lse_schema();
std::string attention_weights_schema();
std::string attention_packed_schema();
std::string neighborhood_schema();
std::string neighborhood_with_lse_schema();
std::string ring_schema();
std::string forward_schema();
std::string backward_schema();

/// The backward operator's `wanted` covers the first of kDifferentiable, and never grows. Each
/// later gradient has a bool of its own, with this name.
constexpr size_t kListedGradients = 6;
std::string gradient_flag(const Declaration& input);

}  // namespace attnops::ops
