#include "common/batches.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace examples {

Padded pad(const std::vector<Tokens>& sequences, at::Device device, int64_t filling) {
  std::vector<int64_t> lengths;
  int64_t longest = 0;
  for (const Tokens& sequence : sequences) {
    lengths.push_back(std::ssize(sequence));
    longest = std::max(longest, lengths.back());
  }
  const at::Tensor tokens = at::full({std::ssize(sequences), longest}, filling, at::kLong);
  int64_t* row = tokens.mutable_data_ptr<int64_t>();
  for (const Tokens& sequence : sequences) {
    std::copy(sequence.begin(), sequence.end(), row);
    row += longest;
  }
  return {tokens.to(device), at::tensor(lengths, at::kLong).to(device)};
}

Tokens to_tokens(const at::Tensor& row) {
  const at::Tensor values = row.cpu().contiguous();
  const int64_t* first = values.const_data_ptr<int64_t>();
  return {first, first + values.numel()};
}

std::vector<Batch> cut_into_batches(const Batch& order, const std::vector<size_t>& lengths,
                                    size_t batch_size) {
  constexpr size_t kMaxPaddedTokens = 4 * kMaxTokens;
  std::vector<Batch> batches;
  size_t longest = 0;
  for (const size_t index : order) {
    longest = std::max(longest, lengths[index]);
    if (batches.empty() || batches.back().size() == batch_size ||
        (batches.back().size() + 1) * longest > kMaxPaddedTokens) {
      batches.emplace_back();
      longest = lengths[index];
    }
    batches.back().push_back(index);
  }
  return batches;
}

std::vector<Batch> plan_epoch(const std::vector<size_t>& lengths, size_t batch_size,
                              uint64_t seed) {
  std::mt19937_64 random(seed);
  Batch order(lengths.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::shuffle(order.begin(), order.end(), random);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t first, size_t second) { return lengths[first] < lengths[second]; });
  std::vector<Batch> batches = cut_into_batches(order, lengths, batch_size);
  std::shuffle(batches.begin(), batches.end(), random);
  return batches;
}

}  // namespace examples
