// One label for each word: tags parts of speech with an Encoder.

#include <fmt/format.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>

#include "attnops/nn/encoder.h"
#include "common/program.h"
#include "tagger/baseline.h"
#include "tagger/conllu.h"

namespace examples::tagger {
namespace {

namespace nn = attnops::nn;

constexpr int64_t kWidth = 96;
constexpr int64_t kFeatures = 4;
/// Hiding words in training makes the model read the context, and teaches it unknown words.
constexpr double kFeatureDropout = 0.25;

/// A word's vector is the sum of those of its spelling, its endings and its first letter's kind.
std::array<std::string, kFeatures> features_of(const std::string& word) {
  const std::string lower = lower_case(word);
  const auto ending = [&](size_t size) {
    return lower.substr(lower.size() - std::min(size, lower.size()));
  };
  const auto first = static_cast<unsigned char>(word[0]);
  const char* kind = std::isupper(first) != 0 ? "Aa" : std::isdigit(first) != 0 ? "0" : "a";
  return {"word " + lower, "three " + ending(3), "two " + ending(2), std::string("kind ") + kind};
}

class Tagger : public torch::nn::Module {
 public:
  explicit Tagger(const std::vector<Sentence>& training) {
    for (const auto& [words, word_tags] : training) {
      for (size_t index = 0; index < words.size(); ++index) {
        tags.add(word_tags[index]);
        for (const std::string& feature : features_of(words[index])) {
          features_.add(feature);
        }
      }
    }
    // A tag depends mostly on near words, and on which side they stand.
    const auto layer = nn::LayerOptions(kWidth, /*num_heads=*/4)
                           .dim_feedforward(2 * kWidth)
                           .dropout(0.0)
                           .norm_first(true)
                           .window_left(3)
                           .window_right(3)
                           .positions(nn::RelativePositions::kRotary);
    embedding_ = register_module("embedding", torch::nn::Embedding(features_.size(), kWidth));
    embedding_->weight.detach().mul_(0.1);
    encoder_ = register_module("encoder", nn::Encoder(nn::StackOptions(layer, /*num_layers=*/2)));
    output_ = register_module("output", torch::nn::Linear(kWidth, tags.size()));
  }

  /// Logits (B, the longest length, tags).
  at::Tensor forward(const std::vector<Sentence>& sentences, const Batch& batch) {
    std::vector<Tokens> rows;
    for (const size_t index : batch) {
      Tokens& row = rows.emplace_back();
      for (const std::string& word : sentences[index].words) {
        for (const std::string& feature : features_of(word)) {
          row.push_back(features_.find(feature));
        }
      }
    }
    const Padded padded = pad(rows, output_->weight.device(), kUnknown);
    at::Tensor tokens = padded.tokens.unflatten(1, {-1, kFeatures});
    if (is_training()) {
      // One draw a word, so that its endings often go with it and do not give it away.
      const at::Tensor draws = at::rand({tokens.size(0), tokens.size(1), 1}, tokens.device());
      const at::Tensor shares = at::tensor({1.0F, 0.5F, 0.5F, 0.0F}).to(tokens.device());
      tokens = tokens.masked_fill(draws < shares * kFeatureDropout, kUnknown);
    }
    const auto masks = nn::SequenceMasks().source_lengths(padded.lengths.floor_divide(kFeatures));
    return output_(encoder_(embedding_(tokens).sum(2), masks));
  }

  Vocabulary tags;

 private:
  Vocabulary features_;
  torch::nn::Embedding embedding_{nullptr};
  nn::Encoder encoder_{nullptr};
  torch::nn::Linear output_{nullptr};
};

std::vector<size_t> lengths_of(const std::vector<Sentence>& sentences) {
  std::vector<size_t> lengths(sentences.size());
  std::ranges::transform(sentences, lengths.begin(),
                         [](const Sentence& sentence) { return sentence.words.size(); });
  return lengths;
}

std::vector<Words> predict(Tagger& model, const std::vector<Sentence>& sentences) {
  model.eval();
  const at::NoGradGuard no_grad;
  std::vector<Words> predicted(sentences.size());
  for (const Batch& batch : plan_epoch(lengths_of(sentences), /*batch_size=*/128, /*seed=*/0)) {
    const at::Tensor best = model.forward(sentences, batch).argmax(2);
    for (size_t row = 0; row < batch.size(); ++row) {
      const int64_t length = std::ssize(sentences[batch[row]].words);
      for (const int64_t tag : to_tokens(best[row].narrow(0, 0, length))) {
        predicted[batch[row]].push_back(model.tags.words()[tag]);
      }
    }
  }
  return predicted;
}

}  // namespace
}  // namespace examples::tagger

int main(int argc, char** argv) {
  using namespace examples;
  using namespace examples::tagger;
  CLI::App app("Trains a part-of-speech tagger, and scores it beside the most frequent tag.",
               "tagger");
  CommonFlags common;
  TrainingOptions options{.steps = 2000, .learning_rate = 4e-3, .batch_size = 64};
  std::string training_path;
  std::string test_path;
  std::string text = "I saw a saw";
  common.add_to(app);
  app.add_option("--train", training_path, "A CoNLL-U file")->required()->check(CLI::ExistingFile);
  app.add_option("--test", test_path, "Another")->required()->check(CLI::ExistingFile);
  app.add_option("--sentence", text, "Words to tag at the end, split by spaces");
  add_training_flags(app, options);

  return run_program(app, argc, argv, [&] {
    const at::Device device = common.start();
    const Words words = split_words(text);
    if (words.empty()) {
      throw std::invalid_argument("--sentence must have at least one word, got none");
    }
    const std::vector<Sentence> training = read_conllu(read_text(training_path), training_path);
    const std::vector<Sentence> test = read_conllu(read_text(test_path), test_path);
    Tagger model(training);
    model.to(device);

    Trainer(model.parameters())
        .run(lengths_of(training), options, common.seed, [&](const Batch& batch) {
          std::vector<Tokens> labels;
          for (const size_t index : batch) {
            labels.push_back(model.tags.encode(training[index].tags));
          }
          return label_loss(model.forward(training, batch), pad(labels, device).tokens);
        });

    fmt::print("\nOn {} sentences: accuracy {:.2f}%, against {:.2f}% for the most frequent tag\n",
               test.size(), 100 * accuracy(predict(model, test), test),
               100 * accuracy(most_frequent_tags(training, test), test));
    const Words tags = predict(model, {{words, {}}})[0];
    for (size_t index = 0; index < words.size(); ++index) {
      fmt::print("{}/{}{}", words[index], tags[index], index + 1 < words.size() ? ' ' : '\n');
    }
    return 0;
  });
}
