#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace examples::transcribe {

/// The samples from one frame to the next, and in one.
constexpr int64_t kHop = 160;
constexpr int64_t kFourierSize = 400;

/// Whisper's log-mel spectrogram, (bins, frames). The audio is first padded with silence, which is
/// not what zeros in a spectrogram would stand for.
at::Tensor log_mel_spectrogram(const std::vector<float>& samples, int64_t bins, int64_t frames);

}  // namespace examples::transcribe
