// What any cache can do, under the models and under each kind of layer.

#include <random>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using CacheTest = Seeded;

/// What a row of a cache stands for.
struct HeldRow {
  at::Tensor source;  // its real part, or undefined
  at::Tensor inputs;  // (length, ...)
};

/// Mixes steps of any lengths with forks, drops, new rows, cuts and copies.
///
///     fresh(rows)                    -> a cache of that many empty rows, and their sources
///     draw(rows, length)             -> inputs
///     step(inputs, cache, lengths)   -> (rows, length, ...)
///     whole(row)                     -> (its length, ...), with no cache
template <typename Fresh, typename Draw, typename Step, typename Whole>
void expect_any_use_is_right(const Fresh& fresh, const Draw& draw, const Step& step,
                             const Whole& whole) {
  std::mt19937 random(at::randint(1000, {}, at::kLong).item<int64_t>());
  const auto below = [&](size_t limit) { return static_cast<int64_t>(random() % limit); };
  const auto extend = [&](auto& cache, std::vector<HeldRow>& rows, int64_t most) {
    std::vector<int64_t> counts(rows.size());
    std::ranges::generate(counts, [&] { return below(most + 1); });
    const at::Tensor inputs = draw(std::ssize(rows), most);
    const at::Tensor outputs = step(inputs, cache, at::tensor(counts));
    for (int64_t n = 0; n < std::ssize(rows); ++n) {
      rows[n].inputs = at::cat({rows[n].inputs, inputs[n].slice(0, 0, counts[n])});
      ASSERT_EQ(cache.lengths()[n], rows[n].inputs.size(0));
      if (counts[n] > 0) {
        ASSERT_TRUE(close(outputs[n].slice(0, 0, counts[n]), whole(rows[n]).slice(0, -counts[n])));
      }
    }
  };
  const auto start = [&](int64_t count) {
    auto [cache, sources] = fresh(count);
    std::vector<HeldRow> rows;
    for (const at::Tensor& source : sources) {
      rows.push_back({source, draw(1, 0)[0]});
    }
    return std::pair(std::move(cache), rows);
  };

  auto [cache, rows] = start(2);
  std::array uses{0, 1, 2, 3, 4, 5, 0, 1, 2};
  std::ranges::shuffle(uses, random);
  for (const int use : uses) {
    if (use == 0) {
      std::vector<int64_t> parents(1 + below(4));
      std::vector<HeldRow> chosen;
      for (int64_t& parent : parents) {
        parent = below(rows.size());
        chosen.push_back(rows[parent]);
      }
      cache.select(at::tensor(parents));
      rows = chosen;
    } else if (use == 1) {
      auto [other, others] = start(1 + below(2));
      if (below(2) == 0) {
        extend(other, others, 3);
      }
      cache.append(other);
      rows.insert(rows.end(), others.begin(), others.end());
    } else if (use == 2) {
      std::vector<int64_t> lengths;
      for (HeldRow& row : rows) {
        row.inputs = row.inputs.slice(0, 0, lengths.emplace_back(below(row.inputs.size(0) + 1)));
      }
      cache.truncate(at::tensor(lengths));
    } else if (use == 3) {
      const int64_t length = below(3);
      cache.truncate(length);
      for (HeldRow& row : rows) {
        row.inputs = row.inputs.slice(0, 0, length);
      }
    } else if (use == 4) {
      auto copy = cache;
      std::vector<HeldRow> copied = rows;
      copy.truncate(0);
      for (HeldRow& row : copied) {
        row.inputs = row.inputs.slice(0, 0, 0);
      }
      extend(copy, copied, 2);
    } else {
      cache.append(cache);
      const std::vector<HeldRow> again = rows;
      rows.insert(rows.end(), again.begin(), again.end());
      // Past the first capacity.
      extend(cache, rows, 40);
    }
    extend(cache, rows, 3);
  }
}

at::Tensor drawn_target(int64_t rows, int64_t length) {
  return at::randint(kTargetVocabulary, {rows, length}, at::kLong);
}

at::Tensor drawn_features(int64_t rows, int64_t length) {
  return at::randn({rows, length, kWidth}, at::kDouble);
}

/// Marks the padding of `sources` in each way in turn, and gives each one's real part.
std::pair<SequenceMasks, std::vector<at::Tensor>> padded_somehow(const at::Tensor& sources) {
  static int turn = 0;
  const int way = turn++ % 3;
  const at::Tensor lengths = at::randint(1, sources.size(1) + 1, {sources.size(0)}, at::kInt);
  SequenceMasks masks;
  if (way == 1) {
    masks.source_lengths(lengths);
  } else if (way == 2) {
    masks.source_mask(at::arange(sources.size(1)) < lengths.unsqueeze(1));
  }
  std::vector<at::Tensor> real(sources.size(0));
  for (int64_t sample = 0; sample < sources.size(0); ++sample) {
    real[sample] = unpadded(sources, way == 0 ? at::Tensor() : lengths, sample);
  }
  return {masks, real};
}

int64_t drawn_length() {
  return at::randint(1, 7, {}, at::kLong).item<int64_t>();
}

TEST_F(CacheTest, AnyUseUnderAnEncoderDecoderFollowsTheFormula) {
  for_each_model([]<typename Holder>(Holder model) {
    const auto fresh = [&](int64_t rows) {
      const at::Tensor source = at::randint(kSourceVocabulary, {rows, drawn_length()}, at::kLong);
      const auto [masks, real] = padded_somehow(source);
      if constexpr (std::same_as<Holder, EncoderDecoder>) {
        return std::pair(model->make_cache(source, /*capacity=*/1, masks), real);
      } else {
        return std::pair(model->make_cache(source, masks), real);
      }
    };
    expect_any_use_is_right(
        fresh, drawn_target,
        [&](const at::Tensor& tokens, auto& cache, const at::Tensor& lengths) {
          return model->step(tokens, cache, attends(model), lengths).output;
        },
        [&](const HeldRow& row) { return reference::run(model, row.source, row.inputs).output; });
  });
}

TEST_F(CacheTest, AnyUseUnderALayerOrAStackEqualsItsForward) {
  const auto with_memory = [](auto module) {
    expect_any_use_is_right(
        [&](int64_t rows) {
          const at::Tensor memory = drawn_features(rows, drawn_length());
          const auto [masks, real] = padded_somehow(memory);
          return std::pair(module->make_cache(memory, 0, masks), real);
        },
        drawn_features,
        [&](const at::Tensor& x, DecoderCache& cache, const at::Tensor& lengths) {
          return module->step(x, cache, /*with_weights=*/false, lengths).output;
        },
        [&](const HeldRow& row) {
          return module(row.inputs.unsqueeze(0), row.source.unsqueeze(0))[0];
        });
  };
  const auto alone = [](const auto& step, const auto& forward) {
    expect_any_use_is_right(
        [](int64_t rows) { return std::pair(RaggedCache(rows), std::vector<at::Tensor>(rows)); },
        drawn_features, step,
        [&](const HeldRow& row) { return forward(row.inputs.unsqueeze(0))[0]; });
  };
  const at::NoGradGuard no_grad;
  const auto causal = SequenceMasks().source_is_causal(true);
  for (const auto& [name, options] : layer_variants()) {
    SCOPED_TRACE(name);
    with_memory(randomised(DecoderLayer(options)));
    with_memory(randomised(Decoder(StackOptions(options, 2))));

    EncoderLayer layer = randomised(EncoderLayer(options));
    MultiheadAttention attention = layer->self_attn;
    Encoder stack = randomised(Encoder(StackOptions(options, 2)));
    PositionEmbedding positions = randomised(PositionEmbedding(
        options.bias() ? AbsolutePositions::kLearned : AbsolutePositions::kSinusoidal, kWidth));
    alone(
        [&](const at::Tensor& x, RaggedCache& cache, const at::Tensor& lengths) {
          return attention->extend(x, cache, lengths);
        },
        [&](const at::Tensor& x) { return attention(x, x, x, AttentionMasks().is_causal(true)); });
    alone([&](const at::Tensor& x, RaggedCache& cache,
              const at::Tensor& lengths) { return layer->step(x, cache, lengths); },
          [&](const at::Tensor& x) { return layer(x, causal); });
    alone(
        [&](const at::Tensor& x, RaggedCache& cache, const at::Tensor& lengths) {
          return stack->step(positions->step(x, cache, lengths), cache, lengths);
        },
        [&](const at::Tensor& x) { return stack(positions(x), causal); });
  }
}

TEST_F(CacheTest, ItKeepsNoHoldOnTheCallersMasksOrOnInferenceMode) {
  for_each_model([]<typename Holder>(Holder model) {
    const at::Tensor source = random_source();
    const at::Tensor target = drawn_target(kBatch, 70);
    const auto masks = ragged_masks().target_lengths(at::Tensor());
    const at::Tensor expected = model(source, target, masks);
    auto cache = [&] {
      const c10::InferenceMode inference;
      auto made = [&] {
        if constexpr (std::same_as<Holder, EncoderDecoder>) {
          return model->make_cache(source, /*capacity=*/100, masks);
        } else {
          return model->make_cache(source, masks);
        }
      }();
      model->step(target.slice(1, 0, 2), made);
      return made;
    }();
    masks.source_lengths().fill_(2);
    EXPECT_TRUE(close(model->step(target.slice(1, 2), cache).output, expected.slice(1, 2)));
  });
}

// A fork copies only what the slot that it takes does not hold already.
TEST_F(CacheTest, AForkIsRightInASlotThatAFailedStepWroteTo) {
  Encoder stack = randomised(Encoder(StackOptions(small_layer(), 2)));
  const at::Tensor x = drawn_features(1, 7);
  RaggedCache cache(1);
  stack->step(x.slice(1, 0, 6), cache);
  cache.select(at::tensor({0, 0}));
  cache.truncate(at::tensor({6, 2}));
  LayerOptions& second = stack->layers->at<EncoderLayerImpl>(1).options;
  second.scale(0.5);
  EXPECT_THROW(stack->step(drawn_features(2, 1), cache), c10::Error);
  second.scale(std::nullopt);
  cache.select(at::tensor({0, 0}));
  EXPECT_TRUE(close(stack->step(x.slice(1, 6).repeat({2, 1, 1}), cache)[1],
                    stack(x, SequenceMasks().source_is_causal(true))[0].slice(0, 6)));
}

TEST_F(CacheTest, AnEmptyCacheTakesInRowsAndStepsOverNone) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  DecoderCache cache;
  cache.append(model->make_cache(source));
  EXPECT_EQ(model->step(target.slice(1, 0, 0), cache).output.sizes(),
            at::IntArrayRef({kBatch, 0, kTargetVocabulary}));
  EXPECT_TRUE(close(model->step(target, cache).output, model(source, target)));
  cache.select(at::empty({0}, at::kLong));
  EXPECT_EQ(model->step(target.slice(0, 0, 0), cache).output.sizes(),
            at::IntArrayRef({0, kTargetLength, kTargetVocabulary}));
}

}  // namespace
}  // namespace attnops::nn::test
