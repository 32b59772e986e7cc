#pragma once

#include <list>
#include <mutex>

#include "attnops/nn/packed_weights.h"
#include "cpu/paths.h"

namespace attnops::nn::detail {

/// Some rows of a weight, packed.
struct PackedRows {
  /// Shares the weight's version, and keeps its storage alive.
  at::Tensor source;
  int64_t version;
  const cpu::Kernels* kernels;
  cpu::PackedMatrix matrix;

  bool is_current() const { return source._version() == version; }
};

/// The packed copies of one module's own weights. Threads may share it.
class PackedWeights {
 public:
  /// Leaves out a weight that is not a contiguous float32 matrix on the CPU.
  void add(const at::Tensor& weight);
  /// The current copy that holds some rows of such a matrix, and their place in it.
  /// It drops the copies that are not current.
  std::pair<std::shared_ptr<const PackedRows>, core::Range> find(const at::Tensor& weight,
                                                                 core::Range rows);
  void clear();
  int64_t bytes();

 private:
  std::mutex mutex_;
  std::list<std::shared_ptr<const PackedRows>> copies_;
};

/// Of the module and all within it.
void drop_packed_weights(torch::nn::Module& module);

}  // namespace attnops::nn::detail
