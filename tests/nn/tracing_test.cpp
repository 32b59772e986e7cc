// A trace is how users export a model of their own that holds our modules.

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <functional>
#include <vector>

#include "each_module.h"

namespace attnops::nn::test {
namespace {

using TracingTest = Seeded;
using Tensors = std::vector<at::Tensor>;
using Traceable = std::function<at::Tensor(const Tensors&)>;

/// The module's parameters are inputs of the trace too, so that they get gradients.
Traceable traced(const torch::nn::Module& module, const Traceable& function,
                 const Tensors& examples) {
  const auto stack_of = [parameters = module.parameters()](const Tensors& inputs) {
    torch::jit::Stack stack(inputs.begin(), inputs.end());
    stack.insert(stack.end(), parameters.begin(), parameters.end());
    return stack;
  };
  const auto run = [&](const torch::jit::Stack&) { return torch::jit::Stack{function(examples)}; };
  const auto no_name = [](const at::Tensor&) { return std::string(); };
  const auto graph = torch::jit::tracer::trace(stack_of(examples), run, no_name).first->graph;
  const auto replay = std::make_shared<torch::jit::GraphFunction>("traced", graph, nullptr);
  return [=](const Tensors& inputs) { return (*replay)(stack_of(inputs)).toTensor(); };
}

template <typename Tuple>
Tensors listed(const Tuple& tuple) {
  return std::apply([](const auto&... each) { return Tensors{each...}; }, tuple);
}

void expect_untraceable(const torch::nn::Module& module, const std::function<void()>& action) {
  try {
    traced(module, [&](const Tensors& inputs) { return action(), inputs[0]; }, {at::ones({1})});
    ADD_FAILURE() << "it was traced";
  } catch (const c10::Error& error) {
    EXPECT_NE(error.msg().find("attnops::to_torchscript"), std::string::npos) << error.msg();
  }
}

TEST_F(TracingTest, ATraceHoldsAScoreMod) {
  using flex::Value;
  MultiheadAttention module(kWidth, kHeads);
  const at::Tensor slopes = module->register_parameter("slopes", at::rand({kHeads}));
  const auto masks = AttentionMasks().is_causal(true).score_mod(
      [&](const Value& score, auto&&, const Value& h, const Value& i, const Value& j) {
        return score - flex::element(slopes, {h}) * (i - j);
      });
  const Traceable attend = [&](const Tensors& x) { return module(x[0], x[0], x[0], masks); };
  const Traceable replay = traced(*module, attend, {at::randn({2, 5, kWidth})});
  const Tensors longer = {at::randn({3, 40, kWidth})};
  slopes.detach().mul_(2);
  EXPECT_TRUE(close(replay(longer), attend(longer)));
}

TEST_F(TracingTest, ATraceRunsAtOtherSizesWithGradientsOnAndOff) {
  for_each_module([]<typename Holder>(Holder module, const auto& make_inputs) {
    const auto examples = make_inputs(3, 12);
    const auto run = [&](const Tensors&) { return std::apply(module, examples); };
    if constexpr (std::is_same_v<Holder, RecurrentEncoderDecoder>) {
      expect_untraceable(*module, [&] { run({}); });
      return;
    }
    for (const bool records_gradients : {true, false}) {
      const Traceable replay = [&] {
        const at::AutoGradMode mode(records_gradients);
        return traced(*module, run, listed(examples));
      }();
      for (const auto& inputs : {make_inputs(3, 1), make_inputs(1, 20)}) {
        const at::Tensor expected = std::apply(module, inputs);
        const at::Tensor output = replay(listed(inputs));
        EXPECT_TRUE(close(output, expected));
        if (const Tensors parameters = module->parameters(); !parameters.empty()) {
          const auto gradient = [&](const at::Tensor& result) {
            return torch::autograd::grad({result.sin().sum()}, {parameters[0]})[0];
          };
          EXPECT_TRUE(close(gradient(output), gradient(expected)));
        }
        const at::NoGradGuard no_grad;
        EXPECT_TRUE(close(replay(listed(inputs)), expected));
      }
    }
  });
}

TEST_F(TracingTest, AWideFloatLayerTracesWithGradientsOff) {
  const at::NoGradGuard no_grad;
  EncoderLayer layer(LayerOptions(128, 4));
  layer->eval();
  const Traceable replay =
      traced(*layer, [&](const Tensors& x) { return layer(x[0]); }, {at::randn({2, 5, 128})});
  const at::Tensor x = at::randn({1, 7, 128});
  EXPECT_TRUE(close(replay({x}), layer(x), 1e-5));
}

TEST_F(TracingTest, MasksAndDropoutFollowTheSizes) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model(small_layer().dropout(0.3))));
  const auto run = [&](const Tensors& x) {
    return model(x[0], x[1], SequenceMasks().source_lengths(x[2]).target_mask(x[3]));
  };
  const auto make_inputs = [](int64_t batch, int64_t length) {
    return Tensors{at::randint(kSourceVocabulary, {batch, length}, at::kLong),
                   at::randint(kTargetVocabulary, {batch, length + 2}, at::kLong),
                   at::arange(batch) + 1, at::rand({batch, length + 2}) < 0.7};
  };
  const Tensors inputs = make_inputs(4, 9);
  const Traceable in_training = traced(*model, run, make_inputs(2, 5));
  EXPECT_FALSE(close(in_training(inputs), in_training(inputs)));
  model->eval();
  const at::Tensor logits = traced(*model, run, make_inputs(2, 5))(inputs);
  EXPECT_TRUE(close(logits.index({inputs[3]}), run(inputs).index({inputs[3]})));
}

TEST_F(TracingTest, PackedSequencesMayGrow) {
  MultiheadAttention module = randomised(
      MultiheadAttention(MultiheadAttentionOptions(8, 2).positions(RelativePositions::kRotary)));
  const auto run = [&](const Tensors& x) {
    const Packing packing{x[1], x[0].size(0)};
    return module->forward_packed(x[0], x[0], x[0], packing, packing);
  };
  const Tensors inputs{at::randn({12, 8}, at::kDouble), at::tensor({0, 1, 10, 12})};
  const Traceable replay =
      traced(*module, run, {at::randn({3, 8}, at::kDouble), at::tensor({0, 3})});
  EXPECT_TRUE(close(replay(inputs), run(inputs)));
}

TEST_F(TracingTest, CachesAndSearchesRefuse) {
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const auto check = [&](auto model, auto... capacity) {
    model->eval();
    auto cache = model->make_cache(source, capacity...);
    expect_untraceable(*model, [&] { model->make_cache(source, capacity...); });
    expect_untraceable(*model, [&] { model->step(target, cache); });
    expect_untraceable(*model, [&] { cache.reorder(at::arange(kBatch)); });
    expect_untraceable(*model, [&] { model->generate(source, SearchOptions(0, 1, 3)); });
  };
  check(EncoderDecoder(small_model()), 9);
  check(RecurrentEncoderDecoder(small_recurrent_model()));
}

}  // namespace
}  // namespace attnops::nn::test
