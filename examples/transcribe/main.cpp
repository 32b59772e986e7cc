// Writes down speech with a pretrained Whisper.

#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <map>

#include "common/decoding.h"
#include "common/program.h"
#include "common/progress.h"
#include "common/rate.h"
#include "transcribe/word_times.h"

namespace examples::transcribe {
namespace {

struct Flags {
  std::string model;
  std::string precision = "float32";
  std::vector<std::string> files;
  std::string language;
  size_t batch_size = 8;
  std::string times, srt, vtt;
  bool tokens = false;
  DecodeFlags decoding{.beam_size = 4, .svg = {}};
};

constexpr std::string_view kTimesHeader = "file\tstart\tend\tword\n";

Whisper load(const Flags& flags, at::Device device) try {
  return Whisper(
      flags.model,
      attnops::models::LoadOptions().device(device).precision(flags.precision).for_inference(true),
      flags.language);
} catch (const std::invalid_argument& error) {  // It starts with the argument's name.
  throw std::invalid_argument(fmt::format("--{}", error.what()));
}

class Transcriber {
 public:
  Transcriber(const Flags& flags, at::Device device)
      : flags_(flags),
        times_file_("--times", flags.times, {"a table of word times", kTimesHeader}),
        svg_file_("--svg", flags.decoding.svg, kPicture),
        srt_file_("--srt", flags.srt, kUnmarked),
        vtt_file_("--vtt", flags.vtt, {"captions that this program wrote", kWebVttHeader}),
        model_(load(flags, device)),
        texts_(flags.files.size()) {}

  /// A file that cannot be read gets a line too, so that the others keep their places.
  int run() {
    const c10::InferenceMode inference;
    int status = 0;
    rate_.start();
    for (size_t file = 0; file < flags_.files.size(); ++file) {
      std::optional<Windows> windows;
      while (true) {
        Window window;
        try {
          window = (windows ? *windows : windows.emplace(flags_.files[file], model_.max_samples()))
                       .next();
        } catch (const std::runtime_error& error) {
          write_message(fmt::format("transcribe: {}\n", error.what()));
          status = 1;
        }
        if (window.samples.empty()) {
          break;
        }
        if (!window.is_whole && windows && !lengths_.contains(file)) {
          lengths_[file] = windows->seconds();
          show_progress(file, 0);
        }
        waiting_.push_back(std::move(window));
        waiting_files_.push_back(file);
        if (waiting_.size() == flags_.batch_size) {
          hear_waiting();
          print_before(file);
        }
      }
    }
    hear_waiting();
    print_before(flags_.files.size());
    rate_.stop();
    rate_.report();
    // A mistyped name must not cost the earlier outputs.
    if (status == 0 || !drawn_.empty()) {
      times_file_.write(times_);
      srt_file_.write(as_srt(words_));
      vtt_file_.write(as_web_vtt(words_));
      svg_file_.write(draw_as_svg(drawn_));
    }
    return status;
  }

 private:
  void show_progress(size_t file, double reached) const {
    const double length = lengths_.at(file);
    write_message(
        fmt::format("transcribe: {}: heard {}{}\n", flags_.files[file], as_clock_time(reached),
                    length > 0 && length + 1 >= reached ? " of " + as_clock_time(length) : ""));
  }

  void hear_waiting() {
    const auto results = hear(model_, std::exchange(waiting_, {}), flags_.decoding.beam_size);
    for (size_t n = 0; n < results.size(); ++n) {
      for (const Heard& heard : results[n]) {
        record(waiting_files_[n], heard);
      }
      const size_t file = waiting_files_[n];
      if (lengths_.contains(file) && (n + 1 == results.size() || waiting_files_[n + 1] != file)) {
        const Window& last = results[n].back().window;
        show_progress(file,
                      last.start_seconds + static_cast<double>(last.samples.size()) / kSampleRate);
      }
    }
    waiting_files_.clear();
  }

  void record(size_t file, const Heard& heard) {
    rate_.tokens += heard.steps;
    for (const int64_t token : heard.text) {
      texts_[file] += flags_.tokens ? fmt::format(" {}", token) : text_of(token, model_);
    }
    if (heard.is_cut) {
      write_message(
          fmt::format("transcribe: {}: the text from {:.1f} s on is cut at the model's {} tokens\n",
                      flags_.files[file], heard.window.start_seconds, heard.steps));
    }
    if (heard.text.empty() || !(times_file_ || srt_file_ || vtt_file_ || flags_.decoding.draws())) {
      return;
    }
    const auto [picture, words] = time_words(model_, heard);
    for (const TimedWord& word : words) {
      times_ += fmt::format("{}\t{:.2f}\t{:.2f}\t{}\n", file + 1, word.start, word.end, word.text);
      words_.push_back(word);
    }
    if (flags_.decoding.heat_map) {
      write_message(fmt::format("{}\n", draw_as_text(picture)));
    }
    if (drawn_.size() < kMapsInSvg) {
      drawn_.push_back(picture);
    }
  }

  void print_before(size_t file) {
    for (; printed_ < file; ++printed_) {
      write_output(as_one_line(std::move(texts_[printed_])) + "\n");
    }
  }

  const Flags& flags_;
  OutputFile times_file_, svg_file_, srt_file_, vtt_file_;
  Whisper model_;
  std::vector<Window> waiting_;
  std::vector<size_t> waiting_files_;
  std::vector<std::string> texts_;
  std::map<size_t, double> lengths_;  // in seconds, of the files that need several windows
  size_t printed_ = 0;
  std::string times_{kTimesHeader};
  std::vector<TimedWord> words_;
  std::vector<Alignment> drawn_;
  Rate rate_;
};

}  // namespace
}  // namespace examples::transcribe

int main(int argc, char** argv) {
  using namespace examples;
  transcribe::Flags flags;
  CommonFlags common;
  CLI::App app("Writes a line of text for each sound file, with a pretrained Whisper.",
               "transcribe");
  common.add_to(app);
  add_precision_flag(app, flags.precision);
  app.add_option("--model", flags.model,
                 "A folder with config.json, generation_config.json, tokenizer.json and "
                 "safetensors weights")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("files", flags.files, "Sound or video, in any format that FFmpeg plays")
      ->required();
  app.add_option(
      "--language", flags.language,
      "Such as en. Default: the checkpoint's own, or else the likeliest for each window");
  app.add_option("--batch-size", flags.batch_size, "Windows of 30 seconds at a time")
      ->check(CLI::Range(1, 256));
  app.add_option("--times", flags.times, "Write each word's start and end to this file");
  app.add_option("--srt", flags.srt, "Write captions for one recording to this file, as SRT");
  app.add_option("--vtt", flags.vtt, "The same, as WebVTT");
  app.add_flag("--tokens", flags.tokens,
               "Write the numbers of the tokens, not the text that they spell");
  flags.decoding.add_to(app);

  return run_program(app, argc, argv, [&] {
    if (flags.files.size() > 1 && !(flags.srt + flags.vtt).empty()) {
      throw std::invalid_argument(
          fmt::format("--srt and --vtt need one recording, got {}", flags.files.size()));
    }
    return transcribe::Transcriber(flags, common.start()).run();
  });
}
