#include "pronounce/batches.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <utility>

namespace pronounce {

Padded pad(const std::vector<Tokens>& sequences) {
  std::vector<int64_t> lengths;
  int64_t longest = 0;
  for (const Tokens& sequence : sequences) {
    lengths.push_back(std::ssize(sequence));
    longest = std::max(longest, lengths.back());
  }
  const at::Tensor tokens = at::full({std::ssize(sequences), longest}, kPadding, at::kLong);
  int64_t* row = tokens.mutable_data_ptr<int64_t>();
  for (const Tokens& sequence : sequences) {
    std::copy(sequence.begin(), sequence.end(), row);
    row += longest;
  }
  return {tokens, at::tensor(lengths, at::kLong)};
}

Batch make_batch(const std::vector<const Example*>& examples) {
  std::vector<Tokens> sources;
  std::vector<Tokens> targets;
  std::vector<Tokens> labels;
  for (const Example* example : examples) {
    sources.push_back(example->letters);
    Tokens& target = targets.emplace_back(example->phonemes);
    target.insert(target.begin(), kBoundary);
    labels.emplace_back(example->phonemes).push_back(kBoundary);
  }
  return {pad(sources), pad(targets), pad(labels).tokens};
}

std::vector<std::vector<const Example*>> plan_epoch(const std::vector<Example>& examples,
                                                    size_t batch_size, std::mt19937_64& random) {
  std::vector<const Example*> order;
  order.reserve(examples.size());
  for (const Example& example : examples) {
    order.push_back(&example);
  }
  std::shuffle(order.begin(), order.end(), random);
  // Not by the number of phonemes: a batch in which every output ends at the same step gives a
  // biased gradient for the end token.
  std::stable_sort(order.begin(), order.end(), [](const Example* first, const Example* second) {
    return first->letters.size() < second->letters.size();
  });

  std::vector<std::vector<const Example*>> batches;
  for (const Example* example : order) {
    if (batches.empty() || batches.back().size() == batch_size) {
      batches.emplace_back();
    }
    batches.back().push_back(example);
  }
  std::shuffle(batches.begin(), batches.end(), random);
  return batches;
}

}  // namespace pronounce
