#include "pronounce/decoding.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "pronounce/batches.h"

namespace pronounce {
namespace {

constexpr size_t kWordsPerBatch = 256;
/// Stops a model that never gives the end token. Spelled-out initials, as in "www", need the most.
constexpr int64_t kMaxExtraPhonemes = 16;

std::vector<Tokens> decode_batch(attnops::nn::EncoderDecoder& model,
                                 const std::vector<Tokens>& words) {
  const Padded source = pad(words);
  const at::Tensor memory =
      model->encode(source.tokens, attnops::nn::SequenceMasks().source_lengths(source.lengths));

  std::vector<Tokens> outputs(words.size());
  at::Tensor active = at::arange(std::ssize(words), at::kLong);  // the words not yet ended
  at::Tensor prefixes = at::full({active.size(0), 1}, kBoundary, at::kLong);
  while (active.numel() > 0 && prefixes.size(1) <= source.tokens.size(1) + kMaxExtraPhonemes) {
    const auto masks = attnops::nn::SequenceMasks().source_lengths(source.lengths.index({active}));
    const at::Tensor logits = model->decode(prefixes, memory.index({active}), masks);
    at::Tensor next = logits.select(1, -1).argmax(1);

    const at::Tensor goes_on = next != kBoundary;
    active = active.index({goes_on});
    next = next.index({goes_on});
    prefixes = at::cat({prefixes.index({goes_on}), next.unsqueeze(1)}, 1);
    for (int64_t row = 0; row < active.size(0); ++row) {
      outputs[active[row].item<int64_t>()].push_back(next[row].item<int64_t>());
    }
  }
  return outputs;
}

}  // namespace

std::vector<Tokens> decode_greedily(attnops::nn::EncoderDecoder& model,
                                    const std::vector<Tokens>& words) {
  model->eval();
  const c10::InferenceMode inference;
  std::vector<Tokens> outputs;
  for (auto first = words.begin(); first != words.end();) {
    const auto last = first + std::min<ptrdiff_t>(kWordsPerBatch, words.end() - first);
    const std::vector<Tokens> batch = decode_batch(model, {first, last});
    outputs.insert(outputs.end(), batch.begin(), batch.end());
    first = last;
  }
  return outputs;
}

}  // namespace pronounce
