// Writes down speech with a pretrained Whisper, loaded into attnops::nn::EncoderDecoder.

#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include "common/decoding.h"
#include "common/program.h"
#include "pretrained/rate.h"
#include "transcribe/word_times.h"

namespace examples::transcribe {
namespace {

struct Flags {
  std::string model;
  std::string precision = "float32";
  std::vector<std::string> files;
  std::string language;
  size_t batch_size = 8;
  std::string times;
  bool tokens = false;
  DecodeFlags decoding{.beam_size = 4, .svg = {}};
};

constexpr std::string_view kTimesHeader = "file\tstart\tend\tword\n";

class Transcriber {
 public:
  Transcriber(const Flags& flags, at::Device device)
      : flags_(flags),
        times_file_("--times", flags.times, {"a table of word times", kTimesHeader}),
        svg_file_("--svg", flags.decoding.svg, kPicture),
        model_(flags.model, flags.language, {device, flags.precision}),
        tokenizer_(flags.model + "/tokenizer.json", model_.network->options.target_vocab_size()),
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
          window =
              (windows ? *windows : windows.emplace(flags_.files[file], model_.window_samples()))
                  .next();
        } catch (const std::runtime_error& error) {
          write_message(fmt::format("transcribe: {}\n", error.what()));
          status = 1;
        }
        if (window.samples.empty()) {
          break;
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
      svg_file_.write(draw_as_svg(drawn_));
    }
    return status;
  }

 private:
  void hear_waiting() {
    const auto results = hear(model_, std::exchange(waiting_, {}), flags_.decoding.beam_size);
    for (size_t n = 0; n < results.size(); ++n) {
      for (const Heard& heard : results[n]) {
        record(waiting_files_[n], heard);
      }
    }
    waiting_files_.clear();
  }

  void record(size_t file, const Heard& heard) {
    rate_.tokens += heard.steps;
    for (const int64_t token : heard.text) {
      texts_[file] += flags_.tokens ? fmt::format(" {}", token)
                                    : std::string(text_of(token, model_, tokenizer_));
    }
    if (heard.is_cut) {
      write_message(
          fmt::format("transcribe: {}: the text from {:.1f} s on is cut at the model's {} tokens\n",
                      flags_.files[file], heard.window.start_seconds, heard.steps));
    }
    if (heard.text.empty() || (flags_.times.empty() && !flags_.decoding.draws())) {
      return;
    }
    const auto [picture, spans] = time_words(model_, tokenizer_, heard);
    for (size_t word = 0; word < spans.size(); ++word) {
      times_ += fmt::format("{}\t{:.2f}\t{:.2f}\t{}\n", file + 1, spans[word].first,
                            spans[word].second, picture.output[word]);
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
  OutputFile times_file_, svg_file_;
  Whisper model_;
  BytePairs tokenizer_;
  std::vector<Window> waiting_;
  std::vector<size_t> waiting_files_;
  std::vector<std::string> texts_;
  size_t printed_ = 0;
  std::string times_{kTimesHeader};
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
  app.add_flag("--tokens", flags.tokens,
               "Write the numbers of the tokens, not the text that they spell");
  flags.decoding.add_to(app);

  return run_program(app, argc, argv,
                     [&] { return transcribe::Transcriber(flags, common.start()).run(); });
}
