// The public search, on a model of a user's own and on the encoder-decoders.

#include <map>

#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using SearchTest = Seeded;

/// The next token depends on the last alone.
struct Chain : Searchable {
  explicit Chain(at::Tensor table) : logits(std::move(table)) {}

  Attended start(const at::Tensor& prompts, const at::Tensor& lengths, bool) override {
    return advance({}, prompts.gather(1, lengths.unsqueeze(1) - 1).squeeze(1), false);
  }
  Attended advance(const at::Tensor&, const at::Tensor& tokens, bool) override {
    batch_sizes.push_back(tokens.numel());
    return {logits.index_select(0, tokens), {}};
  }

  at::Tensor logits;
  std::vector<int64_t> batch_sizes;
};

at::Tensor column_of(const std::vector<int64_t>& tokens) {
  return at::tensor(tokens).unsqueeze(1);
}

TEST_F(SearchTest, TheNBestAreThoseOfAnExhaustiveSearch) {
  constexpr int64_t kLast = 2;
  for (const double penalty : {0.0, 1.5}) {
    Chain chain(at::randn({3, 3}, at::kDouble));
    const at::Tensor log_probs = chain.logits.log_softmax(1);
    std::map<double, std::vector<int64_t>, std::greater<>> all;
    const auto walk = [&](const auto& self, const std::vector<int64_t>& tokens,
                          double sum) -> void {
      if (tokens.size() == 3 || (!tokens.empty() && tokens.back() == kLast)) {
        all[sum / std::pow(tokens.size(), penalty)] = tokens;
        return;
      }
      for (int64_t next = 0; next < 3; ++next) {
        std::vector<int64_t> longer = tokens;
        longer.push_back(next);
        self(self, longer,
             sum + log_probs[tokens.empty() ? 0 : tokens.back()][next].item<double>());
      }
    };
    walk(walk, {}, 0);
    std::map<int64_t, std::vector<int64_t>> announced;
    const Hypotheses found = search(chain, column_of({0}),
                                    GenerationOptions(3)
                                        .end_tokens({kLast})
                                        .beam_size(27)
                                        .num_outputs(16)
                                        .length_penalty(penalty)
                                        .on_token([&](int64_t, int64_t output, int64_t token) {
                                          announced[output].push_back(token);
                                        }));
    int64_t rank = 0;
    for (const auto& [score, tokens] : all) {
      // Two orders of the same steps tie.
      while (found.scores[0][rank].item<double>() > score + 1e-9) {
        ++rank;
      }
      EXPECT_NEAR(found.scores[0][rank].item<double>(), score, 1e-9);
    }
    EXPECT_EQ(announced[0], all.begin()->second);
    for (const auto& [output, tokens] : announced) {
      EXPECT_TRUE(unpadded(found.tokens[0], found.lengths[0], output).equal(at::tensor(tokens)));
    }
    // There are only 15 outputs.
    EXPECT_EQ(announced.size(), 15);
    EXPECT_EQ(found.lengths[0][15].item<int64_t>(), 0);
    EXPECT_EQ(found.scores[0][15].item<double>(), -INFINITY);
  }
}

TEST_F(SearchTest, ARowThatEndsLeavesTheBatch) {
  Chain counting(5 * at::eye(6).roll(1, 1));
  std::vector<size_t> steps_at_callback;
  const Hypotheses found =
      search(counting, column_of({1, 4, 2}),
             GenerationOptions(9).end_tokens({5}).on_token([&](int64_t prompt, int64_t, int64_t) {
               if (prompt == 0) {
                 steps_at_callback.push_back(counting.batch_sizes.size());
               }
             }));
  EXPECT_TRUE(
      found.tokens.flatten().equal(at::tensor({2, 3, 4, 5, 5, 5, 5, 5, 3, 4, 5, 5}, at::kLong)));
  EXPECT_EQ(counting.batch_sizes, std::vector<int64_t>({3, 2, 2, 1}));
  EXPECT_EQ(steps_at_callback, std::vector<size_t>({1, 2, 3, 4}));
}

TEST_F(SearchTest, AHookSeesEachRowsTokensAndMayForbidAll) {
  Chain chain(at::randn({4, 4}));
  const at::Tensor before = chain.logits.clone();
  const auto no_repeats = [](at::Tensor& logits, const at::Tensor& prompts,
                             const at::Tensor& tokens) {
    logits.scatter_(1, at::cat({prompts.unsqueeze(1), tokens}, 1), -INFINITY);
  };
  const auto options = GenerationOptions(3).beam_size(3).num_outputs(2).logits_hook(no_repeats);
  const at::Tensor prompts = column_of({0, 1});
  for (const GenerationOptions& each :
       {options, GenerationOptions(options).beam_size(1).sampling(SamplingOptions())}) {
    const at::Tensor tokens = search(chain, prompts, each).tokens;
    const at::Tensor whole = at::cat({prompts.unsqueeze(1).expand({2, 2, 1}), tokens}, 2);
    EXPECT_TRUE(std::get<0>(whole.sort(2)).equal(at::arange(4).expand({2, 2, 4})));
    const Hypotheses none = search(chain, prompts, GenerationOptions(each).max_tokens(4));
    EXPECT_TRUE(none.lengths.eq(0).all().item<bool>());
  }
  EXPECT_TRUE(chain.logits.equal(before));
}

TEST_F(SearchTest, SamplesFollowTheShapedDistribution) {
  constexpr int64_t kDraws = 20000;
  Chain chain(at::tensor({0.1, 0.4, 0.0, 0.3, 0.2}).log().expand({5, 5}));
  const auto expect_odds = [&](const SamplingOptions& sampling, const std::vector<double>& odds) {
    const Hypotheses found =
        search(chain, column_of({0}), GenerationOptions(1).num_outputs(kDraws).sampling(sampling));
    const at::Tensor shares = found.tokens.flatten().bincount({}, 5).to(at::kDouble) / kDraws;
    const at::Tensor expected = at::tensor(odds) / at::tensor(odds).sum();
    EXPECT_TRUE(close(shares, expected, 0.015));
    EXPECT_TRUE(shares.eq(0).equal(expected.eq(0)));
    EXPECT_TRUE(
        close(found.scores.flatten(), chain.logits[0].index_select(0, found.tokens.flatten())));
  };
  expect_odds({}, {1, 4, 0, 3, 2});
  expect_odds(SamplingOptions().temperature(0.5), {1, 16, 0, 9, 4});
  expect_odds(SamplingOptions().temperature(1e-300), {0, 1, 0, 0, 0});
  expect_odds(SamplingOptions().top_k(3), {0, 4, 0, 3, 2});
  expect_odds(SamplingOptions().top_p(0.75), {0, 4, 0, 3, 2});
  expect_odds(SamplingOptions().top_k(3).top_p(0.75), {0, 4, 0, 3, 0});
}

TEST_F(SearchTest, AGivenGeneratorAloneDecidesTheSamples) {
  Chain chain(at::randn({9, 9}));
  const at::Generator& global = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = global.get_state();
  const auto draw = [&](uint64_t seed) {
    return search(chain, column_of({0, 0}),
                  GenerationOptions(8).num_outputs(2).sampling(
                      SamplingOptions().generator(at::detail::createCPUGenerator(seed))))
        .tokens;
  };
  EXPECT_TRUE(draw(1).equal(draw(1)));
  EXPECT_FALSE(draw(1).equal(draw(2)));
  EXPECT_FALSE(draw(1)[0][0].equal(draw(1)[0][1]));
  EXPECT_TRUE(global.get_state().equal(state));
}

TEST_F(SearchTest, EncoderDecodersContinueForcedPrefixesOfMixedLengths) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor prefixes = random_target();
    const SequenceMasks masks = ragged_masks();
    const auto decoder = model->searchable(source, masks);
    const auto options =
        GenerationOptions(4).end_tokens({1, 2, 3}).num_outputs(3).with_alignment(attends(model));
    for (const GenerationOptions& each : {GenerationOptions(options).beam_size(3),
                                          GenerationOptions(options).sampling(SamplingOptions())}) {
      const Hypotheses found = search(*decoder, prefixes, each, masks.target_lengths());
      for (int64_t sample = 0; sample < kBatch; ++sample) {
        const at::Tensor prefix = unpadded(prefixes, masks.target_lengths(), sample);
        const at::Tensor tokens = unpadded(found.tokens[sample], found.lengths[sample], sample);
        const auto [logits, weights] =
            reference::run(model, unpadded(source, masks.source_lengths(), sample),
                           at::cat({prefix, tokens}).slice(0, 0, -1));
        const at::Tensor log_probs = logits.slice(0, -tokens.numel()).log_softmax(1);
        EXPECT_TRUE(
            close(found.scores[sample][sample], log_probs.gather(1, tokens.unsqueeze(1)).sum()));
        if (attends(model)) {
          EXPECT_TRUE(close(found.alignment[sample][sample]
                                .slice(0, 0, tokens.numel())
                                .slice(1, 0, weights.size(1)),
                            weights.slice(0, -tokens.numel())));
        }
      }
    }
  });
}

TEST_F(SearchTest, FaultsAreNamed) {
  Chain chain(at::randn({3, 3}));
  const auto expect = [&](const GenerationOptions& options, const std::string& message) {
    expect_error([&] { search(chain, column_of({0}), options); }, "search: " + message);
  };
  const auto two = [] { return GenerationOptions(2); };
  expect(GenerationOptions(0), "max_tokens must be from 1 to 1048576, got 0");
  expect(two().end_tokens({3}), "each of end_tokens must be from 0 to 2, got 3");
  expect(two().num_outputs(2),
         "num_outputs must be at most beam_size (1) unless they are sampled, got 2");
  expect(two().beam_size(2).sampling(SamplingOptions()),
         "beam_size must be 1 with sampling, got 2");
  expect(two().sampling(SamplingOptions().temperature(0)),
         "temperature must be finite and above 0, got 0");
  expect(two().sampling(SamplingOptions().top_p(1.5)),
         "top_p must be above 0 and at most 1, got 1.5");
  expect(two().with_alignment(true),
         "the model's weights must be (rows, source length), got an undefined tensor");
  expect_error([&] { search(chain, column_of({0}), two(), at::tensor({0})); },
               "search: each prompt's length must be positive, got 0");
  expect(two().rules(TokenRules().repetition_penalty(0)),
         "repetition_penalty must be finite and above 0, got 0");
  expect(two().rules(TokenRules().forced_tokens({{1, 3}})),
         "each of forced_tokens must be from 0 to 2, got 3");
  const at::Generator generator = at::detail::createCPUGenerator(1);
  expect(two().sampling(SamplingOptions().generators({generator, generator})),
         "generators must hold one for each of the 1 prompts, got 2");
}

TEST_F(SearchTest, ALogitThatIsNoNumberIsAnError) {
  const GenerationOptions greedy = GenerationOptions(3).end_tokens({0});
  for (const GenerationOptions& options :
       {greedy, GenerationOptions(greedy).beam_size(2),
        GenerationOptions(greedy).sampling(SamplingOptions().top_p(0.5)),
        GenerationOptions(greedy).beam_size(2).rules(TokenRules().min_new_tokens(2))}) {
    for (const double value : {NAN, INFINITY}) {
      const std::string fault = c10::str(" must be finite or -inf, got ",
                                         std::isnan(value) ? "NaN" : "inf", " at step 0");
      Chain chain(at::randn({3, 3}));
      const auto hook = [&](at::Tensor& logits, auto&&...) { logits[1][2] = value; };
      expect_error(
          [&] { search(chain, column_of({0, 1}), GenerationOptions(options).logits_hook(hook)); },
          "search: the logits that logits_hook leaves" + fault);
      chain.logits[1][2] = value;
      expect_error([&] { search(chain, column_of({0, 1}), options); },
                   "search: the model's logits" + fault);
    }
  }
}

TEST_F(SearchTest, EachRuleChangesAGreedyOutputAsItSays) {
  // After any token, 0 is the likeliest, and then 1, 2 and the end token.
  Chain chain(at::tensor({4.0, 3.0, 1.0, -1.0}).expand({4, 4}));
  const auto output = [&](const TokenRules& rules, const std::vector<int64_t>& prompt) {
    // The padding, which is no part of the sequence, would change each result.
    const at::Tensor padded = at::cat({at::tensor(prompt), at::ones({2}, at::kLong)}).unsqueeze(0);
    const at::Tensor tokens =
        search(chain, padded, GenerationOptions(5).end_tokens({3}).rules(rules),
               at::tensor({std::ssize(prompt)}))
            .tokens.flatten();
    return std::vector(tokens.const_data_ptr<int64_t>(),
                       tokens.const_data_ptr<int64_t>() + tokens.numel());
  };
  using Tokens = std::vector<int64_t>;
  EXPECT_EQ(output(TokenRules().repetition_penalty(5), {0}), Tokens({1, 2, 0, 0, 0}));
  EXPECT_EQ(output(TokenRules().no_repeat_ngram_size(1), {0}), Tokens({1, 2, 3}));
  EXPECT_EQ(output(TokenRules().no_repeat_ngram_size(2), {0}), Tokens({0, 1, 0, 2, 0}));
  EXPECT_EQ(output(TokenRules().forced_tokens({{1, 1}, {3, 2}}).forced_last_tokens({3}), {0, 0}),
            Tokens({0, 2, 0, 0, 3}));
  chain.logits = chain.logits.flip(1);
  EXPECT_EQ(output(TokenRules().min_length(4), {0, 0}), Tokens({2, 2, 3}));
  EXPECT_EQ(output(TokenRules().min_new_tokens(3), {0, 0}), Tokens({2, 2, 2, 3}));
}

TEST_F(SearchTest, WithABeamTheRulesChangeLogProbabilities) {
  Chain chain(at::tensor({0.5, 0.3, 0.2}).log().add(9).expand({3, 3}));
  const auto rules = TokenRules().repetition_penalty(2).forced_tokens({{2, 2}});
  const Hypotheses found =
      search(chain, column_of({0}), GenerationOptions(2).beam_size(2).num_outputs(2).rules(rules));
  EXPECT_TRUE(found.tokens.flatten().equal(at::tensor({1, 2, 0, 2}, at::kLong)));
  EXPECT_TRUE(close(found.scores[0], at::tensor({0.3, 0.5 * 0.5}).log()));
}

TEST_F(SearchTest, WithAGeneratorForEachPromptItsSamplesDoNotDependOnTheBatch) {
  Chain chain(at::randn({9, 9}));
  const auto draw = [&](const std::vector<int64_t>& prompts) {
    SamplingOptions sampling = SamplingOptions().top_p(0.9);
    for (const int64_t prompt : prompts) {
      sampling.generators().push_back(at::detail::createCPUGenerator(prompt));
    }
    return search(chain, column_of(prompts),
                  GenerationOptions(12).end_tokens({8}).num_outputs(3).sampling(sampling));
  };
  const Hypotheses together = draw({0, 1, 2, 3});
  for (int64_t prompt = 0; prompt < 4; ++prompt) {
    const at::Tensor alone = draw({prompt}).tokens[0];
    EXPECT_TRUE(together.tokens[prompt].slice(1, 0, alone.size(1)).equal(alone));
  }
}

}  // namespace
}  // namespace attnops::nn::test
