#include "attnops/torchscript.h"

#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "assigned_members.h"
#include "each_module.h"

namespace attnops::nn::test {
namespace {

using TorchScriptTest = Seeded;

template <typename Holder>
torch::jit::Module exported_and_reloaded(const Holder& model) {
  std::stringstream file;
  to_torchscript(model).save(file);
  return torch::jit::load(file);
}

void expect_same_outputs(const c10::IValue& script_result, const Generated& expected) {
  const auto& parts = script_result.toTupleRef().elements();
  EXPECT_TRUE(parts[0].toTensor().equal(expected.tokens));
  EXPECT_TRUE(parts[1].toTensor().equal(expected.lengths));
  EXPECT_TRUE(close(parts[2].toTensor(), expected.scores));
}

void expect_same_search(const c10::IValue& script_result, const Generated& expected) {
  expect_same_outputs(script_result, expected);
  const auto& parts = script_result.toTupleRef().elements();
  ASSERT_EQ(parts[3].isTensor(), expected.alignment.defined());
  if (expected.alignment.defined()) {
    EXPECT_TRUE(close(parts[3].toTensor(), expected.alignment));
  }
}

TEST_F(TorchScriptTest, AnArchiveHasThePartsThatWereReplacedOrAdded) {
  EncoderDecoder model(small_model());
  const LayerOptions other = layer_variants()[3].second;
  torch::nn::ModuleList& layers = model->encoder->layers;
  layers->begin()[0] = layers->replace_module("0", EncoderLayer(other));
  model->decoder->layers->push_back(DecoderLayer(other));
  model->decoder->norm = model->decoder->replace_module("norm", Norm(other));
  model->output = model->replace_module("output", torch::nn::Linear(kWidth, 5));
  randomised(model)->eval();
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  torch::jit::Module script = exported_and_reloaded(model);
  EXPECT_TRUE(close(script.forward({source, target}).toTensor(), model(source, target)));
  expect_same_search(script.run_method("generate", source, 0, 1, 4, 7),
                     model->generate(source, SearchOptions(0, 1, 4).beam_size(7)));

  layers->replace_module("0", EncoderLayer(other));
  EXPECT_THROW(to_torchscript(model), c10::Error);
}

TEST_F(TorchScriptTest, AnArchiveHasTheMembersThatWereAssigned) {
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const auto check = [&](auto model) {
    assign_every_member(*randomised(model));
    model->eval();
    EXPECT_TRUE(close(exported_and_reloaded(model).forward({source, target}).toTensor(),
                      model(source, target)));
  };
  check(EncoderDecoder(small_model(small_layer().positions(RelativePositions::kBuckets))
                           .positions(AbsolutePositions::kLearned)));
  check(RecurrentEncoderDecoder(small_recurrent_model()));
}

TEST_F(TorchScriptTest, ALogitThatIsNoNumberIsAnError) {
  EncoderDecoder model(small_model());
  model->eval();
  model->output->bias.data()[3] = NAN;
  torch::jit::Module script = to_torchscript(model);
  EXPECT_ANY_THROW(script.run_method("generate", random_source(), 0, 1, 4));
}

TEST_F(TorchScriptTest, AReloadedArchiveEqualsItsModelAtAnySize) {
  for_each_model([](auto model) {
    torch::jit::Module script = exported_and_reloaded(model);
    // The executor optimizes a graph after it has profiled it, so later runs differ from the first.
    for (const int64_t size : {2, 2, 5}) {
      const at::Tensor source = at::randint(kSourceVocabulary, {size, size + 3}, at::kLong);
      const at::Tensor target = at::randint(kTargetVocabulary, {size, size + 1}, at::kLong);
      const at::Tensor lengths = at::arange(size) + 2;
      const at::Tensor mask = at::rand(source.sizes()) < 0.8;
      const at::Tensor target_mask = at::rand(target.sizes()) < 0.8;
      const auto masks = SequenceMasks()
                             .source_lengths(lengths)
                             .source_mask(mask)
                             .target_lengths(lengths)
                             .target_mask(target_mask);
      const c10::IValue none;
      EXPECT_TRUE(close(script.forward({source, target}).toTensor(), model(source, target)));
      const at::Tensor is_real = target_mask & (at::arange(size + 1) < lengths.unsqueeze(1));
      const at::Tensor logits =
          script.forward({source, target, lengths, lengths, mask, target_mask}).toTensor();
      EXPECT_TRUE(close(logits.index({is_real}), model(source, target, masks).index({is_real})));

      expect_same_search(script.run_method("generate", source, 1, none, size),
                         model->generate(source, {1, std::nullopt, size}));
      const auto search = SearchOptions(1, 2, size + 2)
                              .beam_size(3)
                              .length_penalty(0.8)
                              .with_alignment(attends(model));
      expect_same_search(script.run_method("generate", source, 1, 2, size + 2, 3, 0.8,
                                           attends(model), lengths, mask),
                         model->generate(source, search, masks));
    }
  });
}

TEST_F(TorchScriptTest, AReloadedLanguageModelEqualsItsModelAtAnySize) {
  for_each_language_model([](LanguageModel model) {
    torch::jit::Module script = exported_and_reloaded(model);
    for (const int64_t size : {2, 2, 4}) {
      const at::Tensor tokens = at::randint(kTargetVocabulary, {size, size + 1}, at::kLong);
      const at::Tensor lengths = at::arange(size) + 1;
      const at::Tensor is_real = at::arange(size + 1) < lengths.unsqueeze(1);
      EXPECT_TRUE(close(script.forward({tokens}).toTensor(), model(tokens)));
      EXPECT_TRUE(close(script.forward({tokens, lengths}).toTensor().index({is_real}),
                        model(tokens, lengths).index({is_real})));
      for (const int64_t beam : {1, 3}) {
        const Hypotheses best = model->generate(
            tokens, GenerationOptions(size + 2).end_tokens({2}).beam_size(beam).length_penalty(0.8),
            lengths);
        expect_same_outputs(
            script.run_method("generate", tokens, 2, size + 2, beam, 0.8, lengths),
            {best.tokens.squeeze(1), best.lengths.squeeze(1), best.scores.squeeze(1), {}});
      }
    }
  });
}

TEST_F(TorchScriptTest, AnArchiveTakesVectorsAsItsSource) {
  for (const int64_t width : {kWidth, int64_t{5}}) {
    EncoderDecoder model = randomised(EncoderDecoder(small_model()
                                                         .source_vocab_size(0)
                                                         .source_dim(width)
                                                         .tie_output(true)
                                                         .scale_embeddings(false)
                                                         .scale_tied_logits(false)));
    model->eval();
    torch::jit::Module script = exported_and_reloaded(model);
    const at::Tensor source = at::randn({kBatch, 6, width}, at::kDouble);
    const at::Tensor target = random_target();
    EXPECT_TRUE(close(script.forward({source, target}).toTensor(), model(source, target)));
    expect_same_search(script.run_method("generate", source, 0, 1, 4, 3),
                       model->generate(source, SearchOptions(0, 1, 4).beam_size(3)));
  }
}

TEST_F(TorchScriptTest, AnArchiveTakesAnotherDtypeAndTrainingMode) {
  EncoderDecoderOptions options = transformer_variants()[3].second;
  options.layer().dropout(0.5);
  EncoderDecoder model = randomised(EncoderDecoder(options));
  torch::jit::Module script = exported_and_reloaded(model);
  const std::vector<c10::IValue> inputs{random_source(), random_target()};
  const at::Tensor expected = script.forward(inputs).toTensor();
  script.to(at::kFloat);
  const at::Tensor narrow = script.forward(inputs).toTensor();
  EXPECT_EQ(narrow.scalar_type(), at::kFloat);
  EXPECT_TRUE(close(narrow, expected, 1e-4));
  script.train();
  EXPECT_FALSE(close(script.forward(inputs).toTensor(), expected, 1e-2));
}

TEST_F(TorchScriptTest, AnArchiveGivesItsModelsGradients) {
  const auto expect_same_gradients = [](auto model) {
    torch::jit::Module script = exported_and_reloaded(model);
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const SequenceMasks masks = ragged_masks();
    const at::Tensor is_real = at::arange(kTargetLength) < masks.target_lengths().unsqueeze(1);
    const at::Tensor logits =
        script.forward({source, target, masks.source_lengths(), masks.target_lengths()}).toTensor();
    logits.index({is_real}).square().sum().backward();
    const at::Tensor expected = model(source, target, masks);
    expected.index({is_real}).square().sum().backward();
    const auto parameters = model->named_parameters();
    ASSERT_EQ(script.named_parameters().size(), parameters.size());
    for (const auto& [name, parameter] : script.named_parameters()) {
      EXPECT_TRUE(close(parameter.grad(), parameters[name].grad())) << name;
    }
  };
  expect_same_gradients(randomised(EncoderDecoder(transformer_variants()[5].second)));
  expect_same_gradients(randomised(RecurrentEncoderDecoder(small_recurrent_model())));
}

using ArchiveTest = OnEachDevice;

INSTANTIATE_TEST_SUITE_P(Cpu, ArchiveTest, testing::Values(at::kCPU));
INSTANTIATE_TEST_SUITE_P(Cuda, ArchiveTest, testing::Values(at::kCUDA));

TEST_P(ArchiveTest, AnArchiveFromTheCpuLoadsThere) {
  const auto expect_loads = [](auto model) {
    std::stringstream file;
    to_torchscript(model).save(file);
    torch::jit::Module script = torch::jit::load(file, at::Device(GetParam()));
    const at::Tensor source = random_source();
    const c10::IValue best = script.run_method("generate", source.to(GetParam()), 1, 2, 5, 3);
    const at::Tensor scores = best.toTupleRef().elements()[2].toTensor();
    EXPECT_EQ(scores.device().type(), GetParam());
    EXPECT_TRUE(
        close(scores, model->generate(source, SearchOptions(1, 2, 5).beam_size(3)).scores, 1e-4));
  };
  for (const size_t index : {3, 5, 6}) {
    expect_loads(EncoderDecoder(transformer_variants()[index].second));
  }
  expect_loads(RecurrentEncoderDecoder(small_recurrent_model()));
}

}  // namespace
}  // namespace attnops::nn::test
