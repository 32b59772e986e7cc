#include "tagger/baseline.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

namespace examples::tagger {
namespace {

class TagCounts {
 public:
  void add(const std::string& tag) {
    const auto found = std::ranges::find(counts_, tag, &Count::first);
    (found == counts_.end() ? counts_.emplace_back(tag, 0) : *found).second += 1;
  }

  const std::string& most_frequent() const {
    return std::ranges::max_element(counts_, {}, &Count::second)->first;
  }

 private:
  using Count = std::pair<std::string, size_t>;
  std::vector<Count> counts_;  // in the order first seen
};

}  // namespace

std::vector<Words> most_frequent_tags(const std::vector<Sentence>& training,
                                      const std::vector<Sentence>& test) {
  TagCounts overall;
  std::unordered_map<std::string, TagCounts> by_word;
  for (const auto& [words, tags] : training) {
    for (size_t index = 0; index < words.size(); ++index) {
      overall.add(tags[index]);
      by_word[words[index]].add(tags[index]);
    }
  }
  std::vector<Words> predicted;
  for (const Sentence& sentence : test) {
    Words& tags = predicted.emplace_back();
    for (const std::string& word : sentence.words) {
      const auto found = by_word.find(word);
      tags.push_back((found == by_word.end() ? overall : found->second).most_frequent());
    }
  }
  return predicted;
}

double accuracy(const std::vector<Words>& predicted, const std::vector<Sentence>& test) {
  double right = 0;
  double total = 0;
  for (size_t row = 0; row < test.size(); ++row) {
    for (size_t index = 0; index < test[row].tags.size(); ++index) {
      right += predicted[row][index] == test[row].tags[index] ? 1 : 0;
      total += 1;
    }
  }
  return right / total;
}

}  // namespace examples::tagger
