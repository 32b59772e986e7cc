#include "nn/weights/left_out_weights.h"

#include <algorithm>

#include "nn/checks.h"
#include "nn/weights/fingerprint.h"
#include "nn/weights/stored_weights.h"
#include "ops/layers/packed_weight.h"
#include "torch_internals/absent_memory.h"
#include "torch_internals/memory.h"

namespace attnops::nn::detail {

void LeftOutWeights::add(std::string name, const at::Tensor& parameter, StoredWeight stored) {
  c10::Storage absent = torch_internals::absent_storage(
      parameter.nbytes(),
      "attnops::nn: load_for_inference left out the values of " + name +
          ", which only its model can use, with gradients, autocast and tracing off. For any other "
          "use, call restore_weights on that model, and take any view of the weight again");
  entries_.push_back(
      {std::move(name), parameter, parameter.storage(), absent, std::move(stored), 0, {}});
  torch_internals::replace_storage(parameter, std::move(absent));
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

void LeftOutWeights::commit() {
  for (Entry& entry : entries_) {
    entry.set_aside = {};
  }
}

void LeftOutWeights::abandon() {
  for (const Entry& entry : entries_) {
    torch_internals::replace_storage(entry.parameter, entry.set_aside);
  }
  entries_.clear();
}

void LeftOutWeights::restore(const std::function<bool(const at::Tensor&)>& is_replaced) {
  constexpr Checks kChecks("restore_weights");
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const Entry& entry) {
    return !torch_internals::has_storage(entry.parameter, entry.absent);
  });
  const auto is_read = [&](const Entry& entry) {
    return !is_replaced || !is_replaced(entry.parameter);
  };
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> values;
  for (const Entry& entry : entries_) {
    values.push_back(torch_internals::unwrapped_empty(entry.stored.shape, at::kFloat));
    if (is_read(entry)) {
      values.back().copy_(read_checked(kChecks, entry.name, entry.stored));
      kChecks.require(fingerprint(values.back()) == entry.fingerprint, entry.name,
                      " must still be stored as load_for_inference read it, got other values: its "
                      "file has changed. Load the model again to train, move, save or export it");
    }
  }
  for (size_t n = 0; n < entries_.size(); ++n) {
    torch_internals::replace_storage(entries_[n].parameter, values[n].storage());
    if (is_read(entries_[n])) {
      ops::layers::start_watching(entries_[n].packed, entries_[n].parameter);
    }
  }
  entries_.clear();
}

}  // namespace attnops::nn::detail
