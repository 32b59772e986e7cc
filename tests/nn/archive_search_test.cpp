// An archive's `generate` and `search`, which run the library's own on the archive's parameters.
#include <ATen/CPUGeneratorImpl.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/optim/sgd.h>

#include <future>
#include <sstream>

#include "attnops/nn/encoder_layer.h"
#include "attnops/torchscript.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

std::string saved(const torch::jit::Module& script) {
  std::stringstream file;
  script.save(file);
  return file.str();
}

torch::jit::Module opened(const std::string& bytes) {
  std::stringstream file(bytes);
  return torch::jit::load(file);
}

/// Bit for bit, since the same code runs.
void expect_identical(const c10::IValue& found, const auto& expected) {
  const auto& parts = found.toTupleRef().elements();
  EXPECT_TRUE(parts[0].toTensor().equal(expected.tokens));
  EXPECT_TRUE(parts[1].toTensor().equal(expected.lengths));
  EXPECT_TRUE(close(parts[2].toTensor(), expected.scores, 0.0));
  ASSERT_EQ(parts.size() > 3 && parts[3].isTensor(), expected.alignment.defined());
  EXPECT_TRUE(!expected.alignment.defined() || parts[3].toTensor().equal(expected.alignment));
}

void expect_refusal(const std::function<void()>& action, const std::string& expected) {
  try {
    action();
    ADD_FAILURE() << "no error, instead of: " << expected;
  } catch (const std::exception& error) {
    EXPECT_NE(std::string(error.what()).find(expected), std::string::npos) << error.what();
  }
}

at::Generator seeded(uint64_t seed) {
  return at::make_generator<at::CPUGeneratorImpl>(seed);
}

class ArchiveSearchTest : public Seeded {
 protected:
  void SetUp() override {
    Seeded::SetUp();
    model = randomised(LanguageModel(
        LanguageModelOptions(kTargetVocabulary, layer_variants()[3].second).num_layers(2)));
    model->to(at::kFloat);
    model->eval();
    prompts = random_target();
  }

  torch::jit::Module exported(std::string_view precision) {
    pack_weights(*model, precision);
    return opened(saved(to_torchscript(model)));
  }
  c10::IValue best_of(torch::jit::Module& script) const {
    return script.get_method("search")({prompts, 6}, {{"beam_size", 3}, {"num_outputs", 2}});
  }
  Hypotheses best_of_model() {
    return model->generate(prompts, GenerationOptions(6).beam_size(3).num_outputs(2));
  }
  /// Gives the model the archive's values.
  void follow(const torch::jit::Module& script, std::string_view precision) {
    const at::NoGradGuard no_grad;
    const auto parameters = model->named_parameters();
    for (const auto& [name, parameter] : script.named_parameters()) {
      parameters[name].copy_(parameter);
    }
    pack_weights(*model, precision);
  }

  LanguageModel model{nullptr};
  at::Tensor prompts;
};

TEST_F(ArchiveSearchTest, HasThePrecisionOfEachPartOfItsModel) {
  at::Tensor other_scores;
  const auto expect_its_own = [&](torch::jit::Module script) {
    const Hypotheses expected = best_of_model();
    expect_identical(best_of(script), expected);
    EXPECT_FALSE(other_scores.defined() && other_scores.equal(expected.scores));
    other_scores = expected.scores;
  };
  for (const char* precision : {"float32", "bfloat16", "int8"}) {
    SCOPED_TRACE(precision);
    expect_its_own(exported(precision));
  }
  pack_weights(*model->stack->layers[1], "bfloat16");
  expect_its_own(opened(saved(to_torchscript(model))));
}

TEST_F(ArchiveSearchTest, FollowsAnOptimizer) {
  for (const char* precision : {"float32", "int8"}) {
    torch::jit::Module script = exported(precision);
    std::vector<at::Tensor> parameters;
    for (const at::Tensor& parameter : script.parameters()) {
      parameters.push_back(parameter);
    }
    torch::optim::SGD optimizer(parameters, 0.1);
    for (int step = 0; step < 3; ++step) {
      const at::Tensor before = best_of(script).toTupleRef().elements()[2].toTensor();
      optimizer.zero_grad();
      script.forward({prompts}).toTensor().square().mean().backward();
      optimizer.step();
      follow(script, precision);
      expect_identical(best_of(script), best_of_model());
      EXPECT_FALSE(best_of_model().scores.equal(before));
    }
  }
}

TEST_F(ArchiveSearchTest, FollowsEachParameterThatIsWrittenOrReplaced) {
  torch::jit::Module script = exported("int8");
  for (const auto& [name, parameter] : script.named_parameters()) {
    SCOPED_TRACE(name);
    best_of(script);
    parameter.data_ptr<float>()[0] += 1;
    follow(script, "int8");
    expect_identical(best_of(script), best_of_model());
  }
  torch::jit::Module output = script.attr("output").toModule();
  output.setattr("bias", at::randn({kTargetVocabulary}));
  follow(script, "int8");
  expect_identical(best_of(script), best_of_model());

  output.setattr("bias", at::randn({2}));
  expect_refusal([&] { best_of(script); },
                 "parameter output.bias must be floating point, of shape [13], got Float of "
                 "shape [2]");
}

TEST_F(ArchiveSearchTest, FollowsAWriteThroughAPointerThatWasTakenBefore) {
  torch::jit::Module script = exported("int8");
  const at::Tensor weight = script.attr("output").toModule().attr("weight").toTensor();
  auto* values = weight.data_ptr<float>();
  best_of(script);
  values[weight.numel() - 1] += 1;
  follow(script, "int8");
  expect_identical(best_of(script), best_of_model());
  EXPECT_EQ(weight.data_ptr<float>(), values);
}

TEST_F(ArchiveSearchTest, AModelThatWasLoadedForInferenceIsExportedWhole) {
  auto loaded = skip_init<LanguageModel>(model->options);
  load_for_inference(*loaded, stored_in(*model), "int8");
  torch::jit::Module script = opened(saved(to_torchscript(loaded)));
  const auto parameters = model->named_parameters();
  for (const auto& [name, parameter] : script.named_parameters()) {
    EXPECT_TRUE(parameter.equal(parameters[name])) << name;
  }
  pack_weights(*model, "int8");
  expect_identical(best_of(script), best_of_model());
}

TEST_F(ArchiveSearchTest, ForwardMayRunBesideTheFirstSearch) {
  const std::string bytes = saved(exported("int8"));
  const at::Tensor expected = opened(bytes).forward({prompts}).toTensor();
  for (int round = 0; round < 5; ++round) {
    torch::jit::Module script = opened(bytes);
    auto search = std::async(std::launch::async, [&] { return best_of(script); });
    while (search.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      EXPECT_TRUE(close(script.forward({prompts}).toTensor(), expected, 1e-5));
    }
    expect_identical(search.get(), best_of_model());
  }
}

TEST_F(ArchiveSearchTest, FollowsAnotherDtypeAndKeepsItsPrecision) {
  torch::jit::Module script = exported("int8");
  const Hypotheses narrow = best_of_model();
  expect_identical(best_of(script), narrow);
  script.to(at::kDouble);
  model->to(at::kDouble);
  expect_identical(best_of(script), best_of_model());
  script.to(at::kFloat);
  expect_identical(best_of(script), narrow);
}

TEST_F(ArchiveSearchTest, SurvivesSavingAgainAndCopying) {
  torch::jit::Module script = exported("int8");
  const Hypotheses expected = best_of_model();
  best_of(script);
  std::vector copies{opened(saved(script)), script.clone(), script.deepcopy()};
  expect_identical(best_of(script), expected);
  script.attr("output").toModule().attr("weight").toTensor().data().zero_();
  best_of(script);
  for (torch::jit::Module& copy : copies) {
    expect_identical(best_of(copy), expected);
  }
}

TEST_F(ArchiveSearchTest, AFirstCallInAnyModeLeavesLaterOnesAlike) {
  torch::jit::Module script = exported("int8");
  {
    const Autocast autocast;
    best_of(script);
  }
  expect_identical(best_of(script), best_of_model());
  const std::string bytes = saved(script);
  {
    const c10::InferenceMode inference;
    script = opened(bytes);
    expect_identical(best_of(script), best_of_model());
  }
  expect_identical(best_of(script), best_of_model());
}

TEST_F(ArchiveSearchTest, ThreadsShareItFromTheFirstCallOn) {
  torch::jit::Module script = exported("int8");
  std::vector<std::future<c10::IValue>> calls(8);
  for (auto& call : calls) {
    call = std::async(std::launch::async, [&] { return best_of(script); });
  }
  for (auto& call : calls) {
    expect_identical(call.get(), best_of_model());
  }
}

TEST_F(ArchiveSearchTest, SamplesAsItsModelDoes) {
  torch::jit::Module script = exported("float32");
  const auto expect_samples = [&](torch::jit::Kwargs arguments, const SamplingOptions& sampling) {
    arguments.insert({{"temperature", 1.5}, {"num_outputs", 3}});
    at::manual_seed(1);
    const c10::IValue found = script.get_method("search")({prompts, 8}, arguments);
    at::manual_seed(1);
    const auto options = GenerationOptions(8).num_outputs(3);
    expect_identical(found,
                     model->generate(prompts, GenerationOptions(options).sampling(
                                                  SamplingOptions(sampling).temperature(1.5))));
  };
  expect_samples({}, {});  // so the first call, which builds the model, draws nothing else
  expect_samples({{"top_k", 4}, {"generator", seeded(2)}},
                 SamplingOptions().top_k(4).generator(seeded(2)));
  const auto each = [] { return std::vector{seeded(3), seeded(4), seeded(5)}; };
  expect_samples({{"top_p", 0.6}, {"generators", c10::List<at::Generator>(each())}},
                 SamplingOptions().top_p(0.6).generators(each()));
  expect_refusal([&] { script.get_method("search")({prompts, 8}, {{"top_k", 4}}); },
                 "need a temperature, which turns sampling on, got temperature=None");
}

TEST_F(ArchiveSearchTest, KeepsEachRule) {
  torch::jit::Module script = exported("float32");
  const std::vector<int64_t> ends{0, 1, 2, 3, 4, 5};
  const auto options = GenerationOptions(6).end_tokens(ends).beam_size(2).length_penalty(1.0);
  const auto expect_kept = [&](const char* name, const c10::IValue& value, TokenRules rules) {
    SCOPED_TRACE(name);
    const Hypotheses expected =
        model->generate(prompts, GenerationOptions(options).rules(std::move(rules)));
    expect_identical(script.get_method("search")({prompts, 6, ends, 1, 2, 1.0}, {{name, value}}),
                     expected);
    EXPECT_FALSE(expected.scores.equal(model->generate(prompts, options).scores));
  };
  c10::Dict<int64_t, int64_t> forced;
  forced.insert(kTargetLength, 7);
  expect_kept("repetition_penalty", 3.0, TokenRules().repetition_penalty(3.0));
  expect_kept("no_repeat_ngram_size", 1, TokenRules().no_repeat_ngram_size(1));
  expect_kept("min_length", 11, TokenRules().min_length(11));
  expect_kept("min_new_tokens", 5, TokenRules().min_new_tokens(5));
  expect_kept("forced_tokens", forced, TokenRules().forced_tokens({{kTargetLength, 7}}));
  const c10::IValue cut = script.get_method("generate")(
      {prompts, c10::IValue(), 3}, {{"forced_last_tokens", std::vector<int64_t>{9}}});
  EXPECT_TRUE(cut.toTupleRef().elements()[0].toTensor().select(1, 2).eq(9).all().item<bool>());
}

TEST_F(ArchiveSearchTest, AnEncoderDecoderGivesItsBestAfterAForcedPrefix) {
  const auto check = [&](auto translator) {
    randomised(translator)->eval();
    torch::jit::Module script = opened(saved(to_torchscript(translator)));
    const at::Tensor source = random_source();
    const at::Tensor lengths = at::tensor({2, 5, 3});
    const auto masks = ragged_masks().source_mask(at::arange(kSourceLength).ne(2).expand({3, -1}));
    const auto options =
        GenerationOptions(4).end_tokens({1, 2}).num_outputs(2).beam_size(3).with_alignment(true);
    expect_identical(
        script.run_method("search", source, prompts, 4, options.end_tokens(), 2, 3, 0.0, lengths,
                          true, masks.source_lengths(), masks.source_mask()),
        search(*translator->searchable(source, masks), prompts, options, lengths));

    const auto sampled = SearchOptions(0, 1, 6)
                             .sampling(SamplingOptions().generator(seeded(1)))
                             .rules(TokenRules().min_new_tokens(3));
    expect_identical(script.get_method("generate")(
                         {source, 0, 1, 6},
                         {{"temperature", 1.0}, {"generator", seeded(1)}, {"min_new_tokens", 3}}),
                     translator->generate(source, sampled));
  };
  check(EncoderDecoder(small_model()));
  check(RecurrentEncoderDecoder(small_recurrent_model()));
}

TEST_F(ArchiveSearchTest, HasTheOptionsThatOnePartWasGiven) {
  EncoderLayerImpl& layer = model->stack->layers->at<EncoderLayerImpl>(1);
  layer.self_attn->options.window_left(1).scale(1.0 / 3);
  layer.options.activation(Activation::kGelu);
  layer.norm2 = layer.replace_module("norm2", Norm(small_layer().norm_eps(0.5)));
  layer.norm1 = layer.replace_module("norm1", Norm(small_layer().bias(false)));
  layer.register_parameter("unused", at::ones({2}));
  model->eval();
  torch::jit::Module script = exported("float32");
  expect_identical(best_of(script), best_of_model());
}

TEST_F(ArchiveSearchTest, RefusesDropoutThatIsOn) {
  torch::jit::Module script = to_torchscript(LanguageModel(
      LanguageModelOptions(kTargetVocabulary, small_layer().dropout(0.1)).num_layers(1)));
  script.train();
  expect_refusal([&] { best_of(script); }, "generate needs dropout to be off");
}

TEST_F(ArchiveSearchTest, RefusesADescriptionThatIsDamagedOrNewer) {
  std::stringstream original(saved(to_torchscript(model)));
  caffe2::serialize::PyTorchStreamReader reader(&original);
  // `after` is as long as `before`, so that the pickle around the description stays whole.
  const auto open_with = [&](const std::string& before, const std::string& after) {
    std::string bytes;
    caffe2::serialize::PyTorchStreamWriter writer([&](const void* data, size_t size) {
      bytes.append(static_cast<const char*>(data), size);
      return size;
    });
    for (const std::string& name : reader.getAllRecords()) {
      const auto [data, size] = reader.getRecord(name);
      std::string record(static_cast<const char*>(data.get()), size);
      if (name == "data.pkl") {
        record.replace(record.find(before), before.size(), after);
      }
      writer.writeRecord(name, record.data(), record.size());
    }
    writer.writeEndOfFile();
    return opened(bytes);
  };
  torch::jit::Module whole = open_with("attnops model 2", "attnops model 2");
  pack_weights(*model);
  expect_identical(best_of(whole), best_of_model());
  expect_refusal([&] { open_with("attnops model 2", "attnops model 3"); },
                 "format version must be at most 2, got 3. Load it with a later release");
  expect_refusal([&] { open_with("attnops model 2", "attnops mod#l 2"); },
                 "is damaged: it must start with");
  expect_refusal([&] { open_with("rotary_base 30", "rotary_base 31"); },
                 "is damaged: it must end with the checksum");
  expect_refusal([&] { open_with("\nchecksum ", "\nchecksun "); },
                 "is damaged: it must end with the checksum");
}

}  // namespace
}  // namespace attnops::nn::test
