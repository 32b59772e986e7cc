#include "attnops/optim/adamw.h"

#include <c10/util/ScopeExit.h>

#include <map>
#include <memory>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "torch_internals/fused_adamw.h"

namespace attnops::optim {
namespace {

using torch::optim::AdamWOptions;
using torch::optim::AdamWParamState;
using torch_internals::FusedAdamW;

/// The state of a parameter that has a gradient, made as LibTorch makes it if this is the first
/// step. Null if the fused kernel cannot take the parameter, its gradient or its state.
AdamWParamState* fusable_state(torch::optim::Optimizer& optimizer, const at::Tensor& parameter,
                               const AdamWOptions& options) {
  const auto suits = [&](const at::Tensor& other) {
    return FusedAdamW::takes_beside(parameter, other);
  };
  if (!FusedAdamW::takes(parameter) || !suits(parameter.grad())) {
    return nullptr;
  }
  void* key = torch_internals::optimizer_key(parameter);
  if (optimizer.state().count(key) == 0) {
    auto fresh = std::make_unique<AdamWParamState>();
    fresh->exp_avg(at::zeros_like(parameter)).exp_avg_sq(at::zeros_like(parameter));
    if (options.amsgrad()) {
      fresh->max_exp_avg_sq(at::zeros_like(parameter));
    }
    optimizer.state()[key] = std::move(fresh);
  }
  auto& state = static_cast<AdamWParamState&>(*optimizer.state()[key]);
  const bool is_fusable = suits(state.exp_avg()) && suits(state.exp_avg_sq()) &&
                          (!options.amsgrad() || suits(state.max_exp_avg_sq()));
  return is_fusable ? &state : nullptr;
}

}  // namespace

at::Tensor AdamW::step(LossClosure closure) {
  at::Tensor loss;
  if (closure) {
    const at::AutoGradMode with_gradients(true);
    loss = closure();
  }
  const at::NoGradGuard no_grad;

  std::vector<std::vector<at::Tensor>> unfused(param_groups_.size());
  // LibTorch steps a parameter as often as it is listed. In one call on a GPU, those would race.
  std::unordered_set<void*> seen;
  for (size_t index = 0; index < param_groups_.size(); ++index) {
    const auto& options = static_cast<const AdamWOptions&>(param_groups_[index].options());
    std::map<std::tuple<at::DeviceType, at::DeviceIndex, at::ScalarType>, FusedAdamW> calls;
    for (const at::Tensor& parameter : param_groups_[index].params()) {
      if (!parameter.grad().defined()) {
        continue;
      }
      const bool is_first = seen.insert(torch_internals::optimizer_key(parameter)).second;
      AdamWParamState* state = is_first ? fusable_state(*this, parameter, options) : nullptr;
      if (state == nullptr) {
        unfused[index].push_back(parameter);
        continue;
      }
      state->step(state->step() + 1);
      const at::Device device = parameter.device();
      calls.try_emplace({device.type(), device.index(), parameter.scalar_type()}, options)
          .first->second.add(parameter, *state);
    }
    for (const auto& [kind, call] : calls) {
      call.step();
    }
  }

  // LibTorch's step takes whatever the groups hold, so for its duration they hold only the rest.
  const auto exchange = [&] {
    for (size_t index = 0; index < param_groups_.size(); ++index) {
      param_groups_[index].params().swap(unfused[index]);
    }
  };
  exchange();
  const auto put_back = c10::make_scope_exit(exchange);
  torch::optim::AdamW::step();
  return loss;
}

}  // namespace attnops::optim
