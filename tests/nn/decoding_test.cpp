// Caches and search, for both kinds of encoder-decoder.

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>
#include <future>
#include <limits>
#include <set>

#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using DecodingTest = Seeded;

constexpr int64_t kStart = 1;

DecoderCache cache_for(EncoderDecoder& model, const at::Tensor& source, int64_t beams) {
  return model->make_cache(source, kTargetLength, ragged_masks(), beams);
}

RecurrentCache cache_for(RecurrentEncoderDecoder& model, const at::Tensor& source, int64_t beams) {
  return model->make_cache(source, ragged_masks(), beams);
}

at::Tensor ragged_source(const at::Tensor& source, int64_t sample) {
  return unpadded(source, ragged_masks().source_lengths(), sample);
}

/// The decoder's inputs for these outputs.
at::Tensor after_start(const at::Tensor& outputs) {
  return at::constant_pad_nd(outputs, {1, -1}, kStart);
}

TEST_F(DecodingTest, CachedStepsEqualTheFullPass) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    auto cache = cache_for(model, source, /*beams=*/1);
    std::vector<at::Tensor> logits;
    for (const at::Tensor& tokens : target.split_with_sizes({1, 3, 1}, 1)) {
      logits.push_back(model->step(tokens, cache).output);
    }
    EXPECT_FALSE(logits[0].requires_grad());
    EXPECT_TRUE(close(at::cat(logits, 1),
                      model(source, target, ragged_masks().target_lengths(at::Tensor()))));
  });
}

TEST_F(DecodingTest, ACopyOfACacheIsIndependent) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    auto original = cache_for(model, source, /*beams=*/1);
    model->step(target.slice(1, 0, 2), original);
    auto copy = original;
    model->step(target.slice(1, 2, 4), copy);
    model->step(random_target().slice(1, 0, 3), original);
    EXPECT_TRUE(
        close(model->step(target.slice(1, 4), copy).output,
              model(source, target, ragged_masks().target_lengths(at::Tensor())).slice(1, 4)));
  });
}

TEST_F(DecodingTest, WideFloat32LayersGiveTheFloat64LogitsWithoutGradients) {
  for (const bool has_bias : {false, true}) {
    const auto layer = LayerOptions(256, 4).dim_feedforward(256).dropout(0).bias(has_bias);
    EncoderDecoder model(
        EncoderDecoderOptions(300, 300, layer).num_encoder_layers(1).num_decoder_layers(1));
    const at::NoGradGuard no_grad;
    for (at::Tensor& parameter : model->parameters()) {
      parameter += 0.02 * at::randn_like(parameter);
    }
    const at::Tensor source = at::randint(300, {2, 5}, at::kLong);
    const at::Tensor target = at::randint(300, {2, 3}, at::kLong);
    const at::Tensor logits = model(source, target);
    DecoderCache cache = model->make_cache(source, /*capacity=*/1);
    const at::Tensor first = model->step(target.slice(1, 0, 1), cache).output;
    EXPECT_EQ(model(source.slice(0, 0, 0), target.slice(0, 0, 0)).size(0), 0);

    model->to(at::kDouble);
    const at::Tensor exact = model(source, target);
    EXPECT_LT((logits - exact).abs().max().item<double>(), 2e-5);
    EXPECT_LT((first - exact.slice(1, 0, 1)).abs().max().item<double>(), 2e-5);
  }
}

TEST_F(DecodingTest, ReorderedBeamsContinueFromTheirParents) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor target = at::cat({random_target(), random_target()});
    const at::Tensor parents = at::tensor({1, 0, 3, 3, 4, 5});
    auto cache = cache_for(model, source, /*beams=*/2);
    model->step(target.slice(1, 0, 2), cache);
    cache.reorder(parents);
    const Attended rest = model->step(target.slice(1, 2), cache, attends(model));

    const at::Tensor whole =
        at::cat({target.slice(1, 0, 2).index_select(0, parents), target.slice(1, 2)}, 1);
    for (int64_t row = 0; row < whole.size(0); ++row) {
      const Attended expected = reference::run(model, ragged_source(source, row / 2), whole[row]);
      EXPECT_TRUE(close(rest.output[row], expected.output.slice(0, 2)));
      if (attends(model)) {
        EXPECT_TRUE(close(rest.weights[row].slice(1, 0, expected.weights.size(1)),
                          expected.weights.slice(0, 2)));
      }
    }
  });
}

TEST_F(DecodingTest, TheShortGenerateTakesEveryOptionOfASearch) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    std::vector<std::vector<int64_t>> streamed(kBatch);
    const auto choose = [&](auto options) {
      const auto generator = at::make_generator<at::CPUGeneratorImpl>(7);
      return options.sampling(SamplingOptions().temperature(2).generator(generator))
          .rules(TokenRules().no_repeat_ngram_size(1))
          .logits_hook([](at::Tensor& logits, const at::Tensor&, const at::Tensor&) {
            logits.select(1, 0).fill_(-INFINITY);
          });
    };
    const Generated drawn =
        model->generate(source, choose(SearchOptions(kStart, std::nullopt, 6))
                                    .on_token([&](int64_t sample, int64_t, int64_t token) {
                                      streamed[sample].push_back(token);
                                    }));
    const Hypotheses expected =
        search(*model->searchable(source), at::full({kBatch, 1}, kStart, at::kLong),
               choose(GenerationOptions(6)));
    EXPECT_TRUE(drawn.tokens.equal(expected.tokens.squeeze(1)));
    EXPECT_FALSE(
        drawn.tokens.equal(model->generate(source, SearchOptions(kStart, std::nullopt, 6)).tokens));
    for (int64_t sample = 0; sample < kBatch; ++sample) {
      EXPECT_TRUE(drawn.tokens[sample].equal(at::tensor(streamed[sample])));
      std::set<int64_t> seen(streamed[sample].begin(), streamed[sample].end());
      seen.insert({0, kStart});
      EXPECT_EQ(seen.size(), 8);
    }
  });
}

TEST_F(DecodingTest, ThreadsShareAModelInEvaluation) {
  for_each_model([](auto model) {
    model->to(at::kFloat);
    pack_weights(*model);
    const auto run = [&](const at::Tensor& source) {
      const auto search = SearchOptions(kStart, std::nullopt, 4).beam_size(2);
      const Generated best = model->generate(source, search, ragged_masks());
      return at::cat({best.scores, model(source, best.tokens).flatten()});
    };
    // They come first, so that they also share what a model sets up in its first call.
    std::vector<std::pair<at::Tensor, std::future<at::Tensor>>> calls;
    for (int thread = 0; thread < 4; ++thread) {
      const at::Tensor source = random_source();
      calls.emplace_back(source, std::async(std::launch::async, run, source));
    }
    for (auto& [source, result] : calls) {
      const at::Tensor shared = result.get();
      EXPECT_TRUE(close(shared, run(source), 1e-5));
    }
  });
}

TEST_F(DecodingTest, GreedySearchTakesTheLikeliestTokenAtEachStep) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const Generated best = model->generate(
        source, SearchOptions(kStart, std::nullopt, 6).with_alignment(attends(model)),
        ragged_masks());
    EXPECT_TRUE(best.lengths.equal(at::full({kBatch}, 6, at::kLong)));
    for (int64_t sample = 0; sample < kBatch; ++sample) {
      const Attended expected =
          reference::run(model, ragged_source(source, sample), after_start(best.tokens[sample]));
      EXPECT_TRUE(best.tokens[sample].equal(expected.output.argmax(1)));
      EXPECT_TRUE(close(best.scores[sample], expected.output.log_softmax(1).amax(1).sum()));
      if (attends(model)) {
        const int64_t padding = kSourceLength - expected.weights.size(1);
        EXPECT_TRUE(
            close(best.alignment[sample], at::constant_pad_nd(expected.weights, {0, padding})));
      }
    }
  });
}

constexpr int64_t kTinyVocabulary = 3;
constexpr int64_t kEnd = 2;
constexpr int64_t kLongest = 4;
constexpr int64_t kAllOutputs = 81;

struct Best {
  at::Tensor tokens;
  double score = -std::numeric_limits<double>::infinity();
};

template <typename Holder>
Best exhaustive_best(const Holder& model, const at::Tensor& source, double length_penalty) {
  const at::Tensor each = at::arange(kTinyVocabulary);
  Best best;
  for (const at::Tensor& output : at::cartesian_prod({each, each, each, each}).unbind()) {
    const at::Tensor is_end = output == kEnd;
    const int64_t length =
        is_end.any().item<bool>() ? is_end.nonzero()[0].item<int64_t>() + 1 : kLongest;
    const at::Tensor tokens = output.slice(0, 0, length);
    const at::Tensor logits = reference::run(model, source, after_start(tokens)).output;
    const double score = logits.log_softmax(1).gather(1, tokens.unsqueeze(1)).sum().item<double>() /
                         std::pow(length, length_penalty);
    if (score > best.score) {
      best = {tokens, score};
    }
  }
  return best;
}

template <typename Holder>
void expect_wide_beam_finds_the_best(Holder model) {
  const at::NoGradGuard no_grad;
  int beats_greedy = 0;
  for (const double penalty : {0.0, 0.7, 2.0}) {
    randomised(model)->named_parameters()["output.weight"].mul_(3);
    const at::Tensor source = random_source();
    auto search =
        SearchOptions(kStart, kEnd, kLongest).length_penalty(penalty).with_alignment(true);
    const Generated greedy = model->generate(source, search, ragged_masks());
    const Generated found = model->generate(source, search.beam_size(kAllOutputs), ragged_masks());
    for (int64_t sample = 0; sample < kBatch; ++sample) {
      const at::Tensor own_source = ragged_source(source, sample);
      const Best best = exhaustive_best(model, own_source, penalty);
      const int64_t length = best.tokens.size(0);
      const int64_t padding = found.tokens.size(1) - length;
      ASSERT_EQ(found.lengths[sample].item<int64_t>(), length);
      EXPECT_TRUE(found.tokens[sample].equal(at::constant_pad_nd(best.tokens, {0, padding}, kEnd)));
      EXPECT_NEAR(found.scores[sample].item<double>(), best.score, 1e-10);
      const at::Tensor weights =
          reference::run(model, own_source, after_start(best.tokens)).weights;
      EXPECT_TRUE(
          close(found.alignment[sample],
                at::constant_pad_nd(weights, {0, kSourceLength - weights.size(1), 0, padding})));
      beats_greedy += best.score > greedy.scores[sample].item<double>() + 1e-6 ? 1 : 0;
    }
  }
  EXPECT_GT(beats_greedy, 0) << "these cases cannot tell a beam from greedy search";
}

TEST_F(DecodingTest, AWideBeamFindsTheExhaustiveBest) {
  expect_wide_beam_finds_the_best(EncoderDecoder(small_model()
                                                     .target_vocab_size(kTinyVocabulary)
                                                     .num_encoder_layers(1)
                                                     .num_decoder_layers(2)));
  expect_wide_beam_finds_the_best(
      RecurrentEncoderDecoder(small_recurrent_model().target_vocab_size(kTinyVocabulary)));
}

TEST_F(DecodingTest, AnEndedOutputThatLeavesTheBeamCanStillWin) {
  RecurrentEncoderDecoder model(small_recurrent_model().target_vocab_size(kTinyVocabulary));
  // With these odds at every step, four outputs of two tokens beat ending at once, and none of four
  // tokens does.
  model->named_parameters()["output.weight"].detach().zero_();
  model->named_parameters()["output.bias"].detach().copy_(at::tensor({0.45, 0.45, 0.1}).log());
  const Generated best =
      model->generate(random_source(), SearchOptions(kStart, kEnd, 4).beam_size(3));
  EXPECT_TRUE(best.tokens.equal(at::full({kBatch, 1}, kEnd, at::kLong)));
  EXPECT_TRUE(close(best.scores, at::full({kBatch}, std::log(0.1)), 1e-6));
}

TEST_F(DecodingTest, ASourceGetsTheSameOutputAloneAsInAPaddedBatch) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const auto search = SearchOptions(kStart, kEnd, 6).beam_size(3).length_penalty(1.0);
    const at::Tensor is_real =
        at::arange(kSourceLength) < ragged_masks().source_lengths().unsqueeze(1);
    const Generated batch = model->generate(source, search, SequenceMasks().source_mask(is_real));
    for (int64_t sample = 0; sample < kBatch; ++sample) {
      const Generated alone = model->generate(ragged_source(source, sample).unsqueeze(0), search);
      EXPECT_TRUE(unpadded(batch.tokens, batch.lengths, sample).equal(alone.tokens[0]));
      EXPECT_TRUE(close(batch.scores[sample], alone.scores[0]));
    }
  });
}

TEST_F(DecodingTest, SearchesEmptyBatchesAndSources) {
  for_each_model([](auto model) {
    const auto search = SearchOptions(kStart, kEnd, 3).beam_size(2).with_alignment(attends(model));
    const Generated none = model->generate(at::zeros({0, 4}, at::kLong), search);
    EXPECT_EQ(none.tokens.sizes(), at::IntArrayRef({0, 0}));
    const Generated from_nothing = model->generate(at::zeros({2, 0}, at::kLong), search);
    EXPECT_TRUE(from_nothing.scores.isfinite().all().item<bool>());
  });
}

}  // namespace
}  // namespace attnops::nn::test
