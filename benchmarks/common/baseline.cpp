#include "common/baseline.h"

#include <cstdlib>
#include <stdexcept>

#include "common/mkl_override.h"

namespace attnops::bench {

Baseline baseline_after_a_product(bool has_mkl) {
  const char* value = std::getenv(kBaselineVariable);
  const std::string name = value == nullptr ? "fair" : value;
  if (name == "stock") {
    return {name, "PyTorch as installed; MKL takes generic code unless the CPU is Intel's"};
  }
  if (name != "fair") {
    throw std::invalid_argument("ATTNOPS_BASELINE must be fair or stock, got '" + name + "'");
  }
  const char* reason = attnops_why_baseline_is_fair(has_mkl);
  if (reason == nullptr) {
    throw std::runtime_error(
        "MKL did not call the override of its vendor check, so the baseline would not be fair. "
        "Set ATTNOPS_BASELINE=stock to time PyTorch as it is installed.");
  }
  return {name, reason};
}

}  // namespace attnops::bench
