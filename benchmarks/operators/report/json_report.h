#pragma once

#include <string>
#include <vector>

#include "operators/measure/machine.h"
#include "operators/report/row.h"

namespace attnops::bench {

/// Times are in seconds and memory in bytes. What was not measured is null.
std::string json_report(const Machine& machine, const std::vector<Row>& rows);

}  // namespace attnops::bench
