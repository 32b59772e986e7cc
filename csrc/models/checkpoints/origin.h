#pragma once

#include <exception>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "attnops/nn/state_dict.h"

namespace attnops::models::detail {

/// Sets some of the folder's weights from ours. It reads a weight only to check that it can.
using WayBack = std::function<void(const nn::StoredWeights& ours, nn::StoredWeights& theirs)>;

/// All that it takes to write a loaded network as a folder again.
struct Origin {
  /// Notes the network's shapes and options, which the folder's settings describe.
  void describe(const torch::nn::Module& network);
  /// The weights for the folder. Refuses a network that those settings no longer describe.
  nn::StoredWeights weights_of(const torch::nn::Module& network) const;

  /// The settings and the tokenizer, by their paths within the folder.
  std::map<std::string, std::string> files;
  std::vector<WayBack> ways_back;
  std::exception_ptr fault;           // that keeps the folder from being saved
  std::exception_ptr training_fault;  // a setting that only training would have to apply

 private:
  std::map<std::string, std::vector<int64_t>> shapes_;
  /// By the path of a part: whether a part has the options that it had.
  std::map<std::string, std::function<bool(const torch::nn::Module&)>> is_as_loaded_;
};

}  // namespace attnops::models::detail
