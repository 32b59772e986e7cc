// What csrc/torch_internals assumes of LibTorch. If one of these fails after an upgrade of PyTorch,
// the file that the test is named for has to change.
#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/_make_dual.h>
#include <ATen/ops/_nested_tensor_from_tensor_list.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "torch_internals/autograd_node.h"
#include "torch_internals/autograd_state.h"
#include "torch_internals/dispatch.h"
#include "torch_internals/functorch.h"
#include "torch_internals/memory.h"
#include "torch_internals/native_attention.h"
#include "torch_internals/private_operators.h"
#include "torch_internals/tracing.h"

namespace attnops::torch_internals {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

TEST(TorchInternals, DispatchKnowsAPlainCpuTensor) {
  const at::Tensor x = at::randn({2, 2});
  EXPECT_TRUE(is_plain_cpu_tensor(x) && is_plain_thread())
      << "a new dispatch key would slow down every small call";
  EXPECT_FALSE(is_plain_cpu_tensor(x.to(at::kMeta)));
  EXPECT_FALSE(is_plain_cpu_tensor(x._neg_view()));
  EXPECT_FALSE(has_dispatch_mode());
  EXPECT_FALSE(is_autograd_excluded());
  const c10::InferenceMode inference;
  EXPECT_TRUE(is_plain_cpu_tensor(x.clone()) && is_plain_thread());
  EXPECT_TRUE(is_autograd_excluded());
}

TEST(TorchInternals, DispatchSeesAutocastAndTurnsItOff) {
  const at::Tensor x = at::randn({2, 2});
  at::autocast::set_autocast_enabled(at::kCPU, true);
  EXPECT_FALSE(is_plain_thread());
  {
    const WithoutAutocast no_autocast;
    EXPECT_EQ(x.mm(x).scalar_type(), at::kFloat);
  }
  EXPECT_NE(x.mm(x).scalar_type(), at::kFloat);
  at::autocast::set_autocast_enabled(at::kCPU, false);
}

TEST(TorchInternals, AutogradStateSeesATangent) {
  const at::Tensor x = at::randn({2});
  const uint64_t level = torch::autograd::ForwardADLevel::get_next_idx();
  const at::Tensor dual = at::_make_dual(x, at::randn({2}), level);
  EXPECT_TRUE(has_tangent(dual));
  EXPECT_FALSE(has_tangent(x));
  {
    const GradientLevel wrapping;
    EXPECT_TRUE(has_tangent_or_older_vmap(wrapping.lift(dual)));
    EXPECT_FALSE(has_tangent_or_older_vmap(wrapping.lift(x)));
  }
  torch::autograd::ForwardADLevel::release_idx(level);
}

struct AsksForTheState : torch::autograd::Function<AsksForTheState> {
  static at::Tensor forward(AutogradContext*, const at::Tensor& x) {
    EXPECT_FALSE(is_in_backward_pass());
    return x + 1;
  }
  static variable_list backward(AutogradContext*, const variable_list& given) {
    EXPECT_TRUE(is_in_backward_pass());
    EXPECT_FALSE(is_in_compiled_backward());
    return given;
  }
};

TEST(TorchInternals, AutogradStateSeesABackwardPass) {
  const at::Tensor x = at::randn({}).requires_grad_();
  AsksForTheState::apply(x).backward();
  EXPECT_TRUE(x.grad().defined());
  EXPECT_FALSE(is_in_custom_function());
  EXPECT_FALSE(has_saved_tensor_hooks());
}

/// The inputs are an absent one and x. The results are 3 x, and one that is not used.
struct TimesThree : BackwardRule {
  static variable_list backward(AutogradContext* context, const variable_list& given) {
    EXPECT_FALSE(given.at(1).defined());
    EXPECT_TRUE(context->needs_input_grad(0)) << "an absent input has no edge";
    return {{}, given[0] * context->saved_data["factors"].toListRef()[0].toInt()};
  }
};

TEST(TorchInternals, AutogradNodeJoinsTheGraph) {
  const at::Tensor x = at::randn({}).requires_grad_();
  const variable_list results{3 * x.detach(), at::randn({})};
  add_node<TimesThree>({at::Tensor(), x}, results, [](AutogradContext* context) {
    auto factors = mixed_list();
    factors.push_back(3);
    factors.push_back("of another type");
    context->saved_data["factors"] = factors;
  });
  results[0].backward();
  EXPECT_EQ(x.grad().item<float>(), 3);
}

TEST(TorchInternals, FunctorchGivesALevelAGraphOfItsOwn) {
  const at::Tensor x = at::randn({3});
  at::Tensor gradient;
  {
    const GradientLevel level;
    EXPECT_FALSE(is_plain_thread());
    const at::Tensor lifted = level.lift(x).set_requires_grad(true);
    gradient = level.lower(torch::autograd::grad({(lifted * lifted).sum()}, {lifted})[0]);
  }
  EXPECT_FALSE(x.requires_grad());
  EXPECT_TRUE(is_plain_cpu_tensor(gradient) && is_plain_thread());
  EXPECT_TRUE(gradient.equal(2 * x));
}

TEST(TorchInternals, MemoryIsOursToWriteUnderATransform) {
  const GradientLevel level;
  EXPECT_TRUE(is_plain_cpu_tensor(unwrapped_empty({2, 3}, at::kBool)));
}

TEST(TorchInternals, MemoryCountsTheBytesUpToAViewsLastElement) {
  EXPECT_EQ(storage_bytes_needed(at::randn({4, 5}).select(1, 1)), 17 * sizeof(float));
  EXPECT_EQ(storage_bytes_needed(at::randn({4, 5}).slice(0, 4)), 0U);
}

TEST(TorchInternals, NativeAttentionNamesPyTorchsOwnKernels) {
  const at::Tensor x = at::randn({1, 2, 5, 8});
  const at::Tensor expected = at::scaled_dot_product_attention(x, x, x);
  const std::optional<at::Tensor> no_mask;
  const auto fuses = [&](const at::Tensor& input) {
    return native_sdpa_fuses(input, input, input, no_mask, 0.0, false, std::nullopt, false);
  };
  EXPECT_TRUE(fuses(x));
  EXPECT_FALSE(fuses(x.unsqueeze(0)));
  EXPECT_TRUE(native_sdpa(x, x, x, no_mask, 0, false, {}, false).equal(expected));
  const auto [out, lse] = native_fused_cpu(x, x, x, 0, false, no_mask, {});
  EXPECT_TRUE(out.equal(expected));
  EXPECT_TRUE(lse.transpose(1, 2).is_contiguous()) << "the switch returns its lse in this layout";
  for (const std::string name :
       {kFusedCpuOperator, kFusedCpuBackwardOperator, kMultiheadOperator}) {
    const auto op = c10::Dispatcher::singleton().findSchema({"aten::" + name, ""});
    EXPECT_TRUE(op && op->hasKernelForDispatchKey(c10::DispatchKey::CPU)) << name;
  }
}

TEST(TorchInternals, NativeAttentionRebuildsANestedTensor) {
  const at::Tensor second = at::randn({3, 4});
  const at::Tensor nested = at::_nested_tensor_from_tensor_list({at::randn({2, 4}), second});
  EXPECT_EQ(nested_sizes(nested)[1][0].item<int64_t>(), 3);
  EXPECT_TRUE(nested_like(2 * nested.values(), nested).unbind()[1].equal(2 * second));
}

TEST(TorchInternals, PrivateOperatorsAssert) {
  const at::Tensor one = at::randn({1});
  assert_on_device(one.isfinite(), "unused");
  EXPECT_THROW(assert_on_device(one.isnan(), "failed"), c10::Error);
}

TEST(TorchInternals, TracingIsSeenAndPaused) {
  EXPECT_FALSE(is_tracing());
  at::tracer::impl::set_dispatch_enabled(true);
  EXPECT_TRUE(is_tracing());
  {
    const WithoutTracing paused;
    EXPECT_FALSE(is_tracing());
  }
  at::tracer::impl::set_dispatch_enabled(false);
  EXPECT_EQ(indices_along(at::randn({2, 3}), 1)[-1].item<int64_t>(), 2);
}

}  // namespace
}  // namespace attnops::torch_internals
