#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/text.h"

// What the two readers share. A fault throws std::invalid_argument, for for_each_line.
namespace examples::graph {

/// What lies between blanks, commas, semicolons and quotes. A comma that may be part of a number,
/// as in 1,744 between tabs, is a fault.
Words split_fields(std::string_view line);

/// A whole number, such as 1 or 1.0, from `low` to `high`.
int64_t read_number(const std::string& field, std::string_view meaning, int64_t low = INT64_MIN,
                    int64_t high = INT64_MAX);

/// Replaces each value by its rank among the distinct ones, and returns how many those are. So
/// memory follows a file's content, and not its largest number.
int64_t renumber(std::vector<int64_t>& values);

}  // namespace examples::graph
