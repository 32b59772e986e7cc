// The backward pass over a part of the keys, with the results of all of them, as a ring runs it.
#include <ATen/ops/cat.h>
#include <gtest/gtest.h>

#include <tuple>
#include <vector>

#include "ops/private_ops.h"
#include "support/accuracy.h"
#include "support/device.h"

namespace attnops::test {
namespace {

/// For a call without grouped heads, masks or lengths.
Results evaluate_in_parts(const Call& given, int64_t part_keys) {
  const Call call = map_tensors(given, [](const at::Tensor& x) { return x.to(tested_device); });
  const ops::Call whole =
      ops::call_with("attention_with_lse", call.query, call.key, call.value, call.options);
  const ops::ForwardOutputs saved = ops::call_forward(whole);
  ops::WantedGradients wanted{};
  for (size_t n = 0; n < wanted.size(); ++n) {
    wanted[n] = (whole.*ops::kDifferentiable[n]).defined();
  }

  std::vector<ops::InputGradients> parts;
  for (int64_t first = 0; first < call.key.size(2); first += part_keys) {
    ops::Call part = whole;
    part.key = whole.key.slice(2, first, first + part_keys);
    part.value = whole.value.slice(2, first, first + part_keys);
    part.query_offset = whole.query_offset - first;
    parts.push_back(ops::call_backward(
        {part, saved.out, saved.softmax, call.grad_output, {}, wanted, /*is_part=*/true}));
  }

  Results results{{"output", saved.out.cpu()}};
  const auto join = [&](const char* name, ops::TensorMember input, bool is_sliced) {
    std::vector<at::Tensor> gradients;
    for (const ops::InputGradients& part : parts) {
      if (const at::Tensor& gradient = part[ops::gradient_index(input)]; gradient.defined()) {
        gradients.push_back(is_sliced ? gradient : gradient.to(at::kDouble).unsqueeze(0));
      }
    }
    if (!gradients.empty()) {
      const at::Tensor total = is_sliced ? at::cat(gradients, 2) : at::cat(gradients).sum(0);
      results[name] = total.to(at::kCPU, call.query.scalar_type());
    }
  };
  join("grad query", &ops::Call::query, false);
  join("grad key", &ops::Call::key, true);
  join("grad value", &ops::Call::value, true);
  join("grad score_weight", &ops::Call::score_weight, false);
  join("grad relative_bias", &ops::Call::relative_bias, false);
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
