#include "nn/weights/left_out_weights.h"

#include <algorithm>
#include <cmath>

#include "nn/checks.h"
#include "nn/weights/fingerprint.h"
#include "nn/weights/stored_weights.h"
#include "ops/layers/packed_weight.h"
#include "torch_internals/absent_memory.h"
#include "torch_internals/memory.h"

namespace attnops::nn::detail {

void LeftOutWeights::add(std::string name, const at::Tensor& parameter, StoredWeight stored) {
  torch_internals::remove_memory(
      parameter, "attnops::nn: load_for_inference left out the values of " + name +
                     ". Run the model with gradients, autocast and tracing off, or bring its "
                     "weights back with restore_weights or train()");
  entries_.push_back({std::move(name), parameter, parameter.storage(), std::move(stored), 0, {}});
}

bool LeftOutWeights::has(const at::Tensor& parameter) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.parameter.is_same(parameter); });
}

at::Tensor LeftOutWeights::pack(const Matrix& matrix, std::string_view precision) {
  Entry& entry = *std::ranges::find_if(
      entries_, [&](const Entry& each) { return each.parameter.is_same(matrix.weight); });
  const at::Tensor values = read_checked(Checks("load_for_inference"), entry.name, entry.stored)
                                .to(at::kCPU, at::kFloat)
                                .contiguous();
  entry.fingerprint = fingerprint(values);
  entry.packed = ops::layers::pack_unwatched(matrix.weight, values, precision, matrix.is_gated);
  return entry.packed;
}

void LeftOutWeights::restore() {
  constexpr Checks kChecks("restore_weights");
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const Entry& entry) {
    return !torch_internals::has_storage(entry.parameter, entry.emptied);
  });
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> values;
  for (const Entry& entry : entries_) {
    values.push_back(torch_internals::unwrapped_empty(entry.stored.shape, at::kFloat));
    values.back().copy_(read_checked(kChecks, entry.name, entry.stored));
    kChecks.require(fingerprint(values.back()) == entry.fingerprint, entry.name,
                    " must still be stored as load_for_inference read it, got other values: its "
                    "file has changed. The model still runs, but must be built and loaded again "
                    "to be trained, moved, saved or exported");
  }
  for (size_t n = 0; n < entries_.size(); ++n) {
    torch_internals::give_memory(entries_[n].parameter, values[n]);
    ops::layers::start_watching(entries_[n].packed, entries_[n].parameter);
  }
  entries_.clear();
}

void LeftOutWeights::abandon() {
  for (const Entry& entry : entries_) {
    torch_internals::give_memory(
        entry.parameter,
        torch_internals::unwrapped_empty(entry.stored.shape, at::kFloat).fill_(NAN));
  }
  entries_.clear();
}

}  // namespace attnops::nn::detail
