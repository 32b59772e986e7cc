// Translates with a pretrained T5, loaded into attnops::nn::EncoderDecoder.

#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "common/batches.h"
#include "common/decoding.h"
#include "common/program.h"
#include "pretrained/rate.h"
#include "translate/t5.h"
#include "translate/tokenizer.h"

namespace examples::translate {
namespace {

struct Flags {
  std::string model;
  std::string precision = "float32";
  std::string prefix = "translate English to German: ";
  int64_t max_length = 256;
  size_t batch_size = 16;
  bool pieces = false;
  DecodeFlags decoding{.beam_size = 4, .svg = {}};
};

class Translator {
 public:
  Translator(const Flags& flags, at::Device device)
      : flags_(flags),
        device_(device),
        model_(load_t5(flags.model, {device, flags.precision})),
        tokenizer_(flags.model, model_.network->options.target_vocab_size()) {}

  Words split(std::string_view line) const {
    if (split_words(line).empty()) {
      return {};
    }
    return tokenizer_.split(flags_.prefix + std::string(line));
  }

  std::vector<Alignment> translate(const std::vector<Words>& sources) {
    rate.start();
    std::vector<Alignment> results;
    std::vector<size_t> lengths;
    Batch order;
    for (const Words& source : sources) {
      if (!source.empty()) {
        order.push_back(results.size());
      }
      results.push_back({source, {}, {}});
      lengths.push_back(source.size());
    }
    // A batch lasts as long as its longest output.
    std::ranges::stable_sort(order, {}, [&](size_t index) { return lengths[index]; });
    for (const Batch& batch : cut_into_batches(order, lengths, flags_.batch_size)) {
      translate_batch(batch, results);
    }
    rate.stop();
    return results;
  }

  std::string join(const Words& pieces) const {
    return flags_.pieces ? fmt::to_string(fmt::join(pieces, " ")) : tokenizer_.join(pieces);
  }

  Rate rate;

 private:
  void translate_batch(const Batch& batch, std::vector<Alignment>& results) {
    const c10::InferenceMode inference;
    std::vector<Tokens> tokens;
    for (const size_t index : batch) {
      tokens.push_back(tokenizer_.encode(results[index].source));
    }
    const Padded source = pad(tokens, device_);
    const attnops::nn::Hypotheses best = attnops::nn::search(
        *model_.network->searchable(source.tokens,
                                    attnops::nn::SequenceMasks().source_lengths(source.lengths)),
        source.tokens.new_full({std::ssize(batch), 1}, model_.start_token),
        model_.search.options(flags_.max_length, flags_.decoding.beam_size)
            .with_alignment(flags_.decoding.draws()));
    TORCH_CHECK(best.lengths.all().item<bool>(), "the rules in ", flags_.model,
                "'s generation settings must leave a token to choose, got none");

    for (size_t row = 0; row < batch.size(); ++row) {
      Alignment& result = results[batch[row]];
      const Tokens output =
          to_tokens(best.tokens[row][0].slice(0, 0, best.lengths[row].item<int64_t>()));
      for (const int64_t token : output) {
        result.output.push_back(tokenizer_.piece_of(token));
      }
      result.is_cut = model_.search.is_cut(output, flags_.max_length);
      rate.tokens += std::ssize(output);
      copy_weights(flags_.decoding.draws() ? best.alignment.squeeze(1) : at::Tensor(), row, result);
    }
  }

  Flags flags_;
  at::Device device_;
  T5 model_;
  Tokenizer tokenizer_;
};

}  // namespace
}  // namespace examples::translate

int main(int argc, char** argv) {
  using namespace examples;
  translate::Flags flags;
  CommonFlags common;
  CLI::App app("Translates each line of standard input with a pretrained T5.", "translate");
  common.add_to(app);
  add_precision_flag(app, flags.precision);
  app.add_option("--model", flags.model,
                 "A folder with config.json, model.safetensors and spiece.model")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--prefix", flags.prefix, "Goes before each line, and tells T5 its task");
  app.add_option("--max-length", flags.max_length, "An output is cut at this many tokens")
      ->check(CLI::Range(1, 4096));
  app.add_option("--batch-size", flags.batch_size, "Lines at a time")->check(CLI::Range(1, 256));
  app.add_flag("--pieces", flags.pieces, "Write the tokens, not the text that they spell");
  flags.decoding.add_to(app);

  return run_program(app, argc, argv, [&] {
    const OutputFile svg("--svg", flags.decoding.svg, kPicture);
    translate::Translator translator(flags, common.start());
    const int status = decode_lines(
        "translate", flags.decoding, svg,
        {.split = [&](std::string_view line) { return translator.split(line); },
         .decode = [&](const std::vector<Words>& sources) { return translator.translate(sources); },
         .join = [&](const Words& pieces) { return translator.join(pieces); },
         .limit = fmt::format("--max-length, {} tokens", flags.max_length)});
    translator.rate.report();
    return status;
  });
}
