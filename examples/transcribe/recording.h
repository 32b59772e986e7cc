#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace examples::transcribe {

/// Whisper's, in samples a second.
constexpr int64_t kSampleRate = 16000;

/// The sound of a local file, which FFmpeg decodes piece by piece as one channel at kSampleRate.
/// Its errors name the file.
class Recording {
 public:
  explicit Recording(const std::string& path);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Appends samples until there are at least `count`, or the file has no more.
  void fill(std::vector<float>& samples, size_t count);
  /// Throws if a damaged part has been left out.
  void require_whole() const;
  /// Its length as the file states it, which may be an estimate. 0 if it states none.
  double seconds() const;

 private:
  struct Decoder;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace examples::transcribe
