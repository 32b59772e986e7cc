// load_for_inference, whose models hold one copy of their matrices.
#include <torch/nn/modules/container/sequential.h>
#include <torch/optim/sgd.h>
#include <torch/serialize.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <sstream>

#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/linear.h"
#include "attnops/nn/state_dict.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const c10::Error& error) {
    return error.msg();
  }
  return "no error";
}

bool says(const std::function<void()>& action, std::string_view part) {
  return message_of(action).find(part) != std::string::npos;
}

bool is_left_out(const at::Tensor& weight) {
  return says([&] { weight.sum(); }, "load_for_inference left out");
}

void expect_same_parameters(const torch::nn::Module& found, const torch::nn::Module& expected) {
  const auto parameters = found.named_parameters();
  for (const auto& parameter : expected.named_parameters()) {
    EXPECT_TRUE(parameters[parameter.key()].equal(*parameter)) << parameter.key();
    EXPECT_TRUE(parameters[parameter.key()].requires_grad());
  }
}

class InferenceLoadingTest : public Seeded {
 protected:
  void SetUp() override {
    Seeded::SetUp();
    original = randomised(LanguageModel(
        LanguageModelOptions(kTargetVocabulary, small_layer().gated(true)).num_layers(2)));
    original->to(at::kFloat);
    original->eval();
    tokens = random_target();
  }

  LanguageModel loaded(std::string_view precision = "int8") const {
    auto model = skip_init<LanguageModel>(original->options);
    load_for_inference(*model, stored_in(*original), precision);
    return model;
  }
  at::Tensor logits_of(LanguageModel model) const {
    const at::NoGradGuard no_grad;
    return model(tokens);
  }

  LanguageModel original{nullptr};
  at::Tensor tokens;
};

TEST_F(InferenceLoadingTest, EveryRouteOfEveryModelGivesWhatPackingGives) {
  const at::NoGradGuard no_grad;
  const at::Tensor source = random_source();
  const auto compare = [&](const auto& results_of) {
    return [&](auto packed) {
      packed->to(at::kFloat);
      for (const char* precision : {"float32", "bfloat16", "int8"}) {
        auto model = skip_init<decltype(packed)>(packed->options);
        const int64_t bytes = load_for_inference(*model, stored_in(*packed), precision);
        EXPECT_EQ(bytes, pack_weights(*packed, precision));
        const std::vector<at::Tensor> expected = results_of(packed);
        const std::vector<at::Tensor> found = results_of(model);
        for (size_t route = 0; route < expected.size(); ++route) {
          EXPECT_TRUE(found[route].equal(expected[route])) << precision << ", route " << route;
        }
      }
    };
  };
  const auto of_translator = [&](auto& model) -> std::vector<at::Tensor> {
    const auto search = SearchOptions(0, 1, 5).beam_size(3).with_alignment(attends(model));
    return {model(source, tokens), model(source.slice(0, 0, 0), tokens.slice(0, 0, 0)),
            model->loss(source, tokens, tokens), model->generate(source, search).scores};
  };
  for_each_model(compare(of_translator));
  const auto of_language_model = [&](LanguageModel& model) -> std::vector<at::Tensor> {
    return {model(tokens), model(tokens.slice(0, 0, 0)), model->loss(tokens, tokens),
            model->generate(tokens, GenerationOptions(4).beam_size(2)).scores};
  };
  for_each_language_model(compare(of_language_model));
}

TEST_F(InferenceLoadingTest, LeavesOutEachMatrixButTheEmbeddingsAndNamesOneThatIsRead) {
  for (const bool is_tied : {false, true}) {
    original = LanguageModel(LanguageModelOptions(original->options).tie_output(is_tied));
    LanguageModel model = loaded();
    EXPECT_FALSE(model->is_training());
    for (const auto& parameter : model->named_parameters()) {
      EXPECT_EQ(is_left_out(*parameter),
                parameter->dim() == 2 && parameter.key() != "embedding.weight")
          << parameter.key();
    }
    const char* first = "left out the values of stack.layers.0.self_attn.in_proj_weight";
    EXPECT_TRUE(says([&] { model(tokens); }, first));
    const Autocast autocast;
    EXPECT_TRUE(says([&] { logits_of(model); }, first));
  }
  const at::Tensor weight = loaded()->stack->layers->at<EncoderLayerImpl>(1).linear2->weight;
  EXPECT_TRUE(is_left_out(weight.t()[0]));
  EXPECT_TRUE(says([&] { weight.data().zero_(); }, "stack.layers.1.linear2.weight"));
}

TEST_F(InferenceLoadingTest, WhatNeedsTheWeightsBringsBackTheExactOnes) {
  const std::vector<std::function<LanguageModel(LanguageModel)>> actions{
      [](auto model) { return model->train(), model; },
      [](auto model) { return model->stack->layers[1]->train(), model; },
      [](auto model) { return model->to(at::kDouble), model->to(at::kFloat), model; },
      [](auto model) { return pack_weights(*model), model; },
      [](auto model) { return restore_weights(*model), model; },
      [](auto model) { return std::dynamic_pointer_cast<LanguageModelImpl>(model->clone()); },
      [](auto model) {
        std::stringstream file;
        torch::save(model, file);
        LanguageModel other(model->options);
        torch::load(other, file);
        return other;
      },
      [](auto model) {
        const c10::InferenceMode inference;
        return restore_weights(*model), model;
      }};
  for (const auto& action : actions) {
    expect_same_parameters(*action(loaded()), *original);
  }
}

TEST_F(InferenceLoadingTest, RestoredWeightsKeepTheirCopiesUntilTheyAreWritten) {
  LanguageModel model = loaded();
  const at::Tensor narrow = logits_of(model);
  const int64_t bytes = packed_bytes(*model);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  restore_weights(*model);
  EXPECT_EQ(packed_bytes(*model), bytes);
  EXPECT_TRUE(logits_of(model).equal(narrow));

  model->loss(tokens, tokens).backward();
  optimizer.step();
  EXPECT_EQ(packed_bytes(*model), 0);
  original->loss(tokens, tokens).backward();
  torch::optim::SGD(original->parameters(), 0.1).step();
  expect_same_parameters(*model, *original);
}

TEST_F(InferenceLoadingTest, AChangeOfAnyStoredBitIsRefusedAndTheModelStillRuns) {
  Linear stored(67, 35);  // two blocks of the fingerprint, and a part of one
  Linear model(67, 35);
  load_for_inference(*model, stored_in(*stored));
  auto* words = reinterpret_cast<uint32_t*>(stored->weight.data_ptr<float>());
  for (int64_t n = 0; n < stored->weight.numel(); n += 1 + n % 7) {
    words[n] ^= 1U << n % 32;
    EXPECT_TRUE(says([&] { model->train(); }, "weight must still be stored as")) << n;
    words[n] ^= 1U << n % 32;
  }
  std::swap_ranges(words, words + 1024, words + 1024);
  EXPECT_TRUE(says([&] { model->train(); }, "its file has changed"));
  std::swap_ranges(words, words + 1024, words + 1024);
  EXPECT_FALSE(model->is_training());
  const at::NoGradGuard no_grad;
  const at::Tensor x = at::randn({3, 67});
  EXPECT_TRUE(close(
      model(x),
      at::linear(x.to(at::kDouble), stored->weight.to(at::kDouble), stored->bias.to(at::kDouble))
          .to(at::kFloat),
      1e-5));
  model->train();
  expect_same_parameters(*model, *stored);
}

TEST_F(InferenceLoadingTest, AFileMayBeDeletedButNotRewritten) {
  const std::string path = c10::str(testing::TempDir(), "attnops_", getpid(), ".safetensors");
  const auto write = [&](std::vector<float> values) {
    const std::string header = R"({"weight":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]}})";
    const uint64_t size = header.size();
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&size), sizeof size) << header;
    file.write(reinterpret_cast<const char*>(values.data()), 4 * std::ssize(values));
  };
  write({1, 2, 3, 4});
  if (says([&] { open_safetensors(path); }, "this build cannot read those")) {
    GTEST_SKIP() << "needs nlohmann_json";
  }
  Linear model(torch::nn::LinearOptions(2, 2).bias(false));
  load_for_inference(*model, open_safetensors(path), "int8");
  write({1, 2, 3, 5});
  EXPECT_TRUE(says([&] { model->train(); }, "its file has changed"));
  write({1});
  EXPECT_TRUE(
      says([&] { model->train(); }, path + ": reading weight failed: the file has changed"));
  write({1, 2, 3, 4});
  std::filesystem::remove(path);
  model->train();
  EXPECT_TRUE(model->weight.equal(at::tensor({1.F, 2.F, 3.F, 4.F}).view({2, 2})));
  expect_error([&] { open_safetensors(path); }, "open_safetensors: cannot open " + path);
}

TEST_F(InferenceLoadingTest, AFailedRestoreChangesNoPart) {
  LanguageModel model = loaded();
  const at::Tensor before = logits_of(model);
  original->stack->layers->at<EncoderLayerImpl>(1).linear2->weight.data().mul_(2);
  EXPECT_TRUE(says([&] { model->train(); }, "stack.layers.1.linear2.weight must still be"));
  for (const auto& part : model->modules()) {
    EXPECT_FALSE(part->is_training());
  }
  EXPECT_TRUE(logits_of(model).equal(before));
}

TEST_F(InferenceLoadingTest, LoadingAgainNeedsOnlyTheWeightsThatItKeeps) {
  const auto parameters_of = [](const torch::nn::Module& module) {
    StateDict all;
    for (const auto& parameter : module.named_parameters()) {
      all[parameter.key()] = parameter.value();
    }
    return all;
  };
  LanguageModel first = loaded();
  LanguageModel second = loaded();
  LanguageModel third = loaded();
  load_state_dict(*third, parameters_of(*third));
  expect_same_parameters(*third, *original);
  third = loaded();

  original->stack->layers->at<EncoderLayerImpl>(1).linear2->weight.data().mul_(2);
  load_for_inference(*first, stored_in(*original), "int8");
  EXPECT_TRUE(logits_of(first).equal(logits_of(loaded())));
  EXPECT_TRUE(is_left_out(first->output->weight));
  load_state_dict(*second, parameters_of(*original));
  expect_same_parameters(*second, *original);
  load_state_dict(*third->stack, parameters_of(*original), "stack.");
  expect_same_parameters(*third, *original);
}

TEST_F(InferenceLoadingTest, AModuleIsNotItsOwnSource) {
  const auto before = original->clone();
  EXPECT_TRUE(says([&] { load_for_inference(*original, stored_in(*original)); }, "left out"));
  expect_same_parameters(*original, *before);
}

TEST_F(InferenceLoadingTest, AMoveThatChangesNothingKeepsTheOneCopy) {
  LanguageModel model = loaded();
  const at::Tensor narrow = logits_of(model);
  model->to(at::kCPU);
  model->to(at::kFloat);
  model->to(at::kCPU, at::kFloat);
  EXPECT_TRUE(is_left_out(model->output->weight));
  EXPECT_TRUE(logits_of(model).equal(narrow));
}

TEST_F(InferenceLoadingTest, DataThatTheUserSetsStays) {
  LanguageModel model = loaded("float32");
  const at::Tensor other = at::randn_like(original->output->weight);
  model->output->weight.set_data(other);
  original->output->weight.set_data(other.clone());
  EXPECT_TRUE(close(logits_of(model), logits_of(original), 1e-4));
  model->train();
  expect_same_parameters(*model, *original);
}

TEST_F(InferenceLoadingTest, KeepsAMatrixThatSomethingElseReads) {
  const auto build = [] {
    torch::nn::Sequential layers(Linear(8, 8), Linear(8, 8), Linear(8, 8), Linear(8, 8),
                                 torch::nn::Linear(8, 8));
    layers->at<LinearImpl>(1).weight = layers->at<LinearImpl>(0).weight;
    return layers;
  };
  torch::nn::Sequential stored = build();
  torch::nn::Sequential model = build();
  const at::Tensor view = model->at<LinearImpl>(2).weight.detach().t();
  load_for_inference(*model, stored_in(*stored));
  for (const auto& parameter : model->named_parameters()) {
    EXPECT_EQ(is_left_out(*parameter), parameter.key() == "3.weight") << parameter.key();
  }
  EXPECT_TRUE(view.equal(stored->at<LinearImpl>(2).weight.t()));
  const at::NoGradGuard no_grad;
  const at::Tensor x = at::randn({3, 8});
  EXPECT_TRUE(close(model->forward(x), stored->forward(x), 1e-5));

  model->to(at::kDouble);
  EXPECT_EQ(load_for_inference(*model, stored_in(*stored)), 0);
  EXPECT_FALSE(is_left_out(model->at<LinearImpl>(3).weight));
}

TEST_F(InferenceLoadingTest, NamesWhatDoesNotFitAndCanLoadAgain) {
  LanguageModel model = loaded("float32");
  const at::Tensor expected = logits_of(model);
  const auto refuses = [&](const std::function<void(StoredWeights&)>& spoil, const char* precision,
                           std::string_view part) {
    StoredWeights weights = stored_in(*original);
    spoil(weights);
    return says([&] { load_for_inference(*model, weights, precision); }, part);
  };
  const std::string name = "stack.layers.1.linear2.weight";
  EXPECT_TRUE(refuses([](auto&) {}, "int4", R"(or "int8", got "int4")"));
  EXPECT_TRUE(refuses([&](auto& all) { all.erase(name); }, "int8", name + " is missing"));
  EXPECT_TRUE(refuses([&](auto& all) { all[name].shape = {3}; }, "int8", "must have shape"));
  EXPECT_TRUE(logits_of(model).equal(expected));

  const auto giving = [&](const at::Tensor& values) {
    return [&, values](StoredWeights& all) { all[name].read = [values] { return values; }; };
  };
  EXPECT_TRUE(refuses(giving(at::zeros({1})), "int8", "reading " + name + " must give its shape"));
  EXPECT_TRUE(
      refuses(giving(original->named_parameters()[name] * NAN), "int8", "cannot pack " + name));
  load_for_inference(*model, stored_in(*original));
  EXPECT_TRUE(logits_of(model).equal(expected));
}

TEST_F(InferenceLoadingTest, ThreadsShareTheModel) {
  const LanguageModel model = loaded();
  std::vector<std::future<at::Tensor>> calls(4);
  for (auto& call : calls) {
    call = std::async(std::launch::async, [&] { return logits_of(model); });
  }
  for (auto& call : calls) {
    EXPECT_TRUE(call.get().equal(logits_of(model)));
  }
}

TEST_F(InferenceLoadingTest, SkipInitTakesNoRandomNumber) {
  at::manual_seed(3);
  const at::Tensor expected = at::rand({4});
  at::manual_seed(3);
  const auto model = skip_init<LanguageModel>(original->options);
  EXPECT_TRUE(at::rand({4}).equal(expected));
}

}  // namespace
}  // namespace attnops::nn::test
