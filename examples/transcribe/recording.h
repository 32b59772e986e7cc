#pragma once

#include <sndfile.h>
#include <soxr.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace examples::transcribe {

/// Whisper's, in samples a second.
constexpr int64_t kSampleRate = 16000;

bool is_sound_file(const std::string& path);

/// A sound file, read piece by piece as one channel at kSampleRate. Its errors name the file.
class Recording {
 public:
  explicit Recording(const std::string& path);

  /// Appends samples until there are at least `count`, or the file has no more.
  void fill(std::vector<float>& samples, size_t count);

 private:
  void warn(std::string_view doubt) const;
  void require(bool condition, const std::string& fault) const;
  std::vector<float> read_block();

  std::string path_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_;
  std::unique_ptr<soxr, void (*)(soxr_t)> resampler_{nullptr, soxr_delete};
  int64_t frames_read_ = 0;
  double channel_energy_ = 0, mean_energy_ = 0;
  bool has_ended_ = false;
};

}  // namespace examples::transcribe
