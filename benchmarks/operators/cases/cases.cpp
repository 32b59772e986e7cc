#include "operators/cases/cases.h"

#include <stdexcept>
#include <utility>

namespace attnops::bench {
namespace {

constexpr Shape kDense{4, 12, 512, 512, 64};
constexpr Shape kPadded{8, 8, 512, 512, 64};

std::vector<int64_t> padded_lengths() {
  return spread_lengths(kPadded.batch, 32, kPadded.queries);
}

SpeedTargets shares_of_peak(double float32, double bfloat16) {
  return {.float32_share = float32, .bfloat16_share = bfloat16};
}

SpeedTargets ratios(double forward, double train) {
  return {.forward_ratio = forward, .train_ratio = train};
}

Group target_group() {
  const std::vector<int64_t> lengths = padded_lengths();
  return {
      "targets",
      {
          {"dense", {kDense}, shares_of_peak(0.82, 0.76)},
          {"long", {{1, 8, 2048, 2048, 64}}, shares_of_peak(0.85, 0.78)},
          {"causal", {.shape = kDense, .causal = true}, shares_of_peak(0.72, 0.62)},
          {"long-causal",
           {.shape = {1, 8, 2048, 2048, 128}, .causal = true},
           shares_of_peak(0.82, 0.76)},
          {"cross", {{8, 8, 64, 1500, 64}}, shares_of_peak(0.70, 0.62)},
          {"short", {{64, 8, 32, 32, 32}}, shares_of_peak(0.45, 0.30)},
          {"tiny", {{128, 4, 10, 10, 32}}},
          {"dropout", {.shape = kDense, .dropout = 0.1}, ratios(10, 5)},
          {"learned-bias", {.shape = kDense, .mask = Mask::Learned}},
          {"decode", {{8, 8, 1, 512, 64}}},
          {"decode-gqa", {.shape = {1, 32, 1, 4096, 128}, .key_heads = 8}},
          {"window",
           {.shape = {1, 8, 4096, 4096, 64}, .window = 128},
           {.forward_ratio = 14, .train_ratio = 14, .float32_share = 0.65, .bfloat16_share = 0.58}},
          {"lengths", {.shape = kPadded, .lengths = lengths}, ratios(3, 3)},
          {"packed", {.shape = kPadded, .op = Operator::Packed, .lengths = lengths}, ratios(3, 3)},
          {"relative-bias", {.shape = kDense, .relative_reach = 128}},
          {"cosine", {.shape = kDense, .score = Score::Cosine}},
          {"additive", {.shape = {8, 1, 128, 128, 256}, .score = Score::Additive}, ratios(30, 24)},
      }};
}

Group neighbour_group() {
  const auto packed = [](Shape shape, std::vector<int64_t> lengths) {
    return Problem{.shape = shape,
                   .op = Operator::Packed,
                   .lengths = std::move(lengths),
                   .native_may_loop = true};
  };
  return {"neighbours",
          {
              {"odd", {{4, 12, 509, 515, 64}}},
              {"odd-causal", {.shape = {4, 12, 197, 197, 64}, .causal = true}},
              {"odd-short", {{32, 8, 65, 33, 32}}},
              {"head-40", {{4, 8, 512, 512, 40}}},
              {"head-80", {{4, 8, 512, 512, 80}}},
              {"head-96", {{4, 8, 512, 512, 96}}},
              {"head-256", {{2, 8, 512, 512, 256}}},
              {"cache-4", {.shape = {2, 8, 4, 4096, 64}, .causal = true, .align_end = true}},
              {"cache-16", {.shape = {2, 8, 16, 4096, 64}, .causal = true, .align_end = true}},
              {"one-head", {{1, 1, 2048, 2048, 64}}},
              {"padding-mask", {.shape = kDense, .mask = Mask::Padding}},
              {"random-mask", {.shape = kDense, .mask = Mask::Random}},
              {"block-mask", {.shape = {1, 8, 2048, 2048, 64}, .mask = Mask::BlockDiagonal}},
              {"softcap", {.shape = kDense, .softcap = 30}},
              {"alibi", {.shape = kDense, .alibi = true}},
              {"lengths-loop",
               {.shape = kPadded, .lengths = padded_lengths(), .native_may_loop = true}},
              {"packed-loop", packed(kPadded, padded_lengths())},
              {"packed-uneven", packed({8, 4, 1024, 1024, 64}, {9, 31, 2, 17, 1024, 5, 60, 12})},
              {"weights", {.shape = kDense, .op = Operator::Weights}},
              {"weights-average", {.shape = kDense, .op = Operator::AveragedWeights}},
              {"merge", {.shape = kDense, .op = Operator::Merge}},
          }};
}

/// Calls that leave a fused kernel little to gain.
Group awkward_group() {
  constexpr Shape kMedium{2, 8, 256, 256, 64};
  return {"awkward",
          {
              {.name = "keys-bhds", .problem = {{1, 8, 1, 2048, 64}}, .only_layout = Layout::Bhds},
              {"decode-one", {{1, 12, 1, 1024, 64}}},
              {"decode-80", {{1, 16, 1, 700, 80}}},
              {"decode-32", {{1, 12, 1, 32, 64}}},
              {"minute", {{1, 4, 8, 8, 16}}},
              {"queries-5", {{1, 8, 5, 1024, 128}}},
              {"queries-9", {{1, 8, 9, 1024, 128}}},
              {"queries-16", {{1, 8, 16, 1024, 128}}},
              {"one-key", {{2, 8, 1024, 1, 64}}},
              {"head-512", {{1, 2, 512, 512, 512}}},
              {"head-1024", {{1, 2, 512, 512, 1024}}},
              {"transposed-bias", {.shape = kMedium, .mask = Mask::TransposedBias}},
              {"row-mask", {.shape = kMedium, .mask = Mask::Rows}},
              {"weights-256", {.shape = kMedium, .op = Operator::Weights}},
              {"weights-16", {.shape = {64, 8, 16, 16, 32}, .op = Operator::AveragedWeights}},
              {"weights-one", {.shape = {8, 8, 1, 512, 64}, .op = Operator::AveragedWeights}},
              {"merge-256", {.shape = kMedium, .op = Operator::Merge}},
          }};
}

/// Too few heads to give one to each of many threads.
Group few_heads_group() {
  return {"few-heads",
          {
              {"one-long", {{1, 1, 8192, 8192, 64}}},
              {"one-long-causal", {.shape = {1, 1, 8192, 8192, 64}, .causal = true}},
              {"long-cache", {.shape = {1, 8, 1, 131072, 128}, .key_heads = 1}},
          }};
}

Group window_scaling_group() {
  const auto with_tokens = [](int64_t tokens) {
    return Case{.name = "window-" + std::to_string(tokens),
                .problem = {.shape = {1, 8, tokens, tokens, 64}, .window = 128},
                .shows_scaling = true};
  };
  return {"window-scaling", {with_tokens(4096), with_tokens(40960)}};
}

}  // namespace

std::vector<Group> speed_groups() {
  return {target_group(), neighbour_group(), awkward_group(), few_heads_group(),
          window_scaling_group()};
}

std::vector<Case> quick_cases() {
  const std::vector<Group> groups{target_group()};
  const auto row = [&](const std::string& name, Mode mode) {
    Case selected = select_cases(groups, {name}).front();
    selected.only_mode = mode;
    return selected;
  };
  return {row("dense", Mode::Forward),   row("causal", Mode::Train),
          row("dropout", Mode::Forward), row("decode", Mode::Forward),
          row("window", Mode::Forward),  row("additive", Mode::Forward)};
}

Group memory_group() {
  constexpr Shape kLong{1, 4, 8192, 8192, 64};
  return {"memory",
          {
              {"plain", {kLong}},
              {"causal", {.shape = kLong, .causal = true}},
              {"dropout", {.shape = kLong, .dropout = 0.1}},
              {"grouped-heads", {.shape = kLong, .key_heads = 1}},
              {"random-mask", {.shape = kLong, .mask = Mask::Random}},
              {"learned-bias", {.shape = kLong, .mask = Mask::Learned}},
              {"window", {.shape = kLong, .window = 128}},
              {"lengths", {.shape = kLong, .lengths = {8000}}},
              {"packed", {.shape = kLong, .op = Operator::Packed, .lengths = {kLong.queries}}},
              {"relative-bias", {.shape = kLong, .relative_reach = 128}},
              {"every-distance", {.shape = kLong, .relative_reach = 8191}},
              {"alibi", {.shape = kLong, .alibi = true}},
              {"softcap", {.shape = kLong, .softcap = 30}},
              {"cosine", {.shape = kLong, .score = Score::Cosine}},
              {"additive", {.shape = kLong, .score = Score::Additive}},
          }};
}

std::vector<Case> select_cases(const std::vector<Group>& groups,
                               const std::vector<std::string>& names) {
  std::vector<Case> selected;
  for (const std::string& name : names) {
    const size_t count_before = selected.size();
    for (const Group& group : groups) {
      for (const Case& candidate : group.cases) {
        if (name == "all" || name == group.name || name == candidate.name) {
          selected.push_back(candidate);
        }
      }
    }
    if (selected.size() == count_before) {
      throw std::invalid_argument("--case: there is no case or group '" + name +
                                  "'. Choose 'all', or from:\n" + list_cases(groups));
    }
  }
  return selected;
}

std::string list_cases(const std::vector<Group>& groups) {
  std::string text;
  for (const Group& group : groups) {
    text += (text.empty() ? "  " : "\n  ") + group.name + ":";
    for (const Case& member : group.cases) {
      text += " " + member.name;
    }
  }
  return text;
}

}  // namespace attnops::bench
