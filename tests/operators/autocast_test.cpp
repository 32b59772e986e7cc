// Autocast lowers query, key and value, and leaves masks, biases and lse in float32.
#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>

#include <tuple>

#include "attnops/attention.h"
#include "support/accuracy.h"
#include "support/device.h"

namespace attnops::test {
namespace {

class DeviceAutocast {
 public:
  explicit DeviceAutocast(at::ScalarType dtype) {
    at::autocast::set_autocast_dtype(tested_device.type(), dtype);
    at::autocast::set_autocast_enabled(tested_device.type(), true);
  }
  ~DeviceAutocast() {
    at::autocast::set_autocast_enabled(tested_device.type(), false);
    at::autocast::clear_cache();
  }
  DeviceAutocast(const DeviceAutocast&) = delete;
  DeviceAutocast& operator=(const DeviceAutocast&) = delete;
};

class Autocast : public testing::TestWithParam<std::tuple<Operator, at::ScalarType>> {
 protected:
  static at::ScalarType low_dtype() { return std::get<1>(GetParam()); }

  static Call call_in(at::ScalarType dtype) {
    const Operator op = std::get<0>(GetParam());
    return make_call({.op = op,
                      .dtype = dtype,
                      .query_axes = op == Operator::packed ? Sizes{2} : Sizes{1, 2},
                      .mask = {MaskType::floating, {4, 6}},
                      .dropout_p = 0.2,
                      .score = "additive",
                      .relative_bias = Sizes{2, 5},
                      .alibi_slope = 0.3});
  }

  static Outputs run_under_autocast(const Call& call) {
    const DeviceAutocast autocast(low_dtype());
    return run_operator(call);
  }

  static Outputs run_after_casting(Call call) {
    for (at::Tensor* input : {&call.query, &call.key, &call.value}) {
      if (input->defined()) {
        *input = input->to(low_dtype());
      }
    }
    return run_operator(call);
  }
};

TEST_P(Autocast, EqualsCastingQueryKeyAndValueByHand) {
  const Call call = call_in(at::kFloat);
  const Results results = evaluate(call, run_under_autocast);
  EXPECT_EQ(results.at("output").scalar_type(), low_dtype());
  EXPECT_TRUE(has_same_bits(results, evaluate(call, run_after_casting)));
}

TEST_P(Autocast, ReconcilesMixedDtypes) {
  Call call = call_in(at::kFloat);
  call.key = call.key.to(low_dtype());
  call.options.relative_bias(call.options.relative_bias().to(low_dtype()));
  EXPECT_TRUE(
      is_close(evaluate(call, run_under_autocast), evaluate(call, run_after_casting), low_dtype()));
}

TEST_P(Autocast, AcceptsBiasesInTheOtherSixteenBitDtype) {
  const Call call = call_in(low_dtype() == at::kHalf ? at::kBFloat16 : at::kHalf);
  const Call widened = map_tensors(call, [](const at::Tensor& tensor) {
    return tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor;
  });
  EXPECT_TRUE(
      is_close(run_under_autocast(call).output, run_after_casting(widened).output, low_dtype()));
}

TEST_P(Autocast, LeavesFloat64Alone) {
  const Call call = call_in(at::kDouble);
  EXPECT_TRUE(has_same_bits(evaluate(call, run_under_autocast), evaluate(call)));
}

INSTANTIATE_TEST_SUITE_P(, Autocast,
                         testing::Combine(testing::Values(Operator::attention, Operator::with_lse,
                                                          Operator::weights, Operator::packed),
                                          testing::Values(at::kBFloat16, at::kHalf)),
                         [](const auto& tested) {
                           return c10::str(name_of(std::get<0>(tested.param)), "_",
                                           std::get<1>(tested.param));
                         });

TEST(AutocastMerge, KeepsThePrecisionOfLse) {
  const Outputs first = run_operator(make_call({.op = Operator::with_lse, .dtype = at::kBFloat16}));
  const Outputs second =
      run_operator(make_call({.op = Operator::with_lse, .dtype = at::kBFloat16, .seed = 1}));
  const auto merge = [&] {
    auto [output, lse] = merge_attention({first.output, second.output}, {first.lse, second.lse});
    return Results{{"output", output}, {"lse", lse}};
  };
  const Results plain = merge();
  const DeviceAutocast autocast(at::kBFloat16);
  EXPECT_TRUE(has_same_bits(merge(), plain));
}

}  // namespace
}  // namespace attnops::test
