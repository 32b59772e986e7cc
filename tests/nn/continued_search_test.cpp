// `generate` from a cache.

#include <ATen/CPUGeneratorImpl.h>

#include <stdexcept>

#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using ContinuedSearchTest = Seeded;
using Texts = std::vector<at::Tensor>;

/// Greedy, a beam, and samples. Many end tokens make the prompts end at different steps, and the
/// rules read the history.
std::vector<std::function<GenerationOptions()>> kinds_of_search() {
  const auto plain = [] {
    return GenerationOptions(5).end_tokens({2, 5, 7}).rules(
        TokenRules().repetition_penalty(1.7).no_repeat_ngram_size(2));
  };
  const auto sampled = [=](int64_t outputs) {
    return plain().num_outputs(outputs).sampling(
        SamplingOptions().generator(at::make_generator<at::CPUGeneratorImpl>(3)));
  };
  return {plain, [=] { return plain().beam_size(3).num_outputs(2).length_penalty(0.6); },
          [=] { return sampled(1); }, [=] { return sampled(3); }};
}

/// Two turns of each kind of search give what `from_scratch` gives on the whole texts, and leave
/// the cache with all of them. last_logits(cache, tokens) steps, and formula(sample, text) does
/// not.
template <typename Holder, typename Cache, typename FromScratch, typename Last, typename Formula>
void expect_turns_are_right(Holder& model, const Cache& empty, const FromScratch& from_scratch,
                            const Last& last_logits, const Formula& formula) {
  for (const auto& options : kinds_of_search()) {
    Cache cache = empty;
    Texts texts(kBatch, at::empty({0}, at::kLong));
    for (int turn = 0; turn < 2; ++turn) {
      const at::Tensor prompts = random_target();
      const at::Tensor lengths = at::randint(1, kTargetLength + 1, {kBatch}, at::kLong);
      std::vector<int64_t> whole_lengths;
      for (int64_t sample = 0; sample < kBatch; ++sample) {
        texts[sample] = at::cat({texts[sample], unpadded(prompts, lengths, sample)});
        whole_lengths.push_back(texts[sample].numel());
      }
      const Hypotheses expected = from_scratch(at::pad_sequence(texts, /*batch_first=*/true),
                                               options(), at::tensor(whole_lengths));
      const Hypotheses found = model->generate(prompts, options(), cache, lengths);
      ASSERT_TRUE(found.tokens.equal(expected.tokens));
      ASSERT_TRUE(close(found.scores, expected.scores));

      const int64_t outputs = found.tokens.size(1);
      const at::Tensor next = at::full({kBatch * outputs, 1}, 4, at::kLong);
      Cache probe = cache;
      const at::Tensor logits = last_logits(probe, next);
      for (int64_t sample = 0; sample < kBatch; ++sample) {
        at::Tensor text;
        for (int64_t output = 0; output < outputs; ++output) {
          text = at::cat(
              {texts[sample], unpadded(found.tokens[sample], found.lengths[sample], output)});
          EXPECT_EQ(cache.lengths()[sample * outputs + output], text.numel());
          EXPECT_TRUE(close(logits[sample * outputs + output],
                            formula(sample, at::cat({text, next[0]}))[-1]));
        }
        texts[sample] = text;
      }
      cache.select(at::arange(kBatch) * outputs + outputs - 1);
    }
  }
}

TEST_F(ContinuedSearchTest, ALanguageModelGoesOnAsFromItsWholeText) {
  for_each_language_model([](LanguageModel model) {
    expect_turns_are_right(
        model, RaggedCache(kBatch),
        [&](const at::Tensor& prompts, const GenerationOptions& options,
            const at::Tensor& lengths) { return model->generate(prompts, options, lengths); },
        [&](RaggedCache& cache, const at::Tensor& tokens) { return model->step(tokens, cache); },
        [&](int64_t, const at::Tensor& text) { return reference::run(model, text); });
  });
}

TEST_F(ContinuedSearchTest, AnEncoderDecoderGoesOnAsFromItsWholeText) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const auto empty = model->make_cache(source);
    expect_turns_are_right(
        model, empty,
        [&](const at::Tensor& prompts, const GenerationOptions& options,
            const at::Tensor& lengths) {
          return search(*model->searchable(source), prompts, options, lengths);
        },
        [&](auto& cache, const at::Tensor& tokens) {
          return model->step(tokens, cache).output.squeeze(1);
        },
        [&](int64_t sample, const at::Tensor& text) {
          return reference::run(model, source[sample], text).output;
        });
  });
}

TEST_F(ContinuedSearchTest, AFailedSearchLeavesTheCacheAsItWas) {
  LanguageModel model =
      randomised(LanguageModel(LanguageModelOptions(kTargetVocabulary, small_layer())
                                   .num_layers(2)
                                   .positions(AbsolutePositions::kLearned)
                                   .max_length(16)));
  const at::Tensor history = random_target();
  const at::Tensor prompts = random_target().slice(1, 0, 2);
  RaggedCache cache(kBatch);
  model->step(history, cache);
  // Prompt 1 ends at once, and the search is stopped after its rows have left.
  const auto stop = [](at::Tensor& logits, const at::Tensor& rows, const at::Tensor& tokens) {
    if (tokens.size(1) == 3) {
      throw std::runtime_error("stop");
    }
    logits.select(1, 2).copy_(at::where(rows == 1, 100.0, -100.0));
  };
  for (const int64_t beam : {1, 3}) {
    const auto options = GenerationOptions(6).end_tokens({2}).beam_size(beam).logits_hook(stop);
    EXPECT_THROW(model->generate(prompts, options, cache), std::runtime_error);
  }
  expect_error(
      [&] { model->generate(prompts, GenerationOptions(10), cache); },
      "LanguageModel: a prompt and max_tokens must fit the learned positions (16), got 7 and 10");
  expect_error([&] { model->generate(prompts.slice(0, 1), GenerationOptions(1), cache); },
               "LanguageModel: prompts must have the cache's 3 rows, got shape [2, 2]");
  expect_error([&] { model->generate(prompts.slice(1, 2), GenerationOptions(1), cache); },
               "LanguageModel: each prompt's length must be positive, got 0");
  EXPECT_TRUE(
      close(model->step(prompts, cache), model(at::cat({history, prompts}, 1)).select(1, -1)));
}

TEST_F(ContinuedSearchTest, ACallbackCannotReachTheCache) {
  LanguageModel model = randomised(
      LanguageModel(LanguageModelOptions(kTargetVocabulary, small_layer()).num_layers(1)));
  const at::Tensor tokens = random_target();
  RaggedCache cache(kBatch);
  model->step(tokens, cache);
  const std::vector<std::function<void()>> uses{
      [&] { cache.append(RaggedCache(1)); },
      [&] { RaggedCache(1).append(cache); },
      [&] { cache.truncate(2); },
      [&] { cache.select(at::tensor({0})); },
      [&] { cache = RaggedCache(1); },
      [&] { RaggedCache(cache).lengths(); },
      [&] { model->step(tokens, cache); },
      [&] { model->generate(tokens, GenerationOptions(1), cache); }};
  for (const auto& use : uses) {
    const auto options = GenerationOptions(3).on_token([&](int64_t, int64_t, int64_t) { use(); });
    expect_error([&] { model->generate(tokens, options, cache); },
                 "RaggedCache: a cache must not be used while generate is filling it, got a use by "
                 "a callback");
  }
  EXPECT_TRUE(close(model->step(tokens, cache), model(tokens.repeat({1, 2})).select(1, -1)));
}

}  // namespace
}  // namespace attnops::nn::test
