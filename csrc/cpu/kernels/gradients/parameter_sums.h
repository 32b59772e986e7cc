#pragma once

#include <vector>

#include "core/problem.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// A gradient that every chunk of a schedule adds to. Chunk 0 adds to the total itself, and the
/// others to copies, which then join it in order.
template <class T>
class ChunkSums {
 public:
  /// With no elements, all chunks share the total.
  ChunkSums(T* total, int64_t elements, int64_t chunks)
      : total_(total), elements_(elements), copies_(elements > 0 ? chunks : 0) {}

  T* of_chunk(int64_t chunk) {
    if (chunk == 0 || elements_ == 0) {
      return total_;
    }
    copies_[chunk].resize(elements_);
    return copies_[chunk].data();
  }

  void join() {
    for (const std::vector<T>& copy : copies_) {
      for (size_t index = 0; index < copy.size(); ++index) {
        total_[index] += copy[index];
      }
    }
  }

 private:
  T* total_;
  int64_t elements_;
  std::vector<std::vector<T>> copies_;
};

/// The gradients that are not a block's own.
template <class T>
struct ParameterSums {
  ParameterSums(const core::Gradients& gradients, bool copy_mask, int64_t chunks)
      : mask(gradients.mask.first.as<T>(), copy_mask ? gradients.mask_elements : 0, chunks),
        score_weight(gradients.score_weight, gradients.score_weight_elements, chunks),
        relative_bias(gradients.relative_bias, gradients.relative_bias_elements, chunks) {}

  void join() {
    mask.join();
    score_weight.join();
    relative_bias.join();
  }

  ChunkSums<T> mask;
  ChunkSums<double> score_weight, relative_bias;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
