#include "transcribe/word_times.h"

#include <fmt/format.h>

#include <limits>

#include "attnops/nn/decoder_layer.h"
#include "transcribe/word_starts.h"

namespace examples::transcribe {
namespace {

constexpr int64_t kSamplesPerPosition = 320;
constexpr double kSecondsPerPosition = 1.0 * kSamplesPerPosition / kSampleRate;

/// (alignment heads, text + 1, positions): where each looked as it chose each token, and the end.
at::Tensor alignment_weights(Whisper& model, const Heard& heard) {
  const Window& window = heard.window;
  attnops::nn::EncoderDecoder& network = model.network;
  const at::Tensor memory = network->encode(model.features_of({at::tensor(window.samples)}));
  const at::Tensor tokens = at::cat({at::tensor(heard.prompt), at::tensor(heard.text)});
  at::Tensor x =
      network->target_positions(network->target_embedding(tokens.unsqueeze(0).to(memory.device())));
  std::vector<at::Tensor> chosen;
  for (int64_t number = 0; number < network->options.num_decoder_layers(); ++number) {
    auto& layer = network->decoder->layers->at<attnops::nn::DecoderLayerImpl>(number);
    at::Tensor weights;
    for (const auto& [its_layer, head] : model.settings.alignment_heads) {
      if (its_layer == number && !weights.defined()) {
        const at::Tensor normed = layer.norm1(x);
        const at::Tensor query =
            layer.norm2(x + layer.self_attn(normed, normed, normed,
                                            attnops::nn::AttentionMasks().is_causal(true)));
        weights =
            layer.multihead_attn->forward_with_weights(query, memory, memory, {}, false).weights;
      }
      if (its_layer == number) {
        chosen.push_back(weights[0][head]);
      }
    }
    x = layer.forward(x, memory);
  }
  const int64_t positions = std::max<int64_t>(1, std::ssize(window.samples) / kSamplesPerPosition);
  return at::stack(chosen).slice(1, std::ssize(heard.prompt) - 1).slice(2, 0, positions).cpu();
}

/// (tokens, positions): how much more than the others each token attends to each position.
at::Tensor affinities(const at::Tensor& weights) {
  constexpr int64_t kSmoothing = 7;
  const auto [deviation, mean] = at::std_mean(weights, 1, /*unbiased=*/false, /*keepdim=*/true);
  const at::Tensor scores = (weights - mean) / deviation.clamp_min(1e-20);
  const at::Tensor padded = at::replication_pad1d(scores, {kSmoothing / 2, kSmoothing / 2});
  return std::get<0>(padded.unfold(2, kSmoothing, 1).median(3)).mean(0);
}

/// Dynamic time warping: the position at which the monotonic path of most affinity meets each
/// token.
std::vector<int64_t> first_positions(const at::Tensor& affinity) {
  const int64_t tokens = affinity.size(0);
  const int64_t positions = affinity.size(1);
  // The best path's sum up to each token and position, counted from 1.
  std::vector best(tokens + 1,
                   std::vector(positions + 1, -std::numeric_limits<double>::infinity()));
  best[0][0] = 0;
  const auto gain = affinity.accessor<float, 2>();
  for (int64_t token = 1; token <= tokens; ++token) {
    for (int64_t at = 1; at <= positions; ++at) {
      best[token][at] =
          gain[token - 1][at - 1] +
          std::max({best[token - 1][at - 1], best[token - 1][at], best[token][at - 1]});
    }
  }
  std::vector<int64_t> firsts(tokens);
  for (int64_t token = tokens, at = positions; token > 0 && at > 0;) {
    firsts[token - 1] = at - 1;
    const double both = best[token - 1][at - 1];
    const double earlier_token = best[token - 1][at];
    const double earlier_position = best[token][at - 1];
    token -= std::max(both, earlier_token) >= earlier_position ? 1 : 0;
    at -= std::max(both, earlier_position) >= earlier_token ? 1 : 0;
  }
  return firsts;
}

}  // namespace

std::string text_of(int64_t token, const Whisper& model) {
  return model.is_marker(token) ? "" : model.tokenizer.bytes_of(token);
}

TimedWords time_words(Whisper& model, const Heard& heard) {
  const Window& window = heard.window;
  const at::Tensor weights = alignment_weights(model, heard);
  const std::vector<int64_t> firsts = first_positions(affinities(weights));
  const auto seconds_at = [&](int64_t position) {
    return window.start_seconds + kSecondsPerPosition * static_cast<double>(position);
  };
  constexpr int64_t kPositionsPerColumn = 10;
  const at::Tensor columns =
      at::avg_pool1d(weights.mean(0), kPositionsPerColumn, {}, 0, /*ceil_mode=*/true);
  TimedWords result;
  for (int64_t column = 0; column < columns.size(1); ++column) {
    result.picture.source.push_back(
        fmt::format("{:.1f}", seconds_at(column * kPositionsPerColumn)));
  }
  std::string text;
  std::vector<size_t> starts;  // of each token in the text, and the end
  for (const int64_t token : heard.text) {
    starts.push_back(text.size());
    text += text_of(token, model);
  }
  starts.push_back(text.size());
  for (int64_t first = 0, end = 1; first < std::ssize(heard.text); first = end++) {
    while (end < std::ssize(heard.text) &&
           !starts_word(std::string_view(text).substr(starts[end]))) {
      ++end;
    }
    const std::string word = as_one_line(text.substr(starts[first], starts[end] - starts[first]));
    if (!word.empty()) {
      const at::Tensor sums = columns.slice(0, first, end).sum(0);
      const at::Tensor shades = sums / sums.max().clamp_min(1e-20);
      result.picture.output.push_back(word);
      result.picture.weights.emplace_back(shades.const_data_ptr<float>(),
                                          shades.const_data_ptr<float>() + shades.numel());
      // The path gives every position to some word, those of a pause too.
      const auto [start, stop] = sounding_part(window, firsts[first], firsts[end]);
      result.words.push_back(
          {word, seconds_at(start), seconds_at(stop), text[starts[first]] == ' '});
    }
  }
  return result;
}

}  // namespace examples::transcribe
