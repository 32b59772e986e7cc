// LanguageModel and its cache, and the encoder's masks and sources that came with it.

#include "attnops/nn/encoder_layer.h"
#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using LanguageModelTest = Seeded;

TEST_F(LanguageModelTest, FollowsTheFormula) {
  for_each_language_model([](LanguageModel model) {
    const at::Tensor lengths = ragged_masks().target_lengths();
    const at::Tensor tokens =
        random_target().where(at::arange(kTargetLength) < lengths.unsqueeze(1), -1);
    expect_follows_formula(*model, {}, model(tokens, lengths), lengths, [&](int64_t sample) {
      return reference::run(model, unpadded(tokens, lengths, sample));
    });
  });
}

TEST_F(LanguageModelTest, RowsOfMixedLengthsGrowForkAndLeave) {
  for_each_language_model([](LanguageModel model) {
    RaggedCache cache(kBatch);
    std::vector<at::Tensor> texts(kBatch, at::empty({0}, at::kLong));
    const auto extend = [&](const std::vector<int64_t>& counts) {
      const at::Tensor lengths = at::tensor(counts);
      const at::Tensor tokens =
          at::randint(kTargetVocabulary, {std::ssize(counts), std::ranges::max(counts)}, at::kInt);
      const at::Tensor logits = model->step(tokens, cache, lengths);
      for (int64_t row = 0; row < std::ssize(texts); ++row) {
        texts[row] = at::cat({texts[row], unpadded(tokens, lengths, row)});
        EXPECT_EQ(cache.lengths()[row], texts[row].numel());
        EXPECT_TRUE(close(logits[row], model(texts[row].unsqueeze(0))[0][-1]));
      }
    };
    const auto select = [&](const std::vector<int64_t>& rows) {
      cache.select(at::tensor(rows));
      std::vector<at::Tensor> chosen(rows.size());
      std::ranges::transform(rows, chosen.begin(), [&](int64_t row) { return texts[row]; });
      texts = chosen;
    };
    extend({3, 1, 5});
    select({2, 0, 2, 2, 1});
    extend({1, 1, 1, 1, 1});
    select({4, 3});
    extend({70, 2});  // past the first capacity, and past what is copied row by row
    select({0, 1, 0});
    extend({1, 2, 1});
  });
}

TEST_F(LanguageModelTest, GenerateReadsLongPromptsOfMixedLengthsAsAStepDoes) {
  LanguageModel model = randomised(LanguageModel(
      LanguageModelOptions(kTargetVocabulary, layer_variants()[3].second).num_layers(2)));
  const at::Tensor prompts = at::randint(kTargetVocabulary, {4, 2100}, at::kInt);
  for (const at::Tensor& lengths : {at::tensor({1, 1024, 1025, 2050}, at::kInt), at::Tensor()}) {
    RaggedCache cache(4);
    const auto [scores, tokens] = model->step(prompts, cache, lengths).log_softmax(1).max(1);
    const Hypotheses found = model->generate(prompts, GenerationOptions(1), lengths);
    EXPECT_TRUE(found.tokens.flatten().equal(tokens));
    EXPECT_TRUE(close(found.scores.flatten(), scores));
  }
  EXPECT_EQ(model->generate(prompts.slice(0, 0, 0), GenerationOptions(1)).tokens.size(0), 0);
  expect_error([&] { model->generate(prompts, GenerationOptions(1), at::tensor({0, 1, 2, 3})); },
               "search: each prompt's length must be positive, got 0");
}

TEST_F(LanguageModelTest, ACopyOfACacheIsIndependent) {
  LanguageModel model = randomised(
      LanguageModel(LanguageModelOptions(kTargetVocabulary, small_layer()).num_layers(2)));
  const at::Tensor tokens = at::randint(kTargetVocabulary, {2, 8}, at::kLong);
  RaggedCache original(2);
  model->step(tokens.slice(1, 0, 6), original);
  RaggedCache copy = original;
  RaggedCache assigned(0);
  assigned = original;
  for (RaggedCache* cache : {&copy, &assigned}) {
    model->step(tokens.slice(1, 6, 7), *cache);
    model->step(tokens.slice(1, 0, 6), original);
    EXPECT_EQ(cache->lengths(), std::vector<int64_t>({7, 7}));
    EXPECT_TRUE(close(model->step(tokens.slice(1, 7), *cache), model(tokens).select(1, -1)));
  }
}

TEST_F(LanguageModelTest, APromptGetsTheSameOutputsAloneAsInABatch) {
  for_each_language_model([](LanguageModel model) {
    const at::Tensor prompts = random_target();
    const at::Tensor lengths = ragged_masks().target_lengths();
    const auto options = GenerationOptions(5).end_tokens({2, 7}).beam_size(3).num_outputs(2);
    const Hypotheses batch = model->generate(prompts, options, lengths);
    for (int64_t sample = 0; sample < kBatch; ++sample) {
      const at::Tensor prompt = unpadded(prompts, lengths, sample);
      const Hypotheses alone = model->generate(prompt.unsqueeze(0), options);
      EXPECT_TRUE(batch.tokens[sample].slice(1, 0, alone.tokens.size(2)).equal(alone.tokens[0]));
      const at::Tensor best = unpadded(alone.tokens[0], alone.lengths[0], 0);
      const at::Tensor logits =
          reference::run(model, at::cat({prompt, best})).slice(0, prompt.numel() - 1, -1);
      EXPECT_TRUE(
          close(batch.scores[sample][0], logits.log_softmax(1).gather(1, best.unsqueeze(1)).sum()));
    }
    EXPECT_EQ(model->generate(prompts.slice(0, 0, 0), options).tokens.sizes(),
              at::IntArrayRef({0, 2, 0}));
  });
}

TEST_F(LanguageModelTest, FaultsAreNamedAndLeaveTheCacheAsItWas) {
  LanguageModel model(LanguageModelOptions(kTargetVocabulary, small_layer())
                          .num_layers(1)
                          .positions(AbsolutePositions::kLearned)
                          .max_length(6));
  RaggedCache cache(kBatch);
  const at::Tensor tokens = random_target();
  model->step(tokens, cache);
  expect_error(
      [&] { model->step(tokens, cache); },
      "PositionEmbedding: learned positions must end within max_length (6), got 10 positions");
  expect_error([&] { model->step(tokens.slice(0, 1), cache); },
               "LanguageModel: tokens must have the cache's 3 rows, got shape [2, 5]");
  expect_error([&] { model->step(tokens, cache, at::tensor({1, 0, 1})); },
               "LanguageModel: each row must have from 1 to 5 tokens (the padded length), got 0");
  expect_error(
      [&] { model->step(at::full({kBatch, 1}, 13, at::kLong), cache); },
      "LanguageModel: tokens must hold values from 0 to 12 (the vocabulary's last token), got 13");
  expect_error([&] { cache.select(at::tensor({3})); },
               "RaggedCache: rows must hold values from 0 to 2 (the last row), got 3");
  expect_error(
      [&] { model->generate(tokens, GenerationOptions(3)); },
      "LanguageModel: a prompt and max_tokens must fit the learned positions (6), got 5 and 3");
  model->to(at::kDouble);
  EXPECT_THROW(model->step(tokens.slice(1, 0, 1), cache), c10::Error);
  EXPECT_EQ(cache.lengths(), std::vector<int64_t>(kBatch, kTargetLength));
  model->options.num_layers(2);
  EXPECT_THROW(model(tokens), c10::Error);
}

TEST_F(LanguageModelTest, ItsParametersKeepTheirNames) {
  const LanguageModel model(LanguageModelOptions(5, small_layer().bias(false))
                                .num_layers(1)
                                .positions(AbsolutePositions::kLearned));
  std::string names;
  for (const auto& parameter : model->named_parameters()) {
    names += parameter->defined() ? parameter.key() + " " : "";
  }
  EXPECT_EQ(names,
            "embedding.weight positions.weight stack.layers.0.self_attn.in_proj_weight "
            "stack.layers.0.self_attn.out_proj.weight stack.layers.0.linear1.weight "
            "stack.layers.0.linear2.weight stack.layers.0.norm1.weight stack.layers.0.norm2.weight "
            "stack.norm.weight output.weight ");
}

TEST_F(LanguageModelTest, AnEncoderTakesACausalFlagAndABias) {
  Encoder encoder = randomised(Encoder(StackOptions(small_layer(), 1).final_norm(false)));
  const reference::Weights weights = reference::Weights(*encoder).child("layers.0");
  const at::Tensor lengths = ragged_masks().source_lengths();
  for (const bool is_causal : {false, true}) {
    const at::Tensor source = random_features(kSourceLength);
    const at::Tensor bias =
        at::randn({kBatch, kHeads, kSourceLength, kSourceLength}, at::kDouble).requires_grad_();
    const at::Tensor output =
        encoder(source, ragged_masks().source_attn_mask(bias).source_is_causal(is_causal));
    expect_follows_formula(*encoder, {source, bias}, output, lengths, [&](int64_t sample) {
      const at::Tensor own = unpadded(source, lengths, sample);
      return reference::encoder_layer(
          weights, small_layer(), own, is_causal,
          bias[sample].slice(1, 0, own.size(0)).slice(2, 0, own.size(0)));
    });
  }
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const at::Tensor source = random_source();
  const at::Tensor earlier = at::ones({kSourceLength, kSourceLength}, at::kBool).tril();
  const at::Tensor causal = model->encode(source, SequenceMasks().source_is_causal(true));
  EXPECT_TRUE(close(causal, model->encode(source, SequenceMasks().source_attn_mask(earlier))));
  EXPECT_FALSE(close(causal, model->encode(source)));
  RecurrentEncoderDecoder recurrent{small_recurrent_model()};
  EXPECT_THROW(recurrent(source, source, SequenceMasks().source_is_causal(true)), c10::Error);
}

TEST_F(LanguageModelTest, VectorsAsASourceEqualTheTokensThatTheyEmbed) {
  const auto options = small_model().scale_embeddings(false);
  EncoderDecoder on_tokens = randomised(EncoderDecoder(options));
  EncoderDecoder on_vectors(
      EncoderDecoderOptions(options).source_vocab_size(0).source_dim(kSourceVocabulary));
  on_vectors->to(at::kDouble);
  for (auto& parameter : on_vectors->named_parameters()) {
    if (!parameter.key().starts_with("source_projection")) {
      parameter->detach().copy_(on_tokens->named_parameters()[parameter.key()]);
    }
  }
  on_vectors->source_projection->weight.detach().copy_(on_tokens->source_embedding->weight.t());
  on_vectors->source_projection->bias.detach().zero_();
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const at::Tensor is_real = at::rand({kBatch, kSourceLength}) < 0.7;
  const at::Tensor vectors =
      at::one_hot(source, kSourceVocabulary).to(at::kDouble).where(is_real.unsqueeze(2), NAN);
  const auto masks = SequenceMasks().source_mask(is_real);
  EXPECT_TRUE(close(on_vectors(vectors, target, masks), on_tokens(source, target, masks)));
  const auto search = SearchOptions(0, 1, 4).beam_size(2);
  EXPECT_TRUE(close(on_vectors->generate(vectors, search, masks).scores,
                    on_tokens->generate(source, search, masks).scores));
  expect_error([&] { on_vectors(vectors.slice(2, 1), target); },
               "EncoderDecoder: source's last size must be source_dim (11), got shape [3, 7, 10]");
}

}  // namespace
}  // namespace attnops::nn::test
