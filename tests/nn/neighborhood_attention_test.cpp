// The module's own steps. tests/operators has the windows.
#include "attnops/nn/neighborhood_attention.h"

#include <torch/nn/modules/container/any.h>

#include "attnops/neighborhood.h"
#include "fixtures.h"

namespace attnops::nn::test {
namespace {

using NeighborhoodModule = Seeded;

NeighborhoodAttentionOptions every_grid_option() {
  return NeighborhoodAttentionOptions(8, 4, {3, 2})
      .window("clip")
      .stride({2, 1})
      .dilation({1, 2})
      .shift({0, 0})
      .is_causal({false, true})
      .relative_bias(true)
      .num_kv_heads(2)
      .bias(true)
      .dropout(0.5)
      .score("additive")
      .scale(0.7)
      .softcap(3.0);
}

TEST_F(NeighborhoodModule, ProjectsAndPassesEveryOptionOn) {
  NeighborhoodAttention module = randomised(NeighborhoodAttention(every_grid_option()));
  const at::Tensor x = at::randn({2, 5, 6, 8}, at::kDouble);
  const at::Tensor mask = at::rand({2, 5, 6}) > 0.2;
  const auto parameters = module->named_parameters();
  EXPECT_EQ(parameters.keys(),
            (std::vector<std::string>{"score_weight", "relative_bias", "qkv.weight", "qkv.bias",
                                      "proj.weight", "proj.bias"}));
  const at::Tensor heads =
      (x.matmul(parameters["qkv.weight"].t()) + parameters["qkv.bias"]).view({2, 5, 6, 8, 2});
  for (const bool is_training : {true, false}) {
    at::manual_seed(1);
    const at::Tensor attended =
        neighborhood_attention(heads.slice(3, 0, 4), heads.slice(3, 4, 6), heads.slice(3, 6),
                               NeighborhoodOptions({3, 2})
                                   .window("clip")
                                   .stride({2, 1})
                                   .dilation({1, 2})
                                   .is_causal({false, true})
                                   .relative_bias(parameters["relative_bias"])
                                   .key_mask(mask)
                                   .dropout_p(is_training ? 0.5 : 0)
                                   .enable_gqa(true)
                                   .score("additive")
                                   .score_weight(parameters["score_weight"])
                                   .scale(0.7)
                                   .softcap(3.0));
    module->train(is_training);
    at::manual_seed(1);
    EXPECT_TRUE(close(module(x, mask), attended.flatten(3).matmul(parameters["proj.weight"].t()) +
                                           parameters["proj.bias"]));
  }
}

TEST_F(NeighborhoodModule, ClonesAndWorksWithItsDefaultArgument) {
  NeighborhoodAttention module = randomised(NeighborhoodAttention(every_grid_option().dropout(0)));
  const at::Tensor x = at::randn({1, 4, 3, 8}, at::kDouble);
  EXPECT_TRUE(close(torch::nn::AnyModule(module).clone().forward(x), module(x), 0));
}

TEST_F(NeighborhoodModule, RefusesBadInputsAndChangesThatItWouldIgnore) {
  EXPECT_THROW(NeighborhoodAttention(every_grid_option().shift({1, 0})), c10::Error);
  NeighborhoodAttention module(NeighborhoodAttentionOptions(8, 2, {3}));
  EXPECT_THROW(module(at::ones({1, 8, 5})), c10::Error);
  module->options.relative_bias(true);
  expect_error([&] { module(at::ones({1, 5, 8})); },
               "NeighborhoodAttention: the option relative_bias shaped this module's parts, so it "
               "must stay false, got true. Build a new module");
}

}  // namespace
}  // namespace attnops::nn::test
