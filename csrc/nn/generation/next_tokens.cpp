#include "nn/generation/next_tokens.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <span>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "nn/generation/placement.h"

namespace attnops::nn::detail {
namespace {

std::vector<NextToken> paired(const at::Tensor& tokens, const at::Tensor& log_probs) {
  const at::Tensor values = log_probs.to(at::kCPU, at::kDouble).contiguous();
  const auto* value = values.const_data_ptr<double>();
  std::vector<NextToken> result;
  for (const int64_t token : to_indices(tokens)) {
    result.push_back({token, *value++});
  }
  return result;
}

/// at::topk first copies a row into pairs, which takes longer than this whole scan. No value is
/// NaN.
template <typename T>
void scan_for_likeliest(std::span<const T> row, std::span<NextToken> best) {
  const auto is_likelier = [](const NextToken& a, const NextToken& b) {
    return a.log_prob > b.log_prob || (!(a.log_prob < b.log_prob) && a.token < b.token);
  };
  for (int64_t token = 0; token < std::ssize(best); ++token) {
    best[token] = {token, row[token]};
  }
  std::ranges::make_heap(best, is_likelier);
  for (auto next = row.begin() + std::ssize(best);; ++next) {
    const auto least = static_cast<T>(best.front().log_prob);
    next = std::find_if(next, row.end(), [least](T value) { return value > least; });
    if (next == row.end()) {
      break;
    }
    std::ranges::pop_heap(best, is_likelier);
    best.back() = {next - row.begin(), *next};
    std::ranges::push_heap(best, is_likelier);
  }
  std::ranges::sort_heap(best, is_likelier);
}

/// (rows, count), from [0, 1).
at::Tensor uniform_numbers(const SamplingOptions& options, const std::vector<int64_t>& prompts,
                           int64_t count, at::Device device) {
  const auto draw = [&](int64_t rows, const std::optional<at::Generator>& generator) {
    const at::Device place = generator ? generator->device() : at::Device(at::kCPU);
    return at::rand({rows, count}, generator, at::dtype(at::kDouble).device(place)).to(device);
  };
  if (options.generators().empty()) {
    return draw(std::ssize(prompts), options.generator());
  }
  std::vector<at::Tensor> rows;
  rows.reserve(prompts.size());
  for (const int64_t prompt : prompts) {
    rows.push_back(draw(1, options.generators()[prompt]));
  }
  return at::cat(rows);
}

}  // namespace

std::vector<NextToken> likeliest_tokens(const at::Tensor& log_probs, int64_t count) {
  if (!log_probs.is_cpu()) {
    const auto [values, tokens] = log_probs.topk(count, 1);
    return paired(tokens, values);
  }
  const at::Tensor plain = log_probs.contiguous();
  const int64_t rows = plain.size(0);
  const int64_t width = plain.size(1);
  std::vector<NextToken> best(rows * count);
  const auto scan = [&]<typename T>(const T* first) {
    const int64_t threads =
        core::clamp(std::min(rows, plain.numel() >> 15), 1, cpu::available_threads());
    cpu::share_out(rows, threads, [&](core::Range some) {
      for (int64_t row = some.begin; row < some.end; ++row) {
        scan_for_likeliest(std::span(first + row * width, width),
                           std::span(best).subspan(row * count, count));
      }
    });
  };
  plain.scalar_type() == at::kFloat ? scan(plain.const_data_ptr<float>())
                                    : scan(plain.const_data_ptr<double>());
  return best;
}

std::vector<NextToken> drawn_tokens(const at::Tensor& log_probs, int64_t count,
                                    const SamplingOptions& options,
                                    const std::vector<int64_t>& prompts) {
  const int64_t width = log_probs.size(1);
  at::Tensor kept = log_probs;
  at::Tensor tokens;  // of `kept`, likeliest first, or undefined for all in order
  if (const int64_t top_k = options.top_k().value_or(width); top_k < width) {
    std::tie(kept, tokens) = kept.topk(top_k, 1);
  }
  // The likeliest stays at 0, however low the temperature is.
  at::Tensor probs =
      ((kept - kept.amax(1, /*keepdim=*/true)).to(at::kDouble) / options.temperature()).softmax(1);
  if (options.top_p() < 1) {
    if (!tokens.defined()) {
      // All the tokens under this bound hold less than 1 - top_p together, so they need no sorting.
      const at::Tensor counts = (probs >= (1 - options.top_p()) / width).sum(1);
      std::tie(probs, tokens) = probs.topk(std::max<int64_t>(1, counts.max().item<int64_t>()), 1);
    }
    probs = probs * (probs.cumsum(1) - probs < options.top_p());
  }
  const at::Tensor totals = probs.cumsum(1);
  const at::Tensor uniform = uniform_numbers(options, prompts, count, probs.device());
  // A draw from (0, 1] never lands on a token of probability 0. A dead end lands past the end.
  at::Tensor drawn =
      at::searchsorted(totals, (1 - uniform) * totals.slice(1, -1)).clamp_max(probs.size(1) - 1);
  if (tokens.defined()) {
    drawn = tokens.gather(1, drawn);
  }
  return paired(drawn, log_probs.gather(1, drawn));
}

}  // namespace attnops::nn::detail
