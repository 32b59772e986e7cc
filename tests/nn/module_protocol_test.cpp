// What every torch::nn module does. EncoderDecoder holds one of each of the other modules.

#include <torch/serialize.h>

#include <sstream>
#include <string>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/state_dict.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using ModuleProtocolTest = Seeded;

TEST_F(ModuleProtocolTest, ACloneIsEqualAndIndependent) {
  for_each_model([]<typename Holder>(Holder model) {
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const at::Tensor expected = model(source, target);

    Holder copy(std::dynamic_pointer_cast<typename Holder::Impl>(model->clone()));
    ASSERT_FALSE(close(randomised(model)(source, target), expected));
    const at::Tensor logits = copy(source, target);
    EXPECT_TRUE(close(logits, expected));

    logits.sum().backward();
    for (const auto& parameter : copy->named_parameters()) {
      EXPECT_TRUE(parameter->grad().defined()) << parameter.key() << " is not the one in use";
    }
  });
}

TEST_F(ModuleProtocolTest, LoadRestoresWhatSaveWrote) {
  for_each_model([]<typename Holder>(Holder saved) {
    Holder loaded = randomised(Holder(saved->options));
    loaded->eval();
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    ASSERT_FALSE(close(loaded(source, target), saved(source, target)));

    std::stringstream file;
    torch::save(saved, file);
    torch::load(loaded, file);
    EXPECT_TRUE(close(loaded(source, target), saved(source, target)));
  });
}

TEST_F(ModuleProtocolTest, ParametersHaveTheNamesThatPythonGivesThem) {
  const std::vector<std::string> expected{
      "self_attn.in_proj_weight",
      "self_attn.in_proj_bias",
      "self_attn.out_proj.weight",
      "self_attn.out_proj.bias",
      "multihead_attn.in_proj_weight",
      "multihead_attn.in_proj_bias",
      "multihead_attn.out_proj.weight",
      "multihead_attn.out_proj.bias",
      "linear1.weight",
      "linear1.bias",
      "linear2.weight",
      "linear2.bias",
      "norm1.weight",
      "norm1.bias",
      "norm2.weight",
      "norm2.bias",
      "norm3.weight",
      "norm3.bias",
  };
  EXPECT_EQ(DecoderLayer(small_layer())->named_parameters().keys(), expected);
}

TEST_F(ModuleProtocolTest, PrintingShowsEachModuleWithItsOptions) {
  const std::string text = c10::str(EncoderDecoder(small_model(small_layer().dropout(0.25))));
  for (const char* expected : {
           "attnops::nn::EncoderDecoder(source_vocab_size=11, target_vocab_size=13)",
           "(encoder): attnops::nn::Encoder(num_layers=2)",
           "(decoder): attnops::nn::Decoder(num_layers=3)",
           "(1): attnops::nn::EncoderLayer(embed_dim=15, num_heads=3, dim_feedforward=20, ",
           "(2): attnops::nn::DecoderLayer(embed_dim=15, num_heads=3, dim_feedforward=20, ",
           "dropout=0.25, norm_first=false)",
           "(self_attn): attnops::nn::MultiheadAttention(embed_dim=15, num_heads=3, dropout=0.25)",
       }) {
    EXPECT_NE(text.find(expected), std::string::npos) << expected << "\nis not in\n" << text;
  }
}

TEST_F(ModuleProtocolTest, PrintingShowsTheChoicesThatAreNotDefaults) {
  const std::string text = c10::str(EncoderLayer(layer_variants()[3].second));
  for (const char* expected : {"activation=silu, gated=true, num_kv_heads=2, head_dim=6",
                               "positions=rotary", "(norm1): RMSNorm(15, eps=1e-05)"}) {
    EXPECT_NE(text.find(expected), std::string::npos) << expected << "\nis not in\n" << text;
  }
}

TEST_F(ModuleProtocolTest, AStateDictLoadsWholeOrNotAtAll) {
  MultiheadAttention module(8, 2);
  StateDict weights{{"other.weight", at::ones({1})}};
  for (const auto& parameter : module->named_parameters()) {
    weights["mine." + parameter.key()] = at::full(parameter->sizes(), 3.0, at::kDouble);
  }
  StateDict faulty = weights;
  faulty.erase("mine.in_proj_bias");
  faulty["mine.out_proj.weight"] = at::ones({8, 7});
  faulty["mine.bias_k"] = at::ones({8});
  expect_error(
      [&] { load_state_dict(*module, faulty, "mine."); },
      "load_state_dict: mine.in_proj_bias is missing; mine.out_proj.weight must have shape "
      "[8, 8], got [8, 7]; mine.bias_k has no place in the module");
  for (const at::Tensor& parameter : module->parameters()) {
    EXPECT_FALSE(parameter.eq(3).any().item<bool>());
  }

  load_state_dict(*module, weights, "mine.");
  for (const at::Tensor& parameter : module->parameters()) {
    EXPECT_TRUE(parameter.eq(3).all().item<bool>());
    EXPECT_EQ(parameter.scalar_type(), at::kFloat);
  }
}

}  // namespace
}  // namespace attnops::nn::test
