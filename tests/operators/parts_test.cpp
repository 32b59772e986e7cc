// The backward pass over a part of the keys, with the results of all of them, as a ring runs it.
#include <ATen/ops/cat.h>
#include <gtest/gtest.h>

#include <tuple>
#include <vector>

#include "ops/sequence/declarations.h"
#include "support/accuracy.h"
#include "support/device.h"

namespace attnops::test {
namespace {

/// For a call without grouped heads, masks or lengths.
Results evaluate_in_parts(const Call& given, int64_t part_keys) {
  const Call call = map_tensors(given, [](const at::Tensor& x) { return x.to(tested_device); });
  ops::sequence::Call whole =
      ops::sequence::call_with(call.query, call.key, call.value, call.options);
  whole.op = "attention_with_lse";
  const ops::sequence::Results saved = ops::sequence::Dispatch::forward(whole);
  ops::Wanted wanted;
  for (const at::Tensor& input : ops::inputs_of(whole)) {
    wanted.push_back(input.defined());
  }

  std::vector<ops::Tensors> parts;
  for (int64_t first = 0; first < call.key.size(2); first += part_keys) {
    ops::sequence::Call part = whole;
    part.key = whole.key.slice(2, first, first + part_keys);
    part.value = whole.value.slice(2, first, first + part_keys);
    part.query_offset = whole.query_offset - first;
    parts.push_back(ops::sequence::Dispatch::backward(
        {part, saved.out, saved.softmax, call.grad_output, {}, wanted, /*is_part=*/true}));
  }

  Results results{{"output", saved.out.cpu()}};
  const auto join = [&](const char* name, ops::sequence::TensorMember input, bool is_sliced) {
    std::vector<at::Tensor> gradients;
    for (const ops::Tensors& part : parts) {
      if (const at::Tensor& gradient = part[ops::gradient_index(input)]; gradient.defined()) {
        gradients.push_back(is_sliced ? gradient : gradient.to(at::kDouble).unsqueeze(0));
      }
    }
    if (!gradients.empty()) {
      const at::Tensor total = is_sliced ? at::cat(gradients, 2) : at::cat(gradients).sum(0);
      results[name] = total.to(at::kCPU, call.query.scalar_type());
    }
  };
  join("grad query", &ops::sequence::Call::query, false);
  join("grad key", &ops::sequence::Call::key, true);
  join("grad value", &ops::sequence::Call::value, true);
  join("grad score_weight", &ops::sequence::Call::score_weight, false);
  join("grad relative_bias", &ops::sequence::Call::relative_bias, false);
  return results;
}

using Parts = testing::TestWithParam<Case>;

TEST_P(Parts, AddUpToTheGradientsOfTheWhole) {
  const Call call = make_call(GetParam());
  const Expected expected(call);
  for (const int64_t part_keys : {64, 128, 290}) {
    EXPECT_TRUE(expected.is_met_by(evaluate_in_parts(call, part_keys))) << part_keys;
  }
}

INSTANTIATE_TEST_SUITE_P(Ring, Parts,
                         testing::ValuesIn(in_all_dtypes({
                             {.name = "plain", .queries = 40, .keys = 300},
                             {.name = "additive", .queries = 40, .keys = 300, .score = "additive"},
                             {.name = "causal_bias",
                              .queries = 40,
                              .keys = 300,
                              .is_causal = true,
                              .relative_bias = Sizes{2, 41},
                              .query_offset = 200},
                         })),
                         CaseName());

}  // namespace
}  // namespace attnops::test
