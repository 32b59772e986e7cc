// Translates or summarizes with a pretrained T5 or BART.

#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "attnops/models/text_to_text.h"
#include "common/batches.h"
#include "common/decoding.h"
#include "common/program.h"
#include "common/rate.h"

namespace examples::translate {
namespace {

namespace models = attnops::models;

struct Flags {
  std::string model;
  std::string precision = "float32";
  std::optional<std::string> prefix;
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
        model_(flags.model,
               models::LoadOptions().device(device).precision(flags.precision).for_inference(true)),
        prefix_(
            flags.prefix.value_or(model_.family() == "t5" ? "translate English to German: " : "")),
        search_(model_.search.greedy(flags.max_length)
                    .beam_size(flags.decoding.beam_size)
                    .with_alignment(flags.decoding.draws())) {
    if (const at::Tensor& table = model_.network->target_positions->weight;
        table.defined() && flags.max_length > table.size(0)) {
      throw std::invalid_argument(fmt::format("--max-length must be at most the model's {}, got {}",
                                              table.size(0), flags.max_length));
    }
  }

  Words split(std::string_view line) const {
    if (split_words(line).empty()) {
      return {};
    }
    const Tokens tokens = model_.tokens_of(prefix_ + std::string(line));
    if (tokens.size() > kMaxTokens + 1) {  // and its end
      throw std::invalid_argument(
          fmt::format("a line must have at most {} tokens, got {}", kMaxTokens, tokens.size() - 1));
    }
    return pieces_of(tokens);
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

  std::string join(Words pieces) const {
    if (flags_.pieces) {
      return fmt::to_string(fmt::join(pieces, " "));
    }
    // Other special tokens, such as T5's sentinels, are a part of the answer.
    std::erase_if(pieces, [](const auto& x) { return x == "<s>" || x == "</s>" || x == "<pad>"; });
    return as_one_line(model_.tokenizer.decode(tokens_of(pieces), /*skip_special_tokens=*/false));
  }

  Rate rate;

 private:
  /// T5 has spare tokens, which no piece stands for.
  Words pieces_of(const Tokens& tokens) const {
    Words pieces;
    for (const int64_t token : tokens) {
      pieces.push_back(model_.tokenizer.piece_of(token).value_or("<unk>"));
    }
    return pieces;
  }

  Tokens tokens_of(const Words& pieces) const {
    Tokens tokens;
    for (const std::string& piece : pieces) {
      if (const std::optional<int64_t> token = model_.tokenizer.token_of(piece)) {
        tokens.push_back(*token);
      }
    }
    return tokens;
  }

  void translate_batch(const Batch& batch, std::vector<Alignment>& results) {
    const c10::InferenceMode inference;
    std::vector<Tokens> tokens;
    for (const size_t index : batch) {
      tokens.push_back(tokens_of(results[index].source));
    }
    const Padded source = pad(tokens, device_);
    const attnops::nn::Hypotheses best = attnops::nn::search(
        *model_.network->searchable(source.tokens,
                                    attnops::nn::SequenceMasks().source_lengths(source.lengths)),
        source.tokens.new_full({std::ssize(batch), 1}, model_.start_token), search_);
    TORCH_CHECK(best.lengths.all().item<bool>(), "the rules in ", flags_.model,
                "'s generation settings must leave a token to choose, got none");

    for (size_t row = 0; row < batch.size(); ++row) {
      Alignment& result = results[batch[row]];
      const Tokens output =
          to_tokens(best.tokens[row][0].slice(0, 0, best.lengths[row].item<int64_t>()));
      result.output = pieces_of(output);
      result.is_cut = is_cut(output, search_);
      rate.tokens += std::ssize(output);
      copy_weights(flags_.decoding.draws() ? best.alignment.squeeze(1) : at::Tensor(), row, result);
    }
  }

  Flags flags_;
  at::Device device_;
  models::TextToText model_;
  std::string prefix_;
  attnops::nn::GenerationOptions search_;
};

}  // namespace
}  // namespace examples::translate

int main(int argc, char** argv) {
  using namespace examples;
  translate::Flags flags;
  CommonFlags common;
  CLI::App app("Translates each line of standard input with a pretrained T5 or BART.", "translate");
  common.add_to(app);
  add_precision_flag(app, flags.precision);
  app.add_option("--model", flags.model,
                 "A folder with config.json, a tokenizer and safetensors weights")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--prefix", flags.prefix,
                 "Goes before each line. Default: for T5, \"translate English to German: \"");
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
