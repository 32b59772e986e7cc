#include "models/batches.h"

#include <algorithm>

namespace attnops::models::detail {

Padded pad(const std::vector<Tokens>& rows, at::Device device) {
  Tokens lengths;
  for (const Tokens& row : rows) {
    lengths.push_back(std::ssize(row));
  }
  const int64_t longest = rows.empty() ? 0 : std::ranges::max(lengths);
  Tokens tokens(rows.size() * longest, kNoLabel);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    std::ranges::copy(rows[row], tokens.begin() + row * longest);
  }
  return {at::tensor(tokens, at::kLong).view({std::ssize(rows), longest}).to(device),
          at::tensor(lengths, at::kLong).to(device)};
}

std::vector<Tokens> outputs_of(const nn::Hypotheses& found, const nn::GenerationOptions& options) {
  const at::Tensor tokens = found.tokens.flatten(0, 1).cpu().contiguous();
  const at::Tensor lengths = found.lengths.flatten().cpu();
  std::vector<Tokens> outputs;
  for (int64_t row = 0; row < lengths.numel(); ++row) {
    const auto length = lengths[row].item<int64_t>();
    TORCH_CHECK(length > 0, "the search's rules must leave a token to choose, got none");
    const int64_t* first = tokens[row].const_data_ptr<int64_t>();
    const bool has_ended = std::ranges::count(options.end_tokens(), first[length - 1]) > 0;
    outputs.emplace_back(first, first + length - (has_ended ? 1 : 0));
  }
  return outputs;
}

void warn_if_cut(const nn::Hypotheses& found, const nn::GenerationOptions& options) {
  if (found.tokens.size(2) == options.max_tokens()) {
    TORCH_WARN("an output has reached ", options.max_tokens(),
               " tokens, the limit for a checkpoint ",
               "that sets none. For more, give generate model.search.options().max_tokens(n)");
  }
}

Lesson::Lesson(std::span<const Example> examples, at::Device device) {
  TORCH_CHECK(!examples.empty(), "a loss needs an example, got none");
  std::vector<Tokens> read;
  std::vector<Tokens> taught;
  for (const auto& [input, output] : examples) {
    TORCH_CHECK(!input.empty() && !output.empty(),
                "an example's input and output must each have a ", "token, got ", input.size(),
                " and ", output.size());
    Tokens& row = read.emplace_back(input);
    row.insert(row.end(), output.begin(), output.end() - 1);
    Tokens& next = taught.emplace_back(input.size() - 1, kNoLabel);
    next.insert(next.end(), output.begin(), output.end());
  }
  inputs = pad(read, device);
  labels = pad(taught, device).tokens;
}

}  // namespace attnops::models::detail
