// What every torch::nn module does. EncoderDecoder holds one of each of the other modules.

#include <torch/serialize.h>

#include <sstream>
#include <string>

#include "attnops/nn/decoder_layer.h"
#include "fixtures.h"

namespace attnops::nn::test {
namespace {

using ModuleProtocolTest = Seeded;

TEST_F(ModuleProtocolTest, ACloneIsEqualAndIndependent) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model(small_layer().dropout(0.5))));
  model->eval();
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const at::Tensor expected = model(source, target);

  EncoderDecoder copy(std::dynamic_pointer_cast<EncoderDecoderImpl>(model->clone()));
  model = randomised(model);
  ASSERT_FALSE(close(model(source, target), expected));
  const at::Tensor logits = copy(source, target);
  EXPECT_TRUE(close(logits, expected));

  logits.sum().backward();
  for (const auto& parameter : copy->named_parameters()) {
    EXPECT_TRUE(parameter->grad().defined()) << parameter.key() << " is not the one in use";
  }
}

TEST_F(ModuleProtocolTest, LoadRestoresWhatSaveWrote) {
  EncoderDecoder saved(small_model());
  EncoderDecoder loaded(small_model());
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  ASSERT_FALSE(loaded(source, target).equal(saved(source, target)));

  std::stringstream file;
  torch::save(saved, file);
  torch::load(loaded, file);
  EXPECT_TRUE(close(loaded(source, target), saved(source, target), 1e-6));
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

}  // namespace
}  // namespace attnops::nn::test
