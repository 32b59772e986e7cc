#pragma once

#include "transcribe/recording.h"

namespace examples::transcribe {

struct Window {
  double start_seconds = 0;
  std::vector<float> samples;
  std::vector<double> powers;  // of each frame of 20 ms
  bool is_whole = false;       // recording, but for silence

  /// Shortens it to that many frames, and gives the rest.
  Window split_off(int64_t frames);
};

/// Whether a sound that could be speech comes after that frame: one that rises above the steady
/// noise there. Whisper's times are rough, so the first half second does not count.
bool has_sound_after(const Window& window, int64_t frame);

/// Whether it is a short recording with no long pause. In any other, Whisper may pass over a whole
/// sentence unless it is made to give times.
bool is_one_utterance(const Window& window);

/// Of those frames of 20 ms, the loudest run with no pause in it, or all if they are all quiet.
std::pair<int64_t, int64_t> sounding_part(const Window& window, int64_t begin, int64_t end);

/// Cuts a recording into windows that the model can take. One that fits is left whole. A longer one
/// is cut in its pauses, so that no word is split and no window depends on another's text.
class Windows {
 public:
  Windows(const std::string& path, size_t most_samples) : recording_(path), most_(most_samples) {}

  /// The next that is not silent. It has no samples once the recording has ended. If a part was
  /// left out as damaged, it then throws instead.
  Window next();
  double seconds() const { return recording_.seconds(); }

 private:
  void drop(size_t count);

  Recording recording_;
  size_t most_;
  std::vector<float> waiting_;
  int64_t position_ = 0;  // of waiting_'s first sample
  bool has_given_ = false;
};

}  // namespace examples::transcribe
