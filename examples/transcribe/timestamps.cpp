#include "transcribe/timestamps.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "common/batches.h"

namespace examples::transcribe {

void keep_segments(const WhisperSettings& settings, at::Tensor& logits, const at::Tensor& tokens) {
  const int64_t first = settings.first_timestamp();
  const int64_t end = first + settings.timestamps;
  const auto is_time = [&](int64_t token) { return settings.is_timestamp(token); };
  for (int64_t row = 0; row < logits.size(0); ++row) {
    const at::Tensor scores = logits[row];
    const auto forbid = [&](int64_t from, int64_t to) {
      scores.slice(0, from, to).fill_(-INFINITY);
    };
    const auto forbid_text_before = [&](int64_t token) {
      forbid(0, token);
      forbid(end, scores.numel());  // added tokens
    };
    const Tokens written = to_tokens(tokens[row]);
    forbid(settings.no_timestamps_token, first);
    if (written.empty()) {
      forbid_text_before(first);
      forbid(first + settings.latest_first_timestamp + 1, end);
      continue;
    }
    const bool has_closed =
        is_time(written.back()) && written.size() > 1 && !is_time(written[written.size() - 2]);
    if (has_closed) {
      forbid_text_before(settings.end_token);
    } else if (is_time(written.back())) {
      forbid(first, end);
    }
    // Time never runs back, and a segment has a length.
    const auto newest_first = std::views::reverse(written);
    if (const auto latest = std::ranges::find_if(newest_first, is_time);
        latest != newest_first.end()) {
      forbid(first, *latest + (has_closed ? 0 : 1));
    }
    // A time's probability is spread over its neighbours, so they compete with text together.
    if (scores.slice(0, first, end).logsumexp(0).item<float>() >
        scores.slice(0, 0, first).max().item<float>()) {
      forbid_text_before(first);
    }
  }
}

Segments read_segments(const WhisperSettings& settings, const Tokens& output) {
  Segments segments;
  for (const int64_t token : output) {
    if (!settings.is_timestamp(token)) {
      segments.open.push_back(token);
    } else if (!segments.open.empty()) {
      segments.closed.insert(segments.closed.end(), segments.open.begin(), segments.open.end());
      segments.open.clear();
      segments.end = token - settings.first_timestamp();
    }
  }
  return segments;
}

}  // namespace examples::transcribe
