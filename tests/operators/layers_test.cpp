// attnops::linear and the norms, against their formulas in float64.
#include <ATen/ATen.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <numbers>

#include "attnops/layers.h"
#include "ops/layers/product.h"

namespace attnops::test {
namespace {

at::Tensor exact_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                        const std::string& activation = "none", bool is_gated = false) {
  at::Tensor all = x.to(at::kDouble).matmul(weight.to(at::kDouble).t());
  all = bias.defined() ? all + bias : all;
  const at::Tensor y = is_gated ? all.chunk(2, -1)[0] : all;
  const std::map<std::string, at::Tensor> factors{
      {"none", at::ones_like(y)},
      {"relu", y > 0},
      {"gelu", (1 + (y / std::numbers::sqrt2).erf()) / 2},
      {"gelu_tanh", (1 + (std::sqrt(2 / std::numbers::pi) * (y + 0.044715 * y.pow(3))).tanh()) / 2},
      {"silu", 1 / (1 + (-y).exp())}};
  const at::Tensor activated = y * factors.at(activation);
  return is_gated ? activated * all.chunk(2, -1)[1] : activated;
}

testing::AssertionResult is_near(const at::Tensor& actual, const at::Tensor& exact) {
  if (actual.sizes() != exact.sizes()) {
    return testing::AssertionFailure() << actual.sizes() << " is not " << exact.sizes();
  }
  const auto error = ((actual - exact).abs().max() / exact.abs().max()).item<double>();
  return error < 3e-6 ? testing::AssertionSuccess() : testing::AssertionFailure() << error;
}

void expect_layer_error(const std::function<void()>& call, const std::string& message) {
  try {
    call();
    ADD_FAILURE() << "no error, instead of: " << message;
  } catch (const c10::Error& error) {
    EXPECT_EQ(error.msg(), "attnops::" + message);
  }
}

TEST(Linear, AppliesEachActivationAndTheGatePackedOrNot) {
  at::manual_seed(0);
  for (const char* activation : {"none", "relu", "gelu", "gelu_tanh", "silu"}) {
    for (const bool is_gated : {false, true}) {
      const at::Tensor x = at::randn({3, is_gated ? 1 : 7, 261});
      const at::Tensor weight = at::randn({262, 261}) / 16;
      const at::Tensor bias = at::randn({262});
      auto options = FusedLinearOptions().activation(activation).gated(is_gated);
      const at::Tensor exact = exact_linear(x, weight, bias, activation, is_gated);
      EXPECT_TRUE(is_near(attnops::linear(x, weight, bias, options), exact)) << activation;
      options.packed(pack_weight(weight, "float32", is_gated));
      EXPECT_TRUE(is_near(attnops::linear(x, weight, bias, options), exact)) << activation;
      const at::Tensor wide =
          attnops::linear(x.to(at::kDouble), weight.to(at::kDouble), bias.to(at::kDouble), options);
      EXPECT_TRUE(wide.allclose(exact, 1e-10, 1e-10)) << activation;
    }
  }
}

TEST(Linear, ReadsAnyStrides) {
  at::manual_seed(0);
  const auto layouts = [](int64_t rows, int64_t columns) {
    return std::vector{at::randn({columns, rows}).t(), at::randn({rows, columns + 3}).slice(1, 3),
                       at::randn({rows, columns, 2}).select(2, 1),
                       at::randn({1, columns}).expand({rows, columns}),
                       at::randn({}).expand({rows, columns})};
  };
  for (const int64_t rows : {1, 2, 35}) {
    for (const at::Tensor& x : layouts(rows, 131)) {
      for (const at::Tensor& weight : layouts(67, 131)) {
        const at::Tensor bias = at::randn({67, 2}).select(1, 0);
        EXPECT_TRUE(is_near(attnops::linear(x, weight, bias), exact_linear(x, weight, bias)))
            << x.strides() << " and " << weight.strides();
      }
    }
  }
}

// The second shape takes the weight's gradient transposed.
TEST(Linear, HasTheFirstAndSecondDerivativesOfItsFormula) {
  at::manual_seed(0);
  for (const auto& [rows, outputs, inputs] : {std::array{37, 45, 131}, {201, 133, 33}}) {
    const std::vector leaves{at::randn({2, rows, inputs}).requires_grad_(),
                             at::randn({outputs, inputs}).requires_grad_(),
                             at::randn({outputs}).requires_grad_()};
    const auto derivatives = [&](const at::Tensor& out) {
      std::vector all = torch::autograd::grad({out.square().sum()}, leaves, {}, true, true);
      const at::Tensor loss = all[0].square().sum() + all[1].square().sum();
      const std::vector second = torch::autograd::grad({loss}, leaves);
      all.insert(all.end(), second.begin(), second.end());
      return all;
    };
    const std::vector actual = derivatives(attnops::linear(leaves[0], leaves[1], leaves[2]));
    const std::vector exact = derivatives(exact_linear(leaves[0], leaves[1], leaves[2]));
    for (size_t n = 0; n < exact.size(); ++n) {
      EXPECT_TRUE(is_near(actual[n], exact[n])) << "derivative " << n << " of " << rows << " rows";
    }
  }
}

TEST(Linear, DifferentiatesAnyOneArgument) {
  for (size_t wanted = 0; wanted < 3; ++wanted) {
    const std::vector all{at::randn({40, 50}), at::randn({60, 50}), at::randn({60})};
    const at::Tensor leaf = all[wanted].requires_grad_();
    const auto gradient = [&](const at::Tensor& out) {
      return torch::autograd::grad({out.sum()}, {leaf})[0];
    };
    EXPECT_TRUE(is_near(gradient(attnops::linear(all[0], all[1], all[2])),
                        gradient(exact_linear(all[0], all[1], all[2]))));
  }
}

TEST(Linear, UsesAPackedCopyOnlyWhileItIsOfThatWeight) {
  const at::Tensor x = at::randn({5, 70});
  const at::Tensor weight = at::randn({90, 70});
  const auto options = FusedLinearOptions().packed(pack_weight(weight, "int8"));
  const auto is_exact = [&](const at::Tensor& given) {
    return static_cast<bool>(
        is_near(attnops::linear(x, given, {}, options), exact_linear(x, given, {})));
  };
  EXPECT_FALSE(is_exact(weight));
  EXPECT_TRUE(attnops::linear(x, weight.slice(0, 33, 80), {}, options)
                  .equal(attnops::linear(x, weight, {}, options).slice(1, 33, 80)));
  EXPECT_TRUE(is_exact(at::randn({90, 70})));
  EXPECT_TRUE(is_exact(weight.slice(0, 0, 90, 2)));
  EXPECT_TRUE(is_exact(weight.detach().requires_grad_()));
  EXPECT_GT(packed_size(options.packed()), 0);
  EXPECT_EQ(packed_size(options.packed().clone()), 0);
  *weight.data_ptr<float>() += 1;
  EXPECT_TRUE(is_exact(weight));
  EXPECT_EQ(packed_size(options.packed()), 0);
}

TEST(Linear, KeepsAPackedCopyAndItsWeightInPlaceWhenAnotherCopyEnds) {
  const at::Tensor weight = at::randn({90, 70});
  const void* address = weight.const_data_ptr();
  at::Tensor packed = pack_weight(weight);
  packed = pack_weight(weight, "int8");
  pack_weight(weight.slice(0, 30));
  EXPECT_GT(packed_size(packed), 0);
  packed.reset();
  EXPECT_EQ(weight.mutable_data_ptr(), address);
}

TEST(Linear, GivesZeroFarBelowASigmoidsSlope) {
  const at::Tensor weight = at::ones({1, 1});
  for (const char* activation : {"silu", "gelu_tanh"}) {
    const auto options = FusedLinearOptions().activation(activation).packed(pack_weight(weight));
    EXPECT_EQ(attnops::linear(at::full({1}, -1e38), weight, {}, options).item<float>(), 0);
  }
}

TEST(Linear, WritesOrAddsToAGivenResult) {
  for (const int64_t inputs : {5, 131}) {  // ATen's product, and ours where that is faster
    const at::Tensor x = at::randn({37, inputs});
    const at::Tensor weight = at::randn({67, inputs});
    const at::Tensor bias = at::randn({67});
    const at::Tensor out = at::full({37, 67}, NAN);
    ops::layers::product_into(out, x, weight, {}, /*adds=*/false);
    ops::layers::product_into(out, x, weight, bias, /*adds=*/true);
    EXPECT_TRUE(is_near(out, 2 * exact_linear(x, weight, {}) + bias));
  }
}

TEST(Linear, TakesEmptyTensors) {
  const at::Tensor weight = at::randn({40, 50});
  const auto options = FusedLinearOptions().packed(pack_weight(weight));
  EXPECT_EQ(attnops::linear(at::empty({2, 0, 50}), weight, {}, options).sizes(),
            (at::IntArrayRef{2, 0, 40}));
  EXPECT_TRUE(attnops::linear(at::empty({1, 0}), at::empty({40, 0}), at::ones({40}))
                  .equal(at::ones({1, 40})));
}

TEST(Norms, MatchTheirFormulas) {
  at::manual_seed(0);
  for (const int64_t width : {2, 15, 16, 67, 1000}) {
    const at::Tensor x = at::randn({width, 3, 5}).permute({1, 2, 0}) + 1;
    const at::Tensor weight = at::randn({width});
    const at::Tensor bias = at::randn({width, 2}).select(1, 0);
    const auto scaled = [&](const at::Tensor& rows) {
      return rows / (rows.square().mean(-1, true) + 0.01).sqrt() * weight;
    };
    const at::Tensor wide = x.to(at::kDouble);
    EXPECT_TRUE(is_near(attnops::rms_norm(x, weight, 0.01), scaled(wide))) << width;
    EXPECT_TRUE(is_near(attnops::layer_norm(x, weight, bias, 0.01),
                        scaled(wide - wide.mean(-1, true)) + bias))
        << width;
  }
}

TEST(Layers, NameABadArgument) {
  const at::Tensor x = at::ones({2, 4});
  const at::Tensor weight = at::ones({6, 4});
  const auto apply = [&](const FusedLinearOptions& options) {
    attnops::linear(x, weight, {}, options);
  };
  expect_layer_error([&] { attnops::linear(x, x[0]); },
                     "linear: weight must have 2 axes (outputs, inputs), got [4]");
  expect_layer_error([&] { attnops::linear(x.t(), weight); },
                     "linear: input's last axis must have weight's 4 inputs, got [4, 2]");
  expect_layer_error([&] { attnops::linear(x, weight, x[0]); },
                     "linear: bias must have shape [6], got [4]");
  expect_layer_error(
      [&] { apply(FusedLinearOptions().activation("tanh")); },
      R"(linear: activation must be "none", "relu", "gelu", "gelu_tanh" or "silu", got "tanh")");
  expect_layer_error([&] { apply(FusedLinearOptions().packed(weight)); },
                     "linear: packed must come from pack_weight, got a tensor of shape [6, 4]");
  expect_layer_error([&] { apply(FusedLinearOptions().gated(true).packed(pack_weight(weight))); },
                     "linear: gated must be what pack_weight was given, got true");
  expect_layer_error([&] { pack_weight(weight.slice(0, 1), "int8", true); },
                     "pack_weight: weight must have an even number of rows when gated, got [5, 4]");
  expect_layer_error(
      [&] { pack_weight(weight, "int4"); },
      R"(pack_weight: precision must be "float32", "bfloat16" or "int8", got "int4")");
  expect_layer_error(
      [&] { pack_weight(weight / 0, "int8"); },
      R"(pack_weight: precision "int8" needs finite weights, got NaN or infinity in weight)");
  expect_layer_error([&] { attnops::rms_norm(x, x[0], -1); },
                     "rms_norm: eps must be finite and not negative, got -1");
  expect_layer_error([&] { attnops::layer_norm(x.t(), x[0]); },
                     "layer_norm: input's last axis must have weight's size 4, got [4, 2]");
}

}  // namespace
}  // namespace attnops::test
