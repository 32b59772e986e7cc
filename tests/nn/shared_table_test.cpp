#include <torch/serialize.h>

#include <sstream>

#include "attnops/nn/encoder_layer.h"
#include "attnops/optim/adamw.h"
#include "fixtures.h"

namespace attnops::nn::test {
namespace {

class SharedTableTest : public Seeded {
 protected:
  static Encoder make(bool is_shared) {
    const auto positions = RelativePositionOptions(RelativePositions::kBuckets).shared(is_shared);
    return randomised(Encoder(StackOptions(small_layer().positions(positions), 3)));
  }

  static const at::Tensor& table(const Encoder& stack, size_t layer) {
    return stack->layers->at<EncoderLayerImpl>(layer).self_attn->relative_bias;
  }

  /// After a step of training, by the members and by the names.
  bool stays_shared(Encoder& stack) const {
    const at::Tensor before = table(stack, 0).clone();
    optim::AdamW optimizer(stack->parameters(), /*lr=*/0.1);
    stack(x_.to(before.dtype())).sin().sum().backward();
    optimizer.step();
    const at::Tensor named = stack->named_parameters()["layers.2.self_attn.relative_bias"];
    return !table(stack, 0).equal(before) && table(stack, 2).equal(table(stack, 0)) &&
           named.equal(table(stack, 0));
  }

  static void load_from(const Encoder& source, Encoder& target) {
    std::stringstream file;
    torch::save(source, file);
    torch::load(target, file);
  }

  at::Tensor x_ = random_features(kSourceLength);
};

TEST_F(SharedTableTest, ItsGradientIsTheSumOfTheLayers) {
  Encoder shared = make(true);
  Encoder apart = make(false);
  load_from(shared, apart);
  shared->options.recompute(true);
  for (Encoder stack : {shared, apart}) {
    stack(x_).sin().sum().backward();
  }
  EXPECT_TRUE(close(table(shared, 0).grad(),
                    table(apart, 0).grad() + table(apart, 1).grad() + table(apart, 2).grad()));
  EXPECT_FALSE(table(apart, 1).is_alias_of(table(apart, 0)));
}

TEST_F(SharedTableTest, ItOutlastsMovingCloningAndLoading) {
  Encoder stack = make(true);
  EXPECT_TRUE(stays_shared(stack));
  Encoder copy(std::dynamic_pointer_cast<EncoderImpl>(stack->clone()));
  EXPECT_TRUE(stays_shared(copy));
  EXPECT_FALSE(table(copy, 2).equal(table(stack, 2)));
  load_from(copy, stack);
  EXPECT_TRUE(stack(x_).equal(copy(x_)));
  stack->to(at::kFloat);
  EXPECT_TRUE(stays_shared(stack));
}

TEST_F(SharedTableTest, ACheckpointWithATableForEachLayerOpensWhole) {
  Encoder apart = make(false);
  StateDict weights;
  for (const auto& parameter : apart->named_parameters()) {
    weights[parameter.key()] = *parameter;
  }
  const std::array<std::function<void(Encoder&)>, 3> ways{
      [&](Encoder& stack) { load_from(apart, stack); },
      [&](Encoder& stack) { load_state_dict(*stack, weights); },
      [&](Encoder& stack) { load_for_inference(*stack, stored_in(*apart)); }};
  for (const auto& load : ways) {
    Encoder stack = make(true);
    load(stack);
    EXPECT_TRUE(stack(x_).equal(apart(x_)));
    EXPECT_FALSE(stays_shared(stack));
    load_from(make(true), stack);
    EXPECT_TRUE(stays_shared(stack));
  }
}

}  // namespace
}  // namespace attnops::nn::test
