#include <string>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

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
               name + "query must be (batch, length, features), got shape [3, 8]");
  expect_error([&] { module(x, at::Tensor(), x); },
               name + "key must be (batch, length, features), got an undefined tensor");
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

TEST(ModuleErrors, BadAttentionChoicesAreNamed) {
  using enum RelativePositions;
  const auto plain = [] { return MultiheadAttentionOptions(12, 4); };
  const auto expect_refused = [](const MultiheadAttentionOptions& options, const char* message) {
    expect_error([&] { MultiheadAttention{options}; },
                 std::string("MultiheadAttention: ") + message);
  };
  expect_refused(plain().num_kv_heads(3), "num_kv_heads must divide num_heads (4), got 3");
  expect_refused(plain().kdim(0), "kdim must be positive, got 0");
  expect_refused(plain().score("sum"), R"(score must be "dot", "cosine" or "additive", got "sum")");
  expect_refused(plain().window_left(-1), "window_left must not be negative, got -1");
  expect_refused(plain().positions(kRotary), "rotary positions need an even head_dim, got 3");
  expect_refused(plain().positions(RelativePositionOptions(kBuckets).max_distance(8)),
                 "max_distance must be from 9 to 1048576, got 8");
  expect_error([] { EncoderDecoder(small_model().share_embeddings(true)); },
               "EncoderDecoder: share_embeddings needs source_vocab_size to equal "
               "target_vocab_size (13), got 11");
  expect_error([] { RecurrentEncoderDecoder(small_recurrent_model().hidden_size(5)); },
               "RecurrentEncoderDecoder: hidden_size must be positive and even, got 5");
}

TEST(ModuleErrors, BadMasksAreNamed) {
  MultiheadAttention module(8, 2);
  const at::Tensor x = at::zeros({2, 3, 8});
  const auto expect_refused = [&](const AttentionMasks& masks, const std::string& message) {
    expect_error([&] { module(x, x, x, masks); }, "MultiheadAttention: " + message);
  };
  expect_refused(AttentionMasks().key_mask(at::ones({2, 3})),
                 "key_mask must be bool, true at real positions, got Float");
  expect_refused(AttentionMasks().key_mask(at::ones({2, 4}, at::kBool)),
                 "key_mask must have the length of key (3), got shape [2, 4]");
  expect_refused(AttentionMasks().attn_mask(at::ones({2, 3, 3})),
                 "attn_mask must have rank 2 or 4 and broadcast to (batch, heads, queries, keys) = "
                 "[2, 2, 3, 3], got shape [2, 3, 3]");
}

TEST(ModuleErrors, BadSearchesAreNamed) {
  EncoderDecoder model(
      small_model(small_layer().dropout(0.1)).positions(AbsolutePositions::kLearned).max_length(8));
  const auto expect_refused = [&](const SearchOptions& search, const std::string& message) {
    expect_error([&] { model->generate(random_source(), search); }, "EncoderDecoder: " + message);
  };
  expect_refused({0, 0, 4},
                 "generate needs dropout to be off, got training mode: call eval() first");
  model->eval();
  const auto searchable = model->searchable(random_source());
  model->train();
  EXPECT_THROW(search(*searchable, random_target(), GenerationOptions(1)), c10::Error);
  model->eval();
  expect_refused({13, 0, 4}, "start_token must be from 0 to 12, got 13");
  expect_refused({0, -1, 4}, "end_token must be from 0 to 12, got -1");
  expect_refused({0, 0, 0}, "max_length must be from 1 to 1048576, got 0");
  expect_refused({0, 0, 9}, "max_length must be within the learned positions (8), got 9");
  expect_refused(SearchOptions(0, 0, 4).beam_size(0), "beam_size must be from 1 to 65536, got 0");

  expect_refused(SearchOptions(0, 0, 4).length_penalty(7),
                 "length_penalty must be from 0 to 6, got 7");

  RecurrentEncoderDecoder fixed(small_recurrent_model().score(std::nullopt));
  expect_error(
      [&] { fixed->generate(random_source(), SearchOptions(0, 0, 4).with_alignment(true)); },
      "RecurrentEncoderDecoder: an alignment needs a score, got a model with a fixed context");
}

TEST(ModuleErrors, MisusedCachesAreNamed) {
  EncoderDecoder model(small_model());
  DecoderCache cache = model->make_cache(random_source(), /*capacity=*/2, {}, /*beams=*/2);
  const at::Tensor tokens = at::zeros({2 * kBatch, 3}, at::kLong);
  model->step(tokens, cache);
  expect_error([&] { model->step(tokens.slice(0, 1), cache); },
               "EncoderDecoder: target must have the cache's 6 rows, got shape [5, 3]");
  expect_error([&] { cache.reorder(at::arange(5)); },
               "RaggedCache: rows must have the cache's 6 rows, got shape [5]");
  expect_error([&] { cache.truncate(-1); }, "RaggedCache: length must not be negative, got -1");
  expect_error([&] { cache.truncate(at::tensor({0, 1, 2, 3, 4, 0})); },
               "RaggedCache: lengths[4] must be from 0 to 3 (that row's length), got 4");
  expect_error([&] { cache.append(RaggedCache(1)); },
               "RaggedCache: other must be a cache for the same module, with 3 layers of memory, "
               "got 0");
  EncoderDecoder narrower(small_model(small_layer().num_kv_heads(1)));
  expect_error([&] { cache.append(narrower->make_cache(random_source())); },
               "RaggedCache: other must be a cache for the same module, whose memory has 3 vectors "
               "of size 5 in Float on cpu, got 1 vectors of size 5 in Float on cpu");
  expect_error(
      [&] { narrower->step(tokens, cache); },
      "EncoderDecoder: cache must have been filled by this module, as it is now: layer 0 "
      "stores 2 vectors of size 5 in Float on cpu, got 6 vectors of size 5 in Float on cpu");
  expect_error([&] { model->encoder->step(at::zeros({6, 1, kWidth}), cache); },
               "Encoder: cache must hold a source's memory for 0 layers, got 3");
  EXPECT_EQ(cache.lengths(), std::vector<int64_t>(6, 3));
  DecoderCache empty;
  expect_error([&] { model->step(tokens.slice(0, 0, 0), empty); },
               "EncoderDecoder: cache must come from this module's make_cache, with a source's "
               "memory for 3 layers, got 0");
  expect_error([&] { model->make_cache(random_source(), -1); },
               "Decoder: capacity must be from 0 to 1048576, got -1");
}

}  // namespace
}  // namespace attnops::nn::test
