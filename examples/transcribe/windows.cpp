#include "transcribe/windows.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

namespace examples::transcribe {
namespace {

constexpr size_t kFrame = kSampleRate / 50;
/// The power of a sound 70 dB below full scale.
constexpr double kSilence = 1e-7;
/// A pause between words is about this many frames, and one within a word is shorter.
constexpr size_t kPause = 15;

/// The variance of each frame, so that a constant offset is no sound.
std::vector<double> powers_of(std::span<const float> samples) {
  std::vector<double> powers;
  for (size_t start = 0; start < samples.size(); start += kFrame) {
    const auto frame = samples.subspan(start, std::min(kFrame, samples.size() - start));
    const auto count = static_cast<double>(frame.size());
    const double mean = std::accumulate(frame.begin(), frame.end(), 0.0) / count;
    double sum = 0;
    for (const float sample : frame) {
      sum += (sample - mean) * (sample - mean);
    }
    powers.push_back(sum / count);
  }
  return powers;
}

/// The middle of the quietest stretch in the later half, in frames.
size_t quietest_place(const std::vector<double>& powers) {
  size_t best = powers.size();
  double least = std::numeric_limits<double>::infinity();
  for (size_t first = powers.size() / 2; first + kPause <= powers.size(); ++first) {
    if (const double power = std::accumulate(&powers[first], &powers[first] + kPause, 0.0);
        power <= least) {
      least = power;
      best = first + kPause / 2;
    }
  }
  return best;
}

/// The power above which a frame may hold speech: well over the steady noise of these frames.
double least_speech_in(std::vector<double> powers) {
  std::ranges::sort(powers);
  return std::max(kSilence, 5 * powers[powers.size() / 10]);
}

}  // namespace

Window Window::split_off(int64_t frames) {
  const size_t count = std::min(frames * kFrame, samples.size());
  Window rest{start_seconds + static_cast<double>(count) / kSampleRate,
              {samples.data() + count, samples.data() + samples.size()},
              {powers.begin() + std::min<int64_t>(frames, std::ssize(powers)), powers.end()}};
  samples.resize(count);
  powers.resize(powers.size() - rest.powers.size());
  return rest;
}

bool has_sound_after(const Window& window, int64_t frame) {
  constexpr int64_t kSlack = 25;
  constexpr int64_t kShortestWord = 8;
  if (frame + kSlack + kShortestWord > std::ssize(window.powers)) {
    return false;
  }
  const std::vector<double> later(window.powers.begin() + frame + kSlack, window.powers.end());
  const double least = least_speech_in(later);
  return std::ranges::count_if(later, [&](double power) { return power > least; }) >= kShortestWord;
}

bool is_one_utterance(const Window& window) {
  constexpr size_t kMostFrames = 500;
  constexpr size_t kLongPause = 35;
  if (!window.is_whole || window.powers.size() > kMostFrames) {
    return false;
  }
  const double least = least_speech_in(window.powers);
  std::optional<size_t> latest;
  for (size_t frame = 0; frame < window.powers.size(); ++frame) {
    if (window.powers[frame] > least) {
      if (latest && frame - *latest > kLongPause) {
        return false;
      }
      latest = frame;
    }
  }
  return true;
}

std::pair<int64_t, int64_t> sounding_part(const Window& window, int64_t begin, int64_t end) {
  const std::vector<double>& powers = window.powers;
  const double quiet = std::ranges::max(powers) / 1000;
  std::pair best(begin, end);
  double most = 0;
  std::pair<int64_t, int64_t> run;
  double energy = 0;
  for (int64_t frame = begin; frame < std::min<int64_t>(end, std::ssize(powers)); ++frame) {
    if (powers[frame] <= quiet) {
      continue;
    }
    if (energy == 0 || std::cmp_greater(frame - run.second, kPause)) {
      run.first = frame;
      energy = 0;
    }
    run.second = frame + 1;
    energy += powers[frame];
    if (energy > most) {
      most = energy;
      best = run;
    }
  }
  return best;
}

Window Windows::next() {
  while (true) {
    recording_.fill(waiting_, most_ + 1);
    const bool fits = waiting_.size() <= most_;
    const std::vector<double> powers =
        powers_of(std::span(waiting_).first(std::min(waiting_.size(), most_)));
    const size_t silent =
        std::ranges::find_if(powers, [](double power) { return power > kSilence; }) -
        powers.begin();
    if (fits && silent == powers.size()) {
      recording_.require_whole();
      return {};
    }
    if (!fits && silent > kPause) {
      drop((silent - kPause) * kFrame);
      continue;
    }
    const auto count = fits ? waiting_.size() : std::min(most_, quietest_place(powers) * kFrame);
    Window window{static_cast<double>(position_) / kSampleRate,
                  {waiting_.data(), waiting_.data() + count},
                  {powers.data(), powers.data() + (count + kFrame - 1) / kFrame},
                  fits && !has_given_};
    drop(count);
    if (silent * kFrame < count) {
      has_given_ = true;
      return window;
    }
  }
}

void Windows::drop(size_t count) {
  waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<int64_t>(count));
  position_ += static_cast<int64_t>(count);
}

}  // namespace examples::transcribe
