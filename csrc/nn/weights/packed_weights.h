#pragma once

#include <list>
#include <mutex>

#include "attnops/nn/packed_weights.h"
#include "cpu/paths.h"
#include "torch_internals/write_watch.h"

namespace attnops::nn::detail {

/// Some rows of a weight, packed.
struct PackedRows {
  std::shared_ptr<const torch_internals::WriteWatch> weight;
  int64_t storage_offset;  // of the first row
  const cpu::Kernels* kernels;
  cpu::PackedMatrix matrix;
};

/// The packed copies of one module's own weights. Threads may share it.
class PackedWeights {
 public:
  /// Packs `parts` equal runs of rows apart. Leaves out a weight that is not a contiguous float32
  /// matrix on the CPU, or whose writes cannot be seen.
  void add(const at::Tensor& weight, int64_t parts = 1);
  /// The current copy that holds some rows of such a matrix, and their place in it.
  /// It drops the copies that are not current.
  std::pair<std::shared_ptr<const PackedRows>, core::Range> find(const at::Tensor& weight,
                                                                 core::Range rows);
  int64_t bytes();

 private:
  std::mutex mutex_;
  std::list<std::shared_ptr<const PackedRows>> copies_;
};

/// Of the module and all within it.
void drop_packed_weights(torch::nn::Module& module);

}  // namespace attnops::nn::detail
