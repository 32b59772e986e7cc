// Trains attnops::nn::EncoderDecoder to turn spelling into phonemes, and scores it on unseen words.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <exception>
#include <fstream>
#include <iostream>
#include <stdexcept>

#include "attnops/nn/encoder_decoder.h"
#include "pronounce/decoding.h"
#include "pronounce/dictionary.h"
#include "pronounce/error_rates.h"
#include "pronounce/training.h"
#include "pronounce/vocabulary.h"

namespace pronounce {
namespace {

constexpr size_t kHoldOutEvery = 20;
constexpr size_t kPredictionsShown = 12;

struct Split {
  std::vector<Example> training;
  std::vector<Entry> held_out;
};

std::vector<Entry> load_dictionary(const std::string& path) {
  std::ifstream file(path);
  if (!file) {
    throw std::runtime_error(fmt::format("{}: cannot be read", path));
  }
  std::vector<Entry> entries = read_dictionary(file, path);
  if (entries.size() < kHoldOutEvery) {
    throw std::runtime_error(fmt::format("{}: needs at least {} words, to hold one out, got {}",
                                         path, kHoldOutEvery, entries.size()));
  }
  return entries;
}

/// Splits by word, so that no pronunciation of a held-out word is trained on.
Split split_dictionary(const std::vector<Entry>& entries, const Vocabulary& vocabulary) {
  Split split;
  for (size_t index = 0; index < entries.size(); ++index) {
    const Entry& entry = entries[index];
    if ((index + 1) % kHoldOutEvery == 0) {
      split.held_out.push_back(entry);
      continue;
    }
    for (const Pronunciation& phonemes : entry.pronunciations) {
      split.training.push_back(
          {vocabulary.encode_word(entry.word), vocabulary.encode_phonemes(phonemes)});
    }
  }
  return split;
}

/// Small and without dropout: a short run is limited by compute, and is too brief to overfit.
attnops::nn::EncoderDecoder make_model(const Vocabulary& vocabulary) {
  const auto layer = attnops::nn::LayerOptions(/*embed_dim=*/96, /*num_heads=*/4)
                         .dim_feedforward(256)
                         .dropout(0.0)
                         .norm_first(true);
  return attnops::nn::EncoderDecoder(
      attnops::nn::EncoderDecoderOptions(vocabulary.num_letters(), vocabulary.num_phoneme_tokens(),
                                         layer)
          .num_encoder_layers(2)
          .num_decoder_layers(2));
}

std::vector<Pronunciation> predict(attnops::nn::EncoderDecoder& model, const Vocabulary& vocabulary,
                                   const std::vector<Entry>& entries) {
  std::vector<Tokens> words;
  words.reserve(entries.size());
  for (const Entry& entry : entries) {
    words.push_back(vocabulary.encode_word(entry.word));
  }
  std::vector<Pronunciation> predictions;
  for (const Tokens& phonemes : decode_greedily(model, words)) {
    predictions.push_back(vocabulary.decode_phonemes(phonemes));
  }
  return predictions;
}

void print_predictions(const std::vector<Entry>& entries,
                       const std::vector<Pronunciation>& predictions) {
  constexpr std::string_view kRow = "{:16} {:32} {}\n";
  fmt::print("\n");
  fmt::print(kRow, "held-out word", "predicted", "dictionary");
  const size_t shown = std::min(kPredictionsShown, entries.size());
  for (size_t row = 0; row < shown; ++row) {
    const size_t index = (2 * row + 1) * entries.size() / (2 * shown);
    const std::vector<Pronunciation>& references = entries[index].pronunciations;
    const bool is_right = std::count(references.begin(), references.end(), predictions[index]) > 0;
    fmt::print(kRow, entries[index].word, fmt::to_string(fmt::join(predictions[index], " ")),
               is_right ? "(the same)" : fmt::to_string(fmt::join(references[0], " ")));
  }
}

void print_error_rates(const std::vector<Entry>& entries,
                       const std::vector<Pronunciation>& predictions) {
  ErrorRates against_any;
  ErrorRates against_first;
  for (size_t index = 0; index < entries.size(); ++index) {
    const std::span<const Pronunciation> references = entries[index].pronunciations;
    against_any.add(predictions[index], references);
    against_first.add(predictions[index], references.first(1));
  }
  fmt::print("\nOn {} held-out words, without stress:\n", entries.size());
  constexpr std::string_view kRow = "  word error {:4.1f}%, phoneme error {:4.1f}%, against {}\n";
  fmt::print(kRow, 100 * against_any.word_error(), 100 * against_any.phoneme_error(),
             "any of a word's pronunciations");
  fmt::print(kRow, 100 * against_first.word_error(), 100 * against_first.phoneme_error(),
             "its first alone");
}

void run(const std::string& dictionary_path, const TrainingOptions& options) {
  const std::vector<Entry> entries = load_dictionary(dictionary_path);
  const Vocabulary vocabulary(entries);
  const Split split = split_dictionary(entries, vocabulary);

  at::manual_seed(options.seed);
  attnops::nn::EncoderDecoder model = make_model(vocabulary);
  fmt::print("Training on {} pronunciations of {} words\n", split.training.size(),
             entries.size() - split.held_out.size());
  train(model, split.training, options);

  const std::vector<Pronunciation> predictions = predict(model, vocabulary, split.held_out);
  print_predictions(split.held_out, predictions);
  print_error_rates(split.held_out, predictions);
}

}  // namespace
}  // namespace pronounce

int main(int argc, char** argv) try {
  std::string dictionary_path;
  pronounce::TrainingOptions options;
  CLI::App app("Trains an encoder-decoder to turn spelling into phonemes, and scores it.");
  app.add_option("dictionary", dictionary_path, "The CMU Pronouncing Dictionary: cmudict.dict")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--seconds", options.seconds, "How long to train")->capture_default_str();
  app.add_option("--seed", options.seed, "Seeds the weights and the order of the batches")
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  if (!(options.seconds > 0)) {
    throw std::invalid_argument(fmt::format("--seconds must be positive, got {}", options.seconds));
  }

  pronounce::run(dictionary_path, options);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "pronounce: " << error.what() << '\n';
  return 1;
}
