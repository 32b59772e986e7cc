#include "attnops/optim/adamw.h"

#include <ATen/record_function.h>
#include <torch/serialize.h>

#include <cmath>
#include <sstream>

#include "fixtures.h"

namespace attnops::nn::test {
namespace {

using torch::optim::AdamWOptions;

/// AdamW for one tensor, in float64 on the CPU.
struct AdamWFormula {
  explicit AdamWFormula(const at::Tensor& start)
      : value(start.detach().to(at::kCPU, at::kDouble).clone()) {}

  void step(const at::Tensor& given, const AdamWOptions& options) {
    const at::Tensor gradient = given.to(at::kCPU, at::kDouble);
    const auto [beta1, beta2] = options.betas();
    steps += 1;
    mean = beta1 * mean + (1 - beta1) * gradient;
    mean_square = beta2 * mean_square + (1 - beta2) * gradient.square();
    divisor = options.amsgrad() ? at::maximum(divisor, mean_square) : mean_square;
    value = value * (1 - options.lr() * options.weight_decay()) -
            options.lr() * mean / (1 - std::pow(beta1, steps)) /
                ((divisor / (1 - std::pow(beta2, steps))).sqrt() + options.eps());
  }

  at::Tensor value;
  at::Tensor mean = at::zeros_like(value), mean_square = mean, divisor = mean;
  int steps = 0;
};

AdamWOptions unusual_options() {
  return AdamWOptions(0.1).betas({0.7, 0.8}).eps(0.01).weight_decay(0.3);
}

/// How many parameters each kind of step took during `action`: the fused one, and LibTorch's.
std::pair<int64_t, int64_t> count_steps(const std::function<void()>& action) {
  static std::pair<int64_t, int64_t> counts;
  counts = {0, 0};
  const auto count = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    const std::string_view name = call.name();
    counts.first += name == "aten::_fused_adamw_" ? call.inputs()[0].toListRef().size() : 0;
    counts.second += name == "aten::addcdiv_";
    return nullptr;
  };
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(count).needsInputs(true));
  action();
  at::removeCallback(handle);
  return counts;
}

class AdamWTest : public OnEachDevice {
 protected:
  static at::Tensor random(at::IntArrayRef sizes, at::ScalarType dtype = at::kDouble) {
    return at::randn(sizes, at::device(GetParam()).dtype(dtype));
  }
};

INSTANTIATE_TEST_SUITE_P(Cpu, AdamWTest, testing::Values(at::kCPU));
INSTANTIATE_TEST_SUITE_P(Cuda, AdamWTest, testing::Values(at::kCUDA));

TEST_P(AdamWTest, FollowsTheFormulaInEachDtypeAndGroup) {
  const std::vector<std::pair<at::ScalarType, double>> tolerances = {
      {at::kDouble, 1e-12}, {at::kFloat, 1e-5}, {at::kHalf, 0.01}, {at::kBFloat16, 0.06}};
  const std::vector<AdamWOptions> options = {unusual_options(),
                                             unusual_options().lr(0.2).amsgrad(true)};
  std::vector<torch::optim::OptimizerParamGroup> groups;
  std::vector<std::vector<AdamWFormula>> formulas;
  for (const AdamWOptions& of_group : options) {
    std::vector<at::Tensor> parameters;
    parameters.reserve(tolerances.size());
    for (const auto& [dtype, tolerance] : tolerances) {
      parameters.push_back(random({37, 3}, dtype).requires_grad_());
    }
    groups.emplace_back(parameters, std::make_unique<AdamWOptions>(of_group));
    formulas.emplace_back(parameters.begin(), parameters.end());
  }
  optim::AdamW optimizer(groups);
  for (size_t step = 0; step < 6; ++step) {
    optimizer.zero_grad();
    int64_t gradients = 0;
    for (size_t group = 0; group < groups.size(); ++group) {
      for (size_t index = 0; index < tolerances.size(); ++index) {
        // A parameter that has no gradient falls behind in its count of steps.
        if (at::Tensor& parameter = groups[group].params()[index]; step != 2 + index) {
          parameter.mutable_grad() = at::randn_like(parameter) / (1.0 + step);
          formulas[group][index].step(parameter.grad(), options[group]);
          gradients += 1;
        }
      }
    }
    EXPECT_EQ(count_steps([&] { optimizer.step(); }), std::pair(gradients, int64_t{0}));
  }
  for (size_t group = 0; group < groups.size(); ++group) {
    for (size_t index = 0; index < tolerances.size(); ++index) {
      EXPECT_TRUE(close(groups[group].params()[index], formulas[group][index].value,
                        tolerances[index].second))
          << "group " << group << ", " << tolerances[index].first;
    }
  }
}

TEST_P(AdamWTest, LeavesToLibTorchOnlyTheLayoutsThatTheKernelWouldMisread) {
  struct Case {
    const char* name;
    at::Tensor parameter, gradient;
    bool is_fused;
  };
  const std::vector<Case> cases = {
      {"both transposed", random({5, 19}).t(), random({5, 19}).t(), true},
      {"no axes", random({}), random({}), true},
      {"a transposed parameter", random({5, 19}).t(), random({19, 5}), false},
      {"a transposed gradient", random({19, 5}), random({5, 19}).t(), false},
      {"an expanded gradient", random({19, 5}), random({5}).expand({19, 5}), false},
      {"gaps in both", random({19, 6}).narrow(1, 0, 5), random({19, 6}).narrow(1, 0, 5), false}};
  for (const auto& [name, start, gradient, is_fused] : cases) {
    SCOPED_TRACE(name);
    at::Tensor parameter = start.detach().requires_grad_();
    AdamWFormula formula(parameter);
    optim::AdamW optimizer({parameter}, unusual_options());
    parameter.mutable_grad() = gradient;
    for (int step = 0; step < 2; ++step) {
      formula.step(gradient, unusual_options());
      EXPECT_EQ(count_steps([&] { optimizer.step(); }),
                (std::pair<int64_t, int64_t>(is_fused, !is_fused)));
    }
    EXPECT_TRUE(close(parameter, formula.value));
    EXPECT_EQ(optimizer.param_groups()[0].params().size(), 1);
  }
}

TEST_P(AdamWTest, StepsAParameterAsOftenAsItIsListed) {
  at::Tensor parameter = random({33}).requires_grad_();
  AdamWFormula formula(parameter);
  parameter.mutable_grad() = random({33});
  optim::AdamW({parameter, parameter}, unusual_options()).step();
  formula.step(parameter.grad(), unusual_options());
  formula.step(parameter.grad(), unusual_options());
  EXPECT_TRUE(close(parameter, formula.value));
}

TEST_P(AdamWTest, ItAndLibTorchsResumeFromEachOthersCheckpoints) {
  const AdamWOptions options = unusual_options().amsgrad(true);
  at::Tensor parameter = random({19, 5}).requires_grad_();
  AdamWFormula formula(parameter);
  const auto step = [&](torch::optim::Optimizer& optimizer) {
    parameter.mutable_grad() = at::randn_like(parameter) / (1 + formula.steps);
    formula.step(parameter.grad(), options);
    optimizer.step();
    EXPECT_TRUE(close(parameter, formula.value)) << "step " << formula.steps;
  };
  const auto resume = [](const torch::optim::Optimizer& from, torch::optim::Optimizer& to) {
    std::stringstream stream;
    torch::save(from, stream);
    torch::load(to, stream);
  };
  optim::AdamW first({parameter}, options);
  step(first);
  torch::optim::AdamW stock({parameter});
  resume(first, stock);
  step(stock);
  optim::AdamW last({parameter});
  resume(stock, last);
  EXPECT_EQ(count_steps([&] { step(last); }).first, 1);

  // The state of a smaller parameter, which the kernel would write beyond.
  at::Tensor other = random({190, 5}).requires_grad_();
  other.mutable_grad() = at::randn_like(other);
  optim::AdamW mismatched({other});
  resume(last, mismatched);
  EXPECT_THROW(mismatched.step(), c10::Error);
}

TEST_P(AdamWTest, RunsAClosureAndRaisesVersions) {
  const at::Tensor parameter = random({7}).requires_grad_();
  AdamWFormula formula(parameter);
  const at::Tensor stale = parameter.square().sum();
  optim::AdamW optimizer({parameter}, unusual_options());
  const at::Tensor loss = [&] {
    const at::NoGradGuard no_grad;
    return optimizer.step([&] {
      at::Tensor sum = parameter.sin().sum();
      sum.backward();
      return sum;
    });
  }();
  EXPECT_TRUE(close(loss, formula.value.sin().sum()));
  formula.step(formula.value.cos(), unusual_options());
  EXPECT_TRUE(close(parameter, formula.value));
  EXPECT_THROW(stale.backward(), c10::Error);
}

TEST_P(AdamWTest, ASparseGradientIsLibTorchsErrorAndLeavesTheGroupsWhole) {
  std::vector<at::Tensor> parameters = {random({4}).requires_grad_(), random({4}).requires_grad_()};
  parameters[0].mutable_grad() = random({4});
  parameters[1].mutable_grad() = random({4}).to_sparse();
  optim::AdamW optimizer(parameters);
  EXPECT_THROW(optimizer.step(), c10::Error);
  EXPECT_EQ(optimizer.param_groups()[0].params().size(), 2);
}

}  // namespace
}  // namespace attnops::nn::test
