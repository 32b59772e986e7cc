// precision="int8": its error against the float64 reference, on inputs that spoil 8 bits.
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <string>

#include "attnops/attention.h"
#include "cpu/paths.h"
#include "operators/back_end.h"
#include "support/accuracy.h"
#include "support/reference.h"

namespace attnops::test {
namespace {

constexpr double kInt8Error = 0.03;

Outputs run_in_int8(Call call) {
  call.options.precision("int8");
  return run_operator(call);
}

Outputs run_in_float64(const Call& call) {
  return run_reference(map_tensors(call, [](const at::Tensor& tensor) {
    return tensor.is_floating_point() ? tensor.to(at::kDouble) : tensor;
  }));
}

double relative_error(const at::Tensor& actual, const at::Tensor& exact) {
  return actual.sub(exact).norm().item<double>() / exact.norm().item<double>();
}

Call plain_int8_call() {
  return make_call({.query_axes = {1, 2}, .queries = 70, .keys = 600, .dim = 64});
}

class Int8 : public testing::Test {
 protected:
  void SetUp() override {
    const std::string_view path = cpu::current_path().name;
    if (tests_cuda_kernels() || path == "portable" ||
        !cpu::multiplies_bytes(path == "avx2" ? 32 : 64)) {
      GTEST_SKIP() << "This back end has no products in 8 bits";
    }
  }
};

TEST_F(Int8, IsTakenForBothProducts) {
  Call call = plain_int8_call();
  call.op = Operator::with_lse;
  const Outputs exact = run_in_float64(call);
  EXPECT_GT(relative_error(run_in_int8(call).lse, exact.lse), 1e-5);
  call.query.zero_();
  EXPECT_GT(relative_error(run_in_int8(call).output, run_in_float64(call).output), 1e-3);
}

Case random_int8_case(uint64_t seed) {
  std::mt19937_64 engine(seed);
  const auto pick = [&](std::initializer_list<int64_t> values) {
    return values.begin()[engine() % values.size()];
  };
  const auto one_in = [&](uint64_t count) { return engine() % count == 0; };
  Case c{.op = one_in(4) ? Operator::packed : Operator::with_lse,
         .dtype = kAllDtypes.at(pick({1, 1, 2, 3})),
         .query_axes = {2, 2},
         .key_axes = Sizes{2, pick({1, 2})},
         .queries = pick({64, 67, 131, 260, 1100}),
         .keys = pick({128, 141, 256, 300, 531, 531}),
         .dim = pick({32, 35, 40, 64, 80, 128}),
         .value_dim = pick({5, 32, 64, 72}),
         .dropout_p = one_in(8) ? 0.2 : 0,
         .is_causal = one_in(3),
         .enable_gqa = true,
         .score = one_in(6) ? "cosine" : "dot",
         .softcap = one_in(6) ? std::optional(3.0) : std::nullopt,
         .window_left = one_in(4) ? std::optional(pick({21, 127, 150})) : std::nullopt,
         .align_end = one_in(2),
         .relative_bias = one_in(5) ? std::optional(Sizes{2, 9}) : std::nullopt,
         .alibi_slope = one_in(5) ? std::optional(0.3) : std::nullopt,
         .threads = {static_cast<int>(pick({1, 2, 7}))},
         .seed = seed};
  c.layouts.key = static_cast<Layout>(engine() % 6);
  c.layouts.value = static_cast<Layout>(engine() % 6);
  if (c.op == Operator::packed || one_in(3)) {
    c.query_lengths = {c.queries, pick({0, 1, 30})};
    c.key_lengths = {c.keys, pick({0, 1, 17, 63})};
  }
  if (c.op == Operator::packed) {
    c.query_axes = {2};
    c.key_axes = Sizes{pick({1, 2})};
  } else if (one_in(3)) {
    c.mask = {one_in(2) ? MaskType::boolean : MaskType::floating,
              {c.queries, c.keys},
              static_cast<Hidden>(engine() % 5)};
  }
  return c;
}

class Int8Options : public Int8, public testing::WithParamInterface<int> {};

TEST_P(Int8Options, StayWithinTheErrorAndRepeatBitForBit) {
  const Case c = random_int8_case(GetParam());
  SCOPED_TRACE(c);
  const ThreadCount thread_count(c.threads[0]);
  const Call call = make_call(c);
  const Outputs exact = run_in_float64(call);
  const Outputs outputs = run_in_int8(call);
  EXPECT_EQ(outputs.output.scalar_type(), c.dtype);
  EXPECT_LE(relative_error(outputs.output, exact.output), kInt8Error);
  EXPECT_TRUE(outputs.output.equal(run_in_int8(call).output));
  if (exact.lse.defined()) {
    EXPECT_TRUE(outputs.lse.to(at::kDouble).allclose(exact.lse, 0, 0.1));
    EXPECT_TRUE(is_zero(outputs.output.index({exact.lse.isinf()})));
  }
}

INSTANTIATE_TEST_SUITE_P(Random, Int8Options, testing::Range(0, 50));

/// The first key's score is `lead` above the others', whose spread is `spread`.
void make_first_key_dominant(Call& call, double lead, double spread) {
  call.query.mul_(spread).select(-1, 0).fill_(8);
  call.key.select(-1, 0).zero_().select(-1, 0).fill_(lead);
}

TEST_F(Int8, KeepsItsErrorOnHardInputs) {
  using Spoil = std::function<void(Call&, double)>;
  const auto outlying = [](const at::Tensor& x, double size) { x.slice(-1, 3, 64, 29).mul_(size); };
  const auto shifted = [](const at::Tensor& x, double size) {
    x.add_(at::arange(64).sin().mul(size));
  };
  const std::vector<std::pair<std::string, Spoil>> kinds{
      {"outlying queries", [&](Call& call, double size) { outlying(call.query, size); }},
      {"outlying keys", [&](Call& call, double size) { outlying(call.key, size); }},
      {"outlying values", [&](Call& call, double size) { outlying(call.value, size); }},
      {"outlying throughout",
       [&](Call& call, double size) {
         outlying(call.query, size);
         outlying(call.key, size);
         outlying(call.value, size);
       }},
      {"one outlying channel of values",
       [](Call& call, double size) {
         call.query.mul_(1.5);
         call.value.select(-1, 5).mul_(size);
       }},
      {"heavy tails", [](Call& call, double size) { call.value.mul_(std::log(size)).sinh_(); }},
      {"mean of queries", [&](Call& call, double size) { shifted(call.query, size); }},
      {"mean of keys", [&](Call& call, double size) { shifted(call.key, size); }},
      {"mean of values", [&](Call& call, double size) { shifted(call.value, size); }},
      {"large scores", [](Call& call, double size) { call.query.mul_(size); }},
      {"one long key", [](Call& call, double size) { call.key.select(-2, 300).mul_(size); }},
      {"one long value", [](Call& call, double size) { call.value.select(-2, 300).mul_(size); }},
      {"dominant key", [](Call& call, double size) { make_first_key_dominant(call, size, 1); }},
      {"dominant over equal weights",
       [&](Call& call, double size) {
         make_first_key_dominant(call, size, 0);
         shifted(call.value, 3);
       }},
      {"sink",
       [](Call& call, double size) {
         make_first_key_dominant(call, size, 1);
         call.value.select(-2, 0).mul_(1e-3);
       }},
      {"dominant key with one massive activation",
       [](Call& call, double size) {
         make_first_key_dominant(call, 5, 1);
         call.value.select(-2, 0).select(-1, 7).fill_(size);
       }},
      {"equal queries beside a hidden giant",
       [](Call& call, double size) {
         call.query = call.query.select(-2, 0).unsqueeze(-2).round().expand_as(call.query);
         call.options.attn_mask(at::arange(600).ne(255));
         call.key.select(-2, 255).mul_(std::pow(size, 5));
       }},
      {"hidden giants",
       [](Call& call, double size) {
         const at::Tensor is_seen = at::arange(600).remainder(7).ne(0);
         call.options.attn_mask(is_seen);
         call.key.slice(-2, 0, 600, 7).mul_(size * size * size);
         call.value.slice(-2, 0, 600, 7).select(-1, 5).mul_(size * size * size);
       }},
      {"tiny and huge",
       [](Call& call, double size) {
         const double factor = std::pow(10, std::min(size, 33.0));
         call.query.mul_(factor);
         call.key.div_(factor);
         call.value.div_(factor);
       }},
  };
  for (const auto& [name, spoil] : kinds) {
    for (const double size : {2.0, 4.0, 6.3, 8.0, 20.0, 100.0}) {
      Call call = plain_int8_call();
      spoil(call, size);
      EXPECT_LE(relative_error(run_in_int8(call).output, run_in_float64(call).output), kInt8Error)
          << name << " of size " << size;
    }
  }
}

TEST_F(Int8, LosesNoNanOrInfinity) {
  for (const auto input : {&Call::query, &Call::key, &Call::value}) {
    for (const double special : {std::numeric_limits<double>::quiet_NaN(), kInfinity}) {
      Call call = plain_int8_call();
      (call.*input)[0][1][33][9].fill_(special);
      const at::Tensor exact = run_in_float64(call).output;
      const at::Tensor output = run_in_int8(call).output;
      EXPECT_TRUE(output.isnan().equal(exact.isnan()));
      EXPECT_TRUE(output.isinf().equal(exact.isinf()));
      EXPECT_LE(relative_error(output.nan_to_num(0, 0, 0), exact.nan_to_num(0, 0, 0)), kInt8Error);
    }
  }
}

TEST(Int8Permission, ChangesNothingWhereItGainsNothing) {
  for (const Case& c : {Case{.queries = 1, .keys = 600, .dim = 64},
                        Case{.dtype = at::kDouble, .queries = 70, .keys = 200, .dim = 64},
                        Case{.queries = 64, .keys = 128, .dim = 32, .score = "additive"}}) {
    const Call call = make_call(c);
    EXPECT_TRUE(run_in_int8(call).output.equal(run_operator(call).output)) << c;
  }
}

}  // namespace
}  // namespace attnops::test
