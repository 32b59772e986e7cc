#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "cpu/execute.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// A gradient that every queue of a schedule adds to. Queue 0 adds to the total itself, and the
/// others to copies, which then join it in order.
template <class T>
class QueueSums {
 public:
  /// With no elements, all queues share the total.
  QueueSums(T* total, int64_t elements, int64_t queues)
      : total_(total), elements_(elements), copies_(elements > 0 ? queues : 0) {}

  T* of_queue(int64_t queue) {
    if (queue == 0 || elements_ == 0) {
      return total_;
    }
    Copy& copy = copies_[queue];
    if (!copy) {
      // A queue often adds to one head's part alone, and calloc leaves the other pages untouched.
      copy.reset(static_cast<T*>(std::calloc(elements_, sizeof(T))));
    }
    if (!copy) {
      throw std::bad_alloc();
    }
    return copy.get();
  }

  void join() {
    if (copies_.size() < 2) {
      return;
    }
    const int64_t threads = threads_for(4.0 * static_cast<double>(elements_ * std::ssize(copies_)));
    share_out(elements_, threads, [&](core::Range share) {
      for (const Copy& copy : copies_) {
        const int64_t end = copy ? share.end : 0;
        for (int64_t index = share.begin; index < end; ++index) {
          total_[index] += copy[index];
        }
      }
    });
  }

 private:
  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };
  using Copy = std::unique_ptr<T[], Free>;

  T* total_;
  int64_t elements_;
  std::vector<Copy> copies_;
};

/// The gradients that are not a block's own.
template <class T>
struct ParameterSums {
  ParameterSums(const core::Gradients& gradients, bool copy_mask, int64_t queues)
      : mask(gradients.mask.first.as<T>(), copy_mask ? gradients.mask_elements : 0, queues),
        score_weight(gradients.score_weight, gradients.score_weight_elements, queues),
        relative_bias(gradients.relative_bias, gradients.relative_bias_elements, queues),
        captured(gradients.captured.sums, gradients.captured.elements, queues) {}

  void join() {
    mask.join();
    score_weight.join();
    relative_bias.join();
    captured.join();
  }

  QueueSums<T> mask;
  QueueSums<double> score_weight, relative_bias, captured;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
