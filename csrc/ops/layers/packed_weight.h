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
  /// Exactly one of these two says which memory this is a copy of.
  std::shared_ptr<const torch_internals::WriteWatch> watch;
  c10::Storage unwatched;
  int64_t storage_offset = 0;  // of the first row
  const cpu::Kernels* kernels = nullptr;
  /// Of all the rows, or for a gated layer of each half.
  std::vector<cpu::PackedMatrix> parts;

  /// Null if the tensor carries none, or if its weight has been written since.
  static std::shared_ptr<const PackedWeight> of(const at::Tensor& packed);

  /// The row of this copy at which `weight` starts, if that is a run of its rows.
  std::optional<int64_t> first_row_of(const at::Tensor& weight) const;
};

std::optional<cpu::Precision> precision_named(std::string_view name);

/// Whether the kernels could read it now. pack_weight must also be able to watch it.
bool can_pack(const at::Tensor& weight);

/// A copy of `values` that `linear` takes for `weight`, whose memory is neither read nor watched.
/// The caller sees to it that the copy is not used once the two differ.
at::Tensor pack_unwatched(const at::Tensor& weight, const at::Tensor& values,
                          std::string_view precision, bool gated);

/// Makes such a copy an ordinary one, of a weight that has the values that were packed. Nothing may
/// be using it.
void start_watching(const at::Tensor& packed, const at::Tensor& weight);

}  // namespace attnops::ops::layers
