// What is run on each device. The suite "Cuda" is skipped where there is no GPU.

#include <ATen/record_function.h>
#include <torch/optim/adam.h>

#include "variants.h"

namespace attnops::nn::test {
namespace {

class DeviceTest : public OnEachDevice {
 protected:
  static constexpr int64_t kSymbols = 8;
  static constexpr int64_t kStartToken = kSymbols;
  static constexpr int64_t kLength = 6;

  /// Trains on sequences of uneven lengths, and returns how many of 100 new ones come out right.
  template <typename Holder>
  int64_t learn_to_copy(Holder model, bool autocasts) {
    constexpr int kSteps = 200;
    const at::TensorOptions indices = at::device(GetParam()).dtype(at::kLong);
    model->to(GetParam());
    torch::optim::Adam optimizer(model->parameters());
    std::optional<Autocast> autocast;
    for (int step = 0; step < kSteps; ++step) {
      const at::Tensor lengths = at::randint(kLength - 2, kLength + 1, {32}, indices);
      const at::Tensor source =
          at::randint(kSymbols, {32, kLength}, indices)
              .masked_fill(at::arange(kLength, indices) >= lengths.unsqueeze(1), -100);
      if (autocasts) {
        autocast.emplace(GetParam());
      }
      const at::Tensor logits =
          model(source, at::constant_pad_nd(source, {1, -1}, kStartToken),
                SequenceMasks().source_lengths(lengths).target_lengths(lengths));
      EXPECT_EQ(logits.scalar_type(), autocasts ? at::kBFloat16 : at::kFloat);
      const at::Tensor loss = at::cross_entropy_loss(logits.flatten(0, 1), source.flatten());
      autocast.reset();
      optimizer.param_groups()[0].options().set_lr(1.5e-2 * (kSteps - step) / kSteps);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    }

    model->eval();
    if (autocasts) {
      autocast.emplace(GetParam());
    }
    const at::Tensor source = at::randint(kSymbols, {100, kLength}, indices);
    const Generated best =
        model->generate(source, SearchOptions(kStartToken, std::nullopt, kLength).beam_size(2));
    return (best.tokens == source).all(1).sum().item<int64_t>();
  }
};

INSTANTIATE_TEST_SUITE_P(Cpu, DeviceTest, testing::Values(at::kCPU));
INSTANTIATE_TEST_SUITE_P(Cuda, DeviceTest, testing::Values(at::kCUDA));

TEST_P(DeviceTest, ATransformerLearnsInFloat32AndUnderAutocast) {
  const auto layer = LayerOptions(32, 2).dim_feedforward(64).dropout(0.02).norm_first(true);
  const auto options = EncoderDecoderOptions(kSymbols, kSymbols + 1, layer)
                           .num_encoder_layers(1)
                           .num_decoder_layers(1);
  EXPECT_GE(learn_to_copy(EncoderDecoder(options), /*autocasts=*/false), 95);
  EXPECT_GE(learn_to_copy(EncoderDecoder(options), /*autocasts=*/true), 95);
}

TEST_P(DeviceTest, ARecurrentModelLearnsInFloat32AndUnderAutocast) {
  const auto options = RecurrentEncoderDecoderOptions(kSymbols, kSymbols + 1, 48).embed_dim(16);
  // It learns more slowly than a Transformer. By chance, 1 in 260,000 would be right.
  EXPECT_GE(learn_to_copy(RecurrentEncoderDecoder(options), /*autocasts=*/false), 50);
  EXPECT_GE(learn_to_copy(RecurrentEncoderDecoder(options), /*autocasts=*/true), 50);
}

TEST_P(DeviceTest, Float32ThereIsNearFloat64OnTheCpu) {
  for_each_model([]<typename Holder>(Holder wide) {
    Holder model(std::dynamic_pointer_cast<typename Holder::Impl>(wide->clone(GetParam())));
    model->to(at::kFloat);
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const at::Tensor lengths = ragged_masks().source_lengths();
    const auto masks = SequenceMasks().source_lengths(lengths);
    const auto moved_masks = SequenceMasks().source_lengths(lengths.to(GetParam()));
    const at::Tensor expected = wide(source, target, masks);
    const at::Tensor logits = model(source.to(GetParam()), target.to(GetParam()), moved_masks);
    EXPECT_TRUE(close(logits, expected, 1e-4));

    expected.square().mean().backward();
    logits.square().mean().backward();
    const auto parameters = model->named_parameters();
    for (const auto& parameter : wide->named_parameters()) {
      EXPECT_TRUE(close(parameters[parameter.key()].grad(), parameter->grad(), 1e-4))
          << parameter.key();
    }
    const auto search = SearchOptions(1, 2, 5).beam_size(3).with_alignment(attends(model));
    const Generated best = model->generate(source.to(GetParam()), search, moved_masks);
    EXPECT_TRUE(close(best.scores, wide->generate(source, search, masks).scores, 1e-4));
  });
}

// A CUDA graph cannot capture such a copy. The meta device stands for any that is not the host.
TEST(PositionTables, AreNotCopiedFromTheHostAtEachCall) {
  static int host_tensors = 0;
  const auto count = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    for (const c10::IValue& input : call.inputs()) {
      host_tensors += input.isTensor() && input.toTensor().defined() && input.toTensor().is_cpu() &&
                      input.toTensor().dim() > 0;
    }
    return nullptr;
  };
  const auto host_tensors_in = [&](MultiheadAttention& module) {
    const at::Tensor x = at::empty({2, 5, 8}, at::kMeta);
    const at::CallbackHandle handle =
        at::addThreadLocalCallback(at::RecordFunctionCallback(count).needsInputs(true));
    try {
      module(x, x, x);
    } catch (const c10::Error& error) {
      // It has been given the buckets by then, and has no meta kernel in C++.
      EXPECT_TRUE(error.msg().starts_with("aten::index_select")) << error.msg();
    }
    at::removeCallback(handle);
    return std::exchange(host_tensors, 0);
  };
  for (const RelativePositions kind : {RelativePositions::kAlibi, RelativePositions::kBuckets}) {
    MultiheadAttention module(MultiheadAttentionOptions(8, 2).positions(kind));
    for (const at::Tensor& parameter : module->parameters()) {
      // What `to` does, which refuses this device.
      parameter.getIntrusivePtr()->shallow_copy_from(
          parameter.detach().to(at::kMeta).getIntrusivePtr());
    }
    {
      const c10::InferenceMode inference;
      EXPECT_GT(host_tensors_in(module), 0);
    }
    EXPECT_EQ(host_tensors_in(module), 0);
  }
}

}  // namespace
}  // namespace attnops::nn::test
