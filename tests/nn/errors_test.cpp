#include <functional>
#include <string>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "fixtures.h"

namespace attnops::nn::test {
namespace {

void expect_error(const std::function<void()>& action, const std::string& expected) {
  try {
    action();
    ADD_FAILURE() << "no error, instead of: " << expected;
  } catch (const c10::Error& error) {
    EXPECT_EQ(error.msg(), "attnops::nn::" + expected);
  }
}

TEST(ModuleErrors, BadOptionsAreNamed) {
  expect_error([] { MultiheadAttention(10, 4); },
               "MultiheadAttention: num_heads must divide embed_dim (10), got 4");
  expect_error([] { MultiheadAttention(8, 0); },
               "MultiheadAttention: num_heads must be positive, got 0");
  expect_error([] { MultiheadAttention(MultiheadAttentionOptions(8, 2).dropout(1.5)); },
               "MultiheadAttention: dropout must be from 0 to 1, got 1.5");
  expect_error([] { EncoderLayer(small_layer().dim_feedforward(-1)); },
               "EncoderLayer: dim_feedforward must be positive, got -1");
  expect_error([] { DecoderLayer(small_layer().embed_dim(0)); },
               "DecoderLayer: embed_dim must be positive, got 0");
  expect_error([] { Encoder(StackOptions(small_layer(), 0)); },
               "Encoder: num_layers must be positive, got 0");
  expect_error([] { EncoderDecoder(small_model().target_vocab_size(0)); },
               "EncoderDecoder: target_vocab_size must be positive, got 0");
}

TEST(ModuleErrors, BadFeaturesAreNamed) {
  MultiheadAttention module(8, 2);
  const at::Tensor x = at::zeros({2, 3, 8});
  const std::string name = "MultiheadAttention: ";
  expect_error([&] { module(x[0], x, x); },
               name + "query must be (batch, length, embed_dim), got shape [3, 8]");
  expect_error([&] { module(x, at::Tensor(), x); },
               name + "key must be (batch, length, embed_dim), got an undefined tensor");
  expect_error([&] { module(x, x, x.narrow(2, 0, 5)); },
               name + "value's last size must be embed_dim (8), got shape [2, 3, 5]");
  expect_error([&] { module(x, x.narrow(0, 0, 1), x); },
               name + "key must have the batch size of query (2), got shape [1, 3, 8]");
  expect_error([&] { module(x, x, x.narrow(1, 0, 2)); },
               name + "value must have the length of key (3), got shape [2, 2, 8]");
  expect_error([&] { module(x.to(at::kDouble), x, x); },
               name + "query must have the parameters' dtype (Float), got Double");
  expect_error([&] { module(x.to(at::kMeta), x, x); },
               name + "query must be on the device of the parameters (cpu), got meta");
}

TEST(ModuleErrors, BadLengthsAreNamedAsTheCallerGaveThem) {
  DecoderLayer layer(small_layer());
  const at::Tensor target = at::zeros({2, 3, kWidth});
  const at::Tensor memory = at::zeros({2, 4, kWidth});
  const auto expect_refused = [&](const at::Tensor& lengths, const std::string& rule) {
    expect_error([&] { layer(target, memory, SequenceMasks().source_lengths(lengths)); },
                 "DecoderLayer: source_lengths must " + rule);
  };
  expect_refused(at::tensor({4, 5}), "hold values from 0 to 4 (the padded length), got 5");
  expect_refused(at::tensor({-1, 2}), "hold values from 0 to 4 (the padded length), got -1");
  expect_refused(at::tensor({1, 2, 3}), "have the batch size of memory (2), got shape [3]");
  expect_refused(at::ones({2}), "be int32 or int64, got Float");
  expect_refused(at::ones({2, 4}, at::kBool), "be (batch), got shape [2, 4]");
}

TEST(ModuleErrors, BadTokensAreNamed) {
  EncoderDecoder model(small_model());
  const at::Tensor tokens = at::zeros({2, 3}, at::kLong);
  const std::string name = "EncoderDecoder: ";
  expect_error([&] { model(tokens + kSourceVocabulary, tokens); },
               name + "source must hold values from 0 to 10 (the vocabulary's last token), got 11");
  expect_error([&] { model(tokens, tokens - 1); },
               name + "target must hold values from 0 to 12 (the vocabulary's last token), got -1");
  expect_error([&] { model(tokens.to(at::kFloat), tokens); },
               name + "source must be int32 or int64, got Float");
  expect_error([&] { model->encode(tokens[0]); },
               name + "source must be (batch, length), got shape [3]");
  expect_error([&] { model(tokens, tokens.narrow(0, 0, 1)); },
               name + "target must have the batch size of source (2), got shape [1, 3]");
}

}  // namespace
}  // namespace attnops::nn::test
