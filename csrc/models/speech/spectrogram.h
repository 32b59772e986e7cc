#pragma once

#include <ATen/core/Tensor.h>

namespace attnops::models::detail {

/// Whisper's, in samples a second.
constexpr int64_t kSampleRate = 16000;
/// The samples from one frame to the next, and in one.
constexpr int64_t kHop = 160;
constexpr int64_t kFourierSize = 400;

/// Whisper's log-mel spectrogram, (bins, frames). The audio is first padded with silence, which is
/// not what zeros in a spectrogram would stand for.
at::Tensor log_mel_spectrogram(const at::Tensor& samples, int64_t bins, int64_t frames);

}  // namespace attnops::models::detail
