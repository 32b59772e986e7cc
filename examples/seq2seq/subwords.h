#pragma once

#include <functional>
#include <string>

#include "seq2seq/corpus.h"

namespace examples::seq2seq {

/// A SentencePiece model that both sides share, or none.
struct Subwords {
  /// Words to pieces and back. With no model, both change nothing.
  std::function<Words(const Words&)> split = [](const Words& words) { return words; };
  std::function<Words(const Words&)> join = [](const Words& pieces) { return pieces; };
  /// As SentencePiece stores it.
  std::string model;
};

/// A model of at most `count` pieces, for read_subwords.
std::string learn_subwords(const Corpus& corpus, int64_t count);
/// `model` is not empty.
Subwords read_subwords(const std::string& model);

}  // namespace examples::seq2seq
