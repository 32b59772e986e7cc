#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "attnops/nn/packed_weights.h"
#include "attnops/nn/state_dict.h"

namespace attnops::nn::detail {

/// The parameters that one load_for_inference holds only as packed copies. They come back together,
/// so that a failure leaves the model as it was.
class LeftOutWeights {
 public:
  /// Sets aside the memory of `parameter`, which is to have the values of `stored`.
  void add(std::string name, const at::Tensor& parameter, StoredWeight stored);
  bool has(const at::Tensor& parameter) const;

  /// Reads the values of a matrix that was added, and keeps only the copy that it returns.
  at::Tensor pack(const Matrix& matrix, std::string_view precision);

  /// One of these two ends the load. They free what was set aside, or give it back.
  void commit();
  void abandon();

  /// The packed copies stay in use, and follow writes from then on. A parameter that `is_replaced`
  /// is about to be loaded, so it gets memory with no values, and loses its copy.
  void restore(const std::function<bool(const at::Tensor&)>& is_replaced = {});

 private:
  struct Entry {
    std::string name;
    at::Tensor parameter;
    c10::Storage set_aside;
    c10::Storage absent;  // the parameter's, unless its user has since given it other data
    StoredWeight stored;
    uint64_t fingerprint = 0;
    at::Tensor packed;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace attnops::nn::detail
