#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "cpu/paths.h"
#include "torch_internals/write_watch.h"

namespace attnops::ops::layers {

/// What the result of pack_weight carries.
struct PackedWeight {
  std::shared_ptr<const torch_internals::WriteWatch> watch;
  int64_t storage_offset;  // of the first row
  const cpu::Kernels* kernels;
  /// Of all the rows, or for a gated layer of each half.
  std::vector<cpu::PackedMatrix> parts;

  /// Null if the tensor carries none, or if its weight has been written since.
  static std::shared_ptr<const PackedWeight> of(const at::Tensor& packed);

  /// The row of this copy at which `weight` starts, if that is a run of its rows.
  std::optional<int64_t> first_row_of(const at::Tensor& weight) const;
};

std::optional<cpu::Precision> precision_named(std::string_view name);

}  // namespace attnops::ops::layers
