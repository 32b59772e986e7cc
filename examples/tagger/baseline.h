#pragma once

#include <vector>

#include "tagger/conllu.h"

namespace examples::tagger {

/// The tags that follow from giving each word its most frequent tag in `training`, and an unseen
/// word the most frequent of all. Of equally frequent tags, the first seen wins.
std::vector<Words> most_frequent_tags(const std::vector<Sentence>& training,
                                      const std::vector<Sentence>& test);

/// The share of words whose predicted tag is right.
double accuracy(const std::vector<Words>& predicted, const std::vector<Sentence>& test);

}  // namespace examples::tagger
