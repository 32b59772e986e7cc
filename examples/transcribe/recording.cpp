#include "transcribe/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <regex>
#include <stdexcept>
#include <utility>

namespace examples::transcribe {

bool is_sound_file(const std::string& path) {
  SF_INFO info{};
  return std::filesystem::is_regular_file(path) &&
         std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>(sf_open(path.c_str(), SFM_READ, &info),
                                                     sf_close) != nullptr;
}

Recording::Recording(const std::string& path)
    : path_(path), file_(sf_open(path.c_str(), SFM_READ, &info_), sf_close) {
  require(file_ != nullptr, sf_strerror(nullptr));
  // libsndfile reads as much as there is, and says so only in its log. It is no error, since a WAV
  // that was written to a pipe has no true length either.
  std::array<char, 4096> log{};
  sf_command(file_.get(), SFC_GET_LOG_INFO, log.data(), log.size() - 1);
  const std::regex shortfall(R"((data|SSND) : \d+ \(should be|truncated|end-of-stream)");
  const bool lacks_its_end = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_OGG &&
                             info_.seekable != 0 && info_.frames == SF_COUNT_MAX;
  if (lacks_its_end || std::regex_search(log.data(), shortfall)) {
    warn("it holds less than its header says, and may be cut short");
  }
  if (info_.samplerate != kSampleRate) {
    soxr_error_t error = nullptr;
    resampler_.reset(
        soxr_create(info_.samplerate, kSampleRate, 1, &error, nullptr, nullptr, nullptr));
    require(resampler_ != nullptr, soxr_strerror(error));
  }
}

void Recording::fill(std::vector<float>& samples, size_t count) {
  while (samples.size() < count && !has_ended_) {
    const std::vector<float> block = read_block();
    if (!resampler_) {
      samples.insert(samples.end(), block.begin(), block.end());
      has_ended_ = block.empty();
      continue;
    }
    // With no count of the input that it used, soxr takes all of it. No input drains it.
    const size_t start = samples.size();
    size_t made = 0;
    samples.resize(start + 2 * kSampleRate);
    const soxr_error_t error =
        soxr_process(resampler_.get(), block.empty() ? nullptr : block.data(), block.size(),
                     nullptr, &samples[start], samples.size() - start, &made);
    require(error == nullptr, soxr_strerror(error));
    samples.resize(start + made);
    has_ended_ = block.empty() && made == 0;
  }
}

/// At most a second, as the mean of the channels.
std::vector<float> Recording::read_block() {
  const int channels = info_.channels;
  const int wanted = std::min(info_.samplerate, 4096);
  std::vector<float> frames(static_cast<size_t>(wanted) * channels);
  std::vector<float> block(sf_readf_float(file_.get(), frames.data(), wanted));
  require(sf_error(file_.get()) == SF_ERR_NO_ERROR, sf_strerror(file_.get()));
  for (size_t frame = 0; frame < block.size(); ++frame, ++frames_read_) {
    const float* first = &frames[frame * channels];
    block[frame] = std::accumulate(first, first + channels, 0.0F) / static_cast<float>(channels);
    channel_energy_ += std::inner_product(first, first + channels, first, 0.0) / channels;
    mean_energy_ += block[frame] * block[frame];
    if (!(std::abs(block[frame]) <= 1e6F)) {
      require(false, fmt::format("a sample must be finite and within a million times full scale, "
                                 "got {} in frame {}",
                                 block[frame], frames_read_));
    }
  }
  if (block.empty() && mean_energy_ * 100 * channels < std::exchange(channel_energy_, 0)) {
    warn("its channels cancel each other, so little is heard: keep one of them");
  }
  // A stream's length is unknown, and an MP3's is an estimate.
  const bool knows_length = info_.seekable != 0 && info_.frames != SF_COUNT_MAX &&
                            (info_.format & SF_FORMAT_TYPEMASK) != SF_FORMAT_MPEG;
  if (block.empty() && knows_length && frames_read_ < info_.frames) {
    require(false, fmt::format("it is cut short: it must have {} frames, got {}", info_.frames,
                               frames_read_));
  }
  return block;
}

void Recording::warn(std::string_view doubt) const {
  fmt::print(stderr, "transcribe: {}: {}\n", path_, doubt);
}

void Recording::require(bool condition, const std::string& fault) const {
  if (!condition) {
    throw std::runtime_error(fmt::format("cannot read {}: {}", path_, fault));
  }
}

}  // namespace examples::transcribe
