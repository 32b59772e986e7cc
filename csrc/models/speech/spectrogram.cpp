#include "models/speech/spectrogram.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <cmath>

namespace attnops::models::detail {
namespace {

/// (bins, frequencies): triangles of equal area, evenly spaced on Slaney's scale. That is linear up
/// to 1 kHz, which is 15 mels, and then rises by 27 mels for each factor of 6.4.
at::Tensor mel_filters(int64_t bins) {
  constexpr double kHighest = kSampleRate / 2.0;
  const double log_step = std::log(6.4) / 27;
  const at::Tensor mels =
      at::linspace(0, 15 + std::log(kHighest / 1000) / log_step, bins + 2, at::kDouble);
  const at::Tensor corners =
      at::where(mels < 15, mels * (1000.0 / 15), 1000 * ((mels - 15) * log_step).exp())
          .unsqueeze(1);
  const at::Tensor hertz = at::linspace(0, kHighest, kFourierSize / 2 + 1, at::kDouble);
  const at::Tensor low = corners.slice(0, 0, -2);
  const at::Tensor peak = corners.slice(0, 1, -1);
  const at::Tensor high = corners.slice(0, 2);
  const at::Tensor triangles =
      at::minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clamp_min(0);
  return (triangles * 2 / (high - low)).to(at::kFloat);
}

}  // namespace

at::Tensor log_mel_spectrogram(const at::Tensor& samples, int64_t bins, int64_t frames) {
  const at::Tensor audio = at::constant_pad_nd(samples, {0, frames * kHop - samples.numel()});
  // The frames that lie wholly in the padding have no power.
  const int64_t sounding = std::min(frames, (samples.numel() + kFourierSize / 2) / kHop + 1);
  const at::Tensor pieces =
      at::reflection_pad1d(audio.unsqueeze(0), {kFourierSize / 2, kFourierSize / 2})[0]
          .unfold(0, kFourierSize, kHop)
          .slice(0, 0, sounding);
  const at::Tensor spectrum = at::fft_rfft(pieces * at::hann_window(kFourierSize));
  const at::Tensor power = at::real(spectrum).square() + at::imag(spectrum).square();
  const at::Tensor levels =
      at::constant_pad_nd(mel_filters(bins).mm(power.t()), {0, frames - sounding})
          .clamp_min(1e-10)
          .log10();
  return (levels.maximum(levels.max() - 8) + 4) / 4;
}

}  // namespace attnops::models::detail
