// Stacks that run their layers again in the backward pass.

#include <ATen/record_function.h>
#include <c10/core/Allocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using RecomputeTest = Seeded;
using torch::autograd::variable_list;

void set_recompute(EncoderDecoder& model, bool is_on) {
  model->encoder->options.recompute(is_on);
  model->decoder->options.recompute(is_on);
}

/// `results()` gives the same tensors from one seed with recomputing as without, and leaves the
/// generator in the same state.
void expect_as_without(EncoderDecoder& model, const std::function<variable_list()>& results,
                       double tolerance = 1e-10) {
  std::vector<variable_list> both;
  for (const bool is_on : {false, true}) {
    set_recompute(model, is_on);
    at::manual_seed(1);
    both.push_back(results());
    both.back().push_back(at::rand({4}, model->target_embedding->weight.options()));
  }
  for (size_t index = 0; index < both[0].size(); ++index) {
    EXPECT_TRUE(close(both[1][index], both[0][index], tolerance)) << "result " << index;
  }
}

variable_list value_and_gradients(const at::Tensor& value, const variable_list& inputs) {
  variable_list results = torch::autograd::grad({value}, inputs);
  results.push_back(value);
  return results;
}

EncoderDecoder model_with_dropout() {
  return randomised(EncoderDecoder(small_model(small_layer().dropout(0.3))));
}

/// The most bytes of tensors that this thread has held at once, beyond those it began with.
class PeakBytes : public c10::MemoryReportingInfoBase {
 public:
  static int64_t during(const std::function<void()>& action) {
    const auto counter = std::make_shared<PeakBytes>();
    const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, counter);
    action();
    return counter->peak_;
  }

  void reportMemoryUsage(void* /*block*/, int64_t change, size_t /*allocated*/, size_t /*reserved*/,
                         c10::Device /*device*/) override {
    held_ += change;
    peak_ = std::max(peak_, held_);
  }
  bool memoryProfilingEnabled() const override { return true; }

 private:
  int64_t held_ = 0, peak_ = 0;
};

TEST_F(RecomputeTest, FollowsTheFormula) {
  for (const auto& [name, options] : transformer_variants()) {
    SCOPED_TRACE(name);
    EncoderDecoder model = randomised(EncoderDecoder(options));
    set_recompute(model, true);
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    for (const SequenceMasks& masks : {SequenceMasks(), ragged_masks()}) {
      expect_follows_formula(
          *model, {}, model(source, target, masks), masks.target_lengths(), [&](int64_t sample) {
            return reference::run(model, unpadded(source, masks.source_lengths(), sample),
                                  unpadded(target, masks.target_lengths(), sample))
                .output;
          });
    }
  }
}

TEST_F(RecomputeTest, MoreThanHalvesThePeakMemoryOfADeepStack) {
  Decoder stack(StackOptions(LayerOptions(32, 2).dim_feedforward(128), 6));
  const at::Tensor x = at::randn({16, 64, 32});
  const auto step = [&] { torch::autograd::grad({stack(x, x).sum()}, stack->parameters()); };
  const int64_t without = PeakBytes::during(step);
  stack->options.recompute(true);
  EXPECT_LT(PeakBytes::during(step), without / 2);
}

using RecomputeOnDevice = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Cpu, RecomputeOnDevice, testing::Values(at::kCPU));
INSTANTIATE_TEST_SUITE_P(Cuda, RecomputeOnDevice, testing::Values(at::kCUDA));

TEST_P(RecomputeOnDevice, RepeatsDropoutAndAutocast) {
  EncoderDecoder model = model_with_dropout();
  model->to(GetParam(), at::kFloat);
  const at::Tensor source = random_source().to(GetParam());
  const at::Tensor target = random_target().to(GetParam());
  const auto masks = SequenceMasks().source_mask(source > 1).target_mask(target > 1);
  for (const bool autocasts : {false, true}) {
    const auto results = [&] {
      std::optional<Autocast> autocast;
      if (autocasts) {
        autocast.emplace(GetParam());
      }
      const at::Tensor loss = model->loss(source, target, target, masks);
      autocast.reset();
      // The backward pass must not undo this draw.
      const at::Tensor between = at::rand_like(loss);
      return value_and_gradients(loss + between, model->parameters());
    };
    expect_as_without(model, results, 1e-6);
    EXPECT_FALSE(at::autocast::is_autocast_enabled(GetParam()));
  }
}

TEST_F(RecomputeTest, RunsTheLayerAsItWasInTheForwardPass) {
  EncoderDecoder model = model_with_dropout();
  LayerOptions& options = model->decoder->layers[0]->as<DecoderLayer>()->options;
  expect_as_without(model, [&] {
    model->train();
    options.activation(Activation::kRelu);
    const at::Tensor value = model(random_source(), random_target()).sin().sum();
    model->eval();
    options.activation(Activation::kSilu);
    value.backward({}, /*retain_graph=*/true, /*create_graph=*/false, model->parameters());
    return value_and_gradients(value, model->parameters());
  });
}

TEST_F(RecomputeTest, CountsTiedAndAssignedTensorsOnceAndCallsHooksOnce) {
  EncoderDecoder model = model_with_dropout();
  EncoderLayerImpl& layer = *model->encoder->layers[0]->as<EncoderLayer>();
  layer.norm2->weight = layer.norm1->weight;
  layer.linear1->weight.register_hook([](const at::Tensor& gradient) { return 3 * gradient; });
  const at::Tensor bias = at::randn({kSourceLength, kSourceLength}, at::kDouble).requires_grad_();
  expect_as_without(model, [&] {
    layer.linear2->weight = layer.linear1->weight.t().tanh();
    const at::Tensor logits =
        model(random_source(), random_target(), ragged_masks().source_attn_mask(bias));
    return value_and_gradients(logits.sin().sum(),
                               {layer.norm1->weight, layer.linear1->weight, bias});
  });
}

TEST_F(RecomputeTest, GivesSecondDerivatives) {
  EncoderDecoder model = model_with_dropout();
  const at::Tensor first = model->source_embedding->weight;
  expect_as_without(
      model,
      [&] {
        const at::Tensor value =
            model(random_source(), random_target(), ragged_masks()).sin().sum();
        const at::Tensor gradient =
            torch::autograd::grad({value}, {first}, {}, true, /*create_graph=*/true)[0];
        return value_and_gradients(gradient.square().sum(), model->parameters());
      },
      1e-8);
}

TEST_F(RecomputeTest, RefusesWhatItCouldNotRepeat) {
  Encoder stack(StackOptions(small_layer().dropout(0.3), 1).recompute(true));
  const at::Tensor source = at::randn({kBatch, kSourceLength, kWidth});
  const at::Tensor stale = stack(source).sum();
  stack->layers[0]->as<EncoderLayer>()->linear2->bias.detach().add_(1);
  EXPECT_THROW(stale.backward(), c10::Error);

  // As another thread would, in the middle of the layer.
  const auto draw = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()) == "aten::relu") {
      at::rand({1});
    }
    return nullptr;
  };
  const at::CallbackHandle handle = at::addThreadLocalCallback(at::RecordFunctionCallback(draw));
  const at::Tensor disturbed = stack(source).sum();
  at::removeCallback(handle);
  expect_error([&] { disturbed.backward(); },
               "StackOptions: recompute needs the default generator to itself in order to repeat a "
               "layer's dropout, got draws from another thread. Give that thread a generator of "
               "its own");
}

TEST_F(RecomputeTest, AModelsCloneKeepsTheChoice) {
  LanguageModel model(LanguageModelOptions(kTargetVocabulary, small_layer()));
  model->stack->options.recompute(true);
  EXPECT_TRUE(model->clone()->as<LanguageModel>()->stack->options.recompute());
}

}  // namespace
}  // namespace attnops::nn::test
