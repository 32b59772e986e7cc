// What users do with any torch::nn module, for each of ours with each kind of position.

#include <torch/nn/modules/container/any.h>
#include <torch/nn/modules/container/sequential.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "attnops/nn/state_dict.h"
#include "each_module.h"

namespace attnops::nn::test {
namespace {

using OrdinaryModuleTest = Seeded;

TEST_F(OrdinaryModuleTest, DefaultArgumentsWorkInSequentialAndAnyModule) {
  for_each_module([](auto module, const auto& make_inputs) {
    std::apply(
        [&](const auto&... inputs) {
          const at::Tensor expected = module(inputs...);
          EXPECT_TRUE(close(torch::nn::AnyModule(module).forward(inputs...), expected));
          EXPECT_TRUE(close(torch::nn::Sequential(module)->forward(inputs...), expected));
        },
        make_inputs(kBatch, 6));
  });
}

/// A fresh module of the same kind and options.
std::shared_ptr<torch::nn::Module> another(const torch::nn::Module& part) {
  const std::shared_ptr<torch::nn::Module> copy = part.clone();
  randomised(copy);
  return copy;
}

TEST_F(OrdinaryModuleTest, AnyPartReplacedWithoutItsMemberIsAnError) {
  for_each_module([](auto module, const auto& make_inputs) {
    const auto inputs = make_inputs(kBatch, 6);
    const at::Tensor expected = std::apply(module, inputs);
    for (const auto& owner : module->modules()) {
      for (const auto& part : owner->named_children()) {
        owner->replace_module(part.key(), another(*part.value()));
        EXPECT_THROW(std::apply(module, inputs), c10::Error) << owner->name() << part.key();
        owner->replace_module(part.key(), part.value());
      }
    }
    EXPECT_TRUE(close(std::apply(module, inputs), expected));
  });
}

TEST_F(OrdinaryModuleTest, AReplacedHeadTakesEffect) {
  for_each_model([]<typename Holder>(Holder model) {
    if (model->output.is_empty()) {
      return;
    }
    const auto head = randomised(torch::nn::Linear(model->output->options.in_features(), 70));
    model->replace_module("output", head);
    const std::string name = model->name().substr(std::string("attnops::nn::").size());
    expect_error([&] { model(random_source(), random_target()); },
                 name.substr(0, name.rfind("Impl")) +
                     ": output must be the part that is registered under that name, got another. "
                     "Write m->output = m->replace_module(\"output\", part)");

    model->output = model->replace_module("output", head);
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const at::Tensor logits = model(source, target);
    EXPECT_EQ(logits.size(2), 70);
    logits.sum().backward();
    EXPECT_TRUE(head->weight.grad().defined());
    EXPECT_TRUE(close(model->clone()->template as<Holder>()->forward(source, target), logits));
  });
}

TEST_F(OrdinaryModuleTest, AReplacedEmbeddingKeepsItsOptions) {
  EncoderDecoder model(small_model());
  model->source_embedding = model->replace_module(
      "source_embedding",
      torch::nn::Embedding(torch::nn::EmbeddingOptions(kSourceVocabulary, kWidth).padding_idx(2)));
  model(at::arange(4).view({1, 4}), at::arange(3).view({1, 3})).square().sum().backward();
  EXPECT_TRUE(model->source_embedding->weight.grad()[1].any().item<bool>());
  EXPECT_FALSE(model->source_embedding->weight.grad()[2].any().item<bool>());
}

/// Changes the options of a fresh module, and expects its next call to name one.
template <typename Holder, typename Options, typename Change, typename... Inputs>
void expect_refused(const Options& options, const Change& change, const std::string& name,
                    const Inputs&... inputs) {
  Holder module = randomised(Holder(options));
  change(module->options);
  try {
    module(inputs...);
    ADD_FAILURE() << name << " was accepted";
  } catch (const c10::Error& error) {
    EXPECT_NE(error.msg().find("the option " + name + " shaped"), std::string::npos) << error.msg();
  }
}

TEST_F(OrdinaryModuleTest, AChangedOptionThatShapedThePartsIsAnError) {
  const at::Tensor x = random_features(4);
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const MultiheadAttentionOptions attention(kWidth, kHeads);
  const StackOptions stack(small_layer(), 2);
#define REFUSED(Holder, options, change, name, ...) \
  expect_refused<Holder>(options, [](auto& o) { o.change; }, name, __VA_ARGS__)
  REFUSED(MultiheadAttention, attention, num_heads(5), "num_heads", x, x, x);
  REFUSED(MultiheadAttention, attention, bias(false), "bias", x, x, x);
  REFUSED(MultiheadAttention, attention, score("additive"), "score", x, x, x);
  REFUSED(MultiheadAttention, attention, positions(RelativePositions::kAlibi), "positions.kind", x,
          x, x);
  REFUSED(PositionEmbedding, PositionEmbeddingOptions(AbsolutePositions::kLearned, kWidth),
          max_length(9), "max_length", x);
  REFUSED(EncoderLayer, small_layer(), window_left(1), "window_left", x);
  REFUSED(EncoderLayer, small_layer(), norm_eps(0.1), "norm_eps", x);
  REFUSED(DecoderLayer, small_layer(), dim_feedforward(8), "dim_feedforward", x, x);
  REFUSED(Encoder, stack, num_layers(1), "num_layers", x);
  REFUSED(Decoder, stack, final_norm(false), "final_norm", x, x);
  REFUSED(Decoder, stack, layer().norm_first(true), "norm_first", x, x);
  REFUSED(EncoderDecoder, small_model(), target_vocab_size(70), "target_vocab_size", source,
          target);
  REFUSED(EncoderDecoder, small_model(), tie_output(true), "tie_output", source, target);
  REFUSED(EncoderDecoder, small_model(), layer().dropout(0.5), "dropout", source, target);
  REFUSED(RecurrentEncoderDecoder, small_recurrent_model(), score("dot"), "score", source, target);
#undef REFUSED
}

TEST_F(OrdinaryModuleTest, AnOptionThatEachCallReadsTakesEffect) {
  const LayerOptions changed =
      small_layer().norm_first(true).activation(Activation::kSilu).window_left(1).scale(0.9);
  EncoderLayer expected = randomised(EncoderLayer(changed));
  EncoderLayer layer = randomised(EncoderLayer(small_layer()));
  const auto weights = expected->named_parameters().pairs();
  load_state_dict(*layer, {weights.begin(), weights.end()});
  layer->options = changed;
  layer->self_attn->options.window_left(1).scale(0.9);
  const at::Tensor x = random_features(4);
  EXPECT_TRUE(close(layer(x), expected(x)));
}

TEST_F(OrdinaryModuleTest, AnOptionThatItsPositionsDoNotReadMayChange) {
  for (const auto kind : {RelativePositions::kClipped, RelativePositions::kAlibi}) {
    MultiheadAttention module =
        randomised(MultiheadAttention(MultiheadAttentionOptions(kWidth, kHeads).positions(kind)));
    const at::Tensor x = random_features(4);
    const at::Tensor before = module(x, x, x);
    module->options.positions().bidirectional(false).num_buckets(8);
    EXPECT_TRUE(module(x, x, x).equal(before));
  }
}

TEST_F(OrdinaryModuleTest, AnOptionMayChangeWithAllOfItsParts) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const at::Tensor before = model(source, target);
  model->options.layer().scale(0.9);
  std::vector<std::function<void()>> changes;
  for (const auto& part : model->modules(/*include_self=*/false)) {
    if (auto* encoder = part->as<Encoder>()) {
      changes.emplace_back([=] { encoder->options.layer().scale(0.9); });
    } else if (auto* decoder = part->as<Decoder>()) {
      changes.emplace_back([=] { decoder->options.layer().scale(0.9); });
    } else if (auto* encoder_layer = part->as<EncoderLayer>()) {
      changes.emplace_back([=] { encoder_layer->options.scale(0.9); });
    } else if (auto* decoder_layer = part->as<DecoderLayer>()) {
      changes.emplace_back([=] { decoder_layer->options.scale(0.9); });
    } else if (auto* attention = part->as<MultiheadAttention>()) {
      changes.emplace_back([=] { attention->options.scale(0.9); });
    }
  }
  for (const auto& change : changes) {
    EXPECT_THROW(model(source, target), c10::Error);
    change();
  }
  EncoderDecoder expected = randomised(EncoderDecoder(small_model(small_layer().scale(0.9))));
  const auto weights = model->named_parameters().pairs();
  load_state_dict(*expected, {weights.begin(), weights.end()});
  EXPECT_TRUE(close(model(source, target), expected(source, target)));
  EXPECT_FALSE(close(model(source, target), before));
}

int64_t resident_mebibytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE) >> 20;
}

template <typename Run>
void expect_flat_memory(const Run& run) {
  const at::NoGradGuard no_grad;
  run(250);
  const int64_t before = resident_mebibytes();
  for (int64_t length = 1; length < 250; ++length) {
    run(length);
  }
  EXPECT_LT(resident_mebibytes() - before, 64);
}

TEST_F(OrdinaryModuleTest, MemoryStaysFlatOver250Lengths) {
  for_each_module([](auto module, const auto& make_inputs) {
    expect_flat_memory([&](int64_t length) { std::apply(module, make_inputs(1, length)); });
  });
}

// Its products go to a library that keeps code for each shape.
TEST_F(OrdinaryModuleTest, AWideFloatLayerIsRightAndFlatOver250Lengths) {
  EncoderLayer layer(LayerOptions(512, 8).dim_feedforward(600));
  layer->eval();
  expect_flat_memory([&](int64_t length) { layer(at::randn({1, length, 512})); });
  for (const int64_t length : {1, 3, 11, 32, 33}) {
    const at::Tensor x = at::randn({2, length, 512});
    const at::Tensor expected = layer(x);
    const at::NoGradGuard no_grad;
    EXPECT_TRUE(close(layer(x), expected, 1e-4)) << length;
  }
}

}  // namespace
}  // namespace attnops::nn::test
