#include "nn/generation/token_rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>

#include "nn/checks.h"

namespace attnops::nn::detail {

RuleKeeper::RuleKeeper(const GenerationOptions& options, const at::Tensor& prompts,
                       const Indices& lengths)
    : options_(options), rules_(options.rules()) {
  const Indices padded = to_indices(prompts);
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    const auto first = padded.begin() + row * prompts.size(1);
    sequences_.emplace_back(first, first + lengths[row]);
  }
}

void RuleKeeper::advance(const Indices& rows, const Indices& tokens) {
  std::vector<Indices> longer;
  longer.reserve(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    longer.emplace_back(sequences_[rows[row]]).push_back(tokens[row]);
  }
  sequences_ = std::move(longer);
  ++steps_;
}

Indices RuleKeeper::banned_after(const Indices& sequence) const {
  Indices banned;
  if (std::ssize(sequence) < rules_.min_length() || steps_ < rules_.min_new_tokens()) {
    banned = options_.end_tokens();
  }
  const int64_t size = rules_.no_repeat_ngram_size();
  for (int64_t first = 0; size > 0 && first <= std::ssize(sequence) - size; ++first) {
    if (std::equal(sequence.end() - (size - 1), sequence.end(), sequence.begin() + first)) {
      banned.push_back(sequence[first + size - 1]);
    }
  }
  return banned;
}

Indices RuleKeeper::forced_after(const Indices& sequence) const {
  if (steps_ + 1 == options_.max_tokens() && !rules_.forced_last_tokens().empty()) {
    return rules_.forced_last_tokens();
  }
  const auto found = rules_.forced_tokens().find(std::ssize(sequence));
  return found == rules_.forced_tokens().end() ? Indices() : Indices{found->second};
}

at::Tensor RuleKeeper::apply(const at::Tensor& scores) const {
  constexpr Checks kChecks("search");
  const int64_t width = scores.size(1);
  for (const auto& [position, token] : rules_.forced_tokens()) {
    kChecks.within("each of forced_tokens", token, 0, width - 1);
  }
  for (const int64_t token : rules_.forced_last_tokens()) {
    kChecks.within("each of forced_last_tokens", token, 0, width - 1);
  }

  // Places among all the scores.
  Indices repeated;
  Indices banned;
  Indices forced;
  Indices forced_rows;
  for (int64_t row = 0; row < std::ssize(sequences_); ++row) {
    const auto add = [&](Indices& places, const Indices& tokens) {
      for (const int64_t token : tokens) {
        // A model of a user's own may read tokens that it never writes.
        if (token >= 0 && token < width) {
          places.push_back(row * width + token);
        }
      }
    };
    const Indices& sequence = sequences_[row];
    if (const Indices choices = forced_after(sequence); !choices.empty()) {
      add(forced, choices);
      forced_rows.push_back(row);
      continue;
    }
    add(banned, banned_after(sequence));
    if (rules_.repetition_penalty() != 1) {
      add(repeated, sequence);
    }
  }

  const at::Device device = scores.device();
  const at::Tensor changed = scores.to(at::promoteTypes(scores.scalar_type(), at::kFloat), false,
                                       /*copy=*/true, at::MemoryFormat::Contiguous);
  const at::Tensor flat = changed.view(-1);
  // A token that occurs twice gets the same value twice.
  const at::Tensor places = to_tensor(repeated, device);
  const at::Tensor seen = flat.index_select(0, places);
  const double penalty = rules_.repetition_penalty();
  flat.index_copy_(0, places, at::where(seen < 0, seen * penalty, seen / penalty));
  flat.index_fill_(0, to_tensor(banned, device), -INFINITY);
  changed.index_fill_(0, to_tensor(forced_rows, device), -INFINITY);
  flat.index_fill_(0, to_tensor(forced, device), 0);
  return changed;
}

}  // namespace attnops::nn::detail
