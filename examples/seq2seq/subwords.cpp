#include "seq2seq/subwords.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <memory>
#include <stdexcept>

namespace examples::seq2seq {
namespace {

class Sentences : public sentencepiece::SentenceIterator {
 public:
  explicit Sentences(const Corpus& corpus) {
    for (const auto& [source, targets] : corpus) {
      for (const Words& target : targets) {
        lines_.push_back(fmt::to_string(fmt::join(source, " ")));
        lines_.push_back(fmt::to_string(fmt::join(target, " ")));
      }
    }
  }

  bool done() const override { return next_ == lines_.size(); }
  void Next() override { ++next_; }
  const std::string& value() const override { return lines_[next_]; }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  Words lines_;
  size_t next_ = 0;
};

}  // namespace

std::string learn_subwords(const Corpus& corpus, int64_t count) {
  // The text is taken as written, with every character. One thread makes the result repeatable.
  const std::unordered_map<std::string, std::string> flags{
      {"vocab_size", fmt::to_string(count)},
      {"hard_vocab_limit", "false"},
      {"model_type", "bpe"},
      {"character_coverage", "1"},
      {"normalization_rule_name", "identity"},
      {"bos_id", "-1"},
      {"eos_id", "-1"},
      {"max_sentence_length", fmt::to_string(kMaxLineBytes)},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  Sentences sentences(corpus);
  std::string model;
  if (const auto status = sentencepiece::SentencePieceTrainer::Train(flags, &sentences, &model);
      !status.ok()) {
    throw std::runtime_error(fmt::format(
        "--subwords must exceed the number of different characters, got {}. SentencePiece said: {}",
        count, status.ToString()));
  }
  return model;
}

Subwords read_subwords(const std::string& model) {
  const auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (const auto status = processor->LoadFromSerializedProto(model); !status.ok()) {
    throw std::runtime_error("cannot read the model's subwords: " + status.ToString());
  }
  const auto split = [processor](const Words& words) {
    Words pieces = processor->EncodeAsPieces(fmt::to_string(fmt::join(words, " ")));
    if (pieces.size() > kMaxTokens) {
      throw std::invalid_argument(fmt::format("a sequence may have at most {} subwords, got {}",
                                              kMaxTokens, pieces.size()));
    }
    return pieces;
  };
  const auto join = [processor](const Words& pieces) {
    const std::string text = processor->DecodePieces(pieces);
    Words words;
    for (const std::string_view word : split_at(text, ' ')) {
      if (!word.empty()) {
        words.emplace_back(word);
      }
    }
    return words;
  };
  return {split, join, model};
}

}  // namespace examples::seq2seq
