#pragma once

#include <string>
#include <vector>

#include "machine.h"
#include "row.h"

namespace attnops::bench {

/// Times are in seconds and memory in bytes. What was not measured is null.
std::string json_report(const Machine& machine, const std::vector<Row>& rows);

}  // namespace attnops::bench
