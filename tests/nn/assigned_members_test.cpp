// A user may assign another tensor to a module's member, or put a part of their own in its place.
#include <torch/serialize.h>

#include <sstream>

#include "assigned_members.h"
#include "attnops/nn/graph_attention.h"
#include "attnops/nn/neighborhood_attention.h"
#include "attnops/nn/state_dict.h"
#include "each_module.h"

namespace attnops::nn::test {
namespace {

using AssignedMembersTest = Seeded;

template <typename Holder>
Holder copy_of(const Holder& module) {
  return std::dynamic_pointer_cast<typename Holder::ContainedType>(module->clone());
}

template <typename Holder, typename Inputs>
void expect_stored_as_it_runs(Holder module, const Inputs& inputs) {
  const at::Tensor before = std::apply(module, inputs);
  Holder loaded = copy_of(module);
  assign_every_member(*module);
  const at::Tensor expected = std::apply(module, inputs);
  EXPECT_EQ(close(before, expected, 1e-6), module->parameters().empty());
  EXPECT_TRUE(close(std::apply(copy_of(module), inputs), expected)) << "clone";
  std::stringstream bytes;
  torch::save(module, bytes);
  torch::load(loaded, bytes);
  EXPECT_TRUE(close(std::apply(loaded, inputs), expected)) << "save";
  for (const at::Tensor& parameter : loaded->parameters()) {
    EXPECT_TRUE(parameter.requires_grad());
  }
}

TEST_F(AssignedMembersTest, WhatRunsIsWhatIsSavedAndCloned) {
  for_each_module([](const auto& module, const auto& make_inputs) {
    expect_stored_as_it_runs(module, make_inputs(kBatch, 6));
  });
  const at::Tensor x = random_features(4);
  expect_stored_as_it_runs(
      randomised(MultiheadAttention(
          MultiheadAttentionOptions(kWidth, kHeads).kdim(2).vdim(2).score("additive"))),
      std::tuple(x, x.slice(2, 0, 2), x.slice(2, 2, 4)));
  expect_stored_as_it_runs(
      randomised(NeighborhoodAttention(
          NeighborhoodAttentionOptions(kWidth, kHeads, {3}).relative_bias(true).score("additive"))),
      std::tuple(x));
  expect_stored_as_it_runs(randomised(GraphAttention(GraphAttentionOptions(kWidth, 4, 2))),
                           std::tuple(x[0], at::randint(4, {2, 9}, at::kLong)));
}

TEST_F(AssignedMembersTest, OneThatNoParameterCouldHoldIsNotStored) {
  MultiheadAttention module(MultiheadAttentionOptions(kWidth, kHeads).bias(false));
  module->in_proj_bias = at::ones({3 * kWidth});
  const std::string fault =
      ": the member in_proj_bias of a attnops::nn::MultiheadAttentionImpl must hold what its "
      "parameter of that name does (no tensor), got shape [45]. Replace the module with one that "
      "has such a parameter";
  std::stringstream bytes;
  expect_error([&] { torch::save(module, bytes); }, "save" + fault);
  expect_error([&] { module->clone(); }, "clone" + fault);
}

TEST_F(AssignedMembersTest, LoadingRefusesOneThatItWouldNotReach) {
  EncoderLayer layer(small_layer());
  std::stringstream bytes;
  torch::save(layer, bytes);
  const auto weights = layer->named_parameters().pairs();
  layer->linear1->weight = layer->linear1->weight * 2;
  const std::string fault =
      ": linear1.weight must be one of the module's parameters, got a tensor that was assigned to "
      "it, which loading would not change. Load first, and assign it afterwards";
  expect_error([&] { torch::load(layer, bytes); }, "load" + fault);
  expect_error([&] { load_state_dict(*layer, {weights.begin(), weights.end()}); },
               "load_state_dict" + fault);
}

TEST_F(AssignedMembersTest, WeightsTiedAcrossLayersLoadAndStayTiedInAClone) {
  const auto tied = [] {
    Encoder stack = randomised(Encoder(StackOptions(small_layer(), 2)));
    stack->layers->at<EncoderLayerImpl>(1).linear1->weight =
        stack->layers->at<EncoderLayerImpl>(0).linear1->weight;
    return stack;
  };
  Encoder saved = tied();
  Encoder loaded = tied();
  std::stringstream bytes;
  torch::save(saved, bytes);
  torch::load(loaded, bytes);
  const at::Tensor x = random_features(4);
  EXPECT_TRUE(close(loaded(x), saved(x)));

  const auto copy = std::dynamic_pointer_cast<EncoderImpl>(saved->clone());
  const at::Tensor first = copy->named_parameters()["layers.0.linear1.weight"];
  EXPECT_TRUE(copy->layers->at<EncoderLayerImpl>(1).linear1->weight.is_same(first));
  EXPECT_TRUE(close(copy->forward(x), saved(x)));
}

TEST_F(AssignedMembersTest, WeightsTiedWithinAModuleOfTheUsersLoad) {
  struct Pair : torch::nn::Module {
    Pair() { second->linear1->weight = first->linear1->weight; }
    EncoderLayer first = register_module("first", randomised(EncoderLayer(small_layer())));
    EncoderLayer second = register_module("second", randomised(EncoderLayer(small_layer())));
  };
  const auto saved = std::make_shared<Pair>();
  auto loaded = std::make_shared<Pair>();
  std::stringstream bytes;
  torch::save(saved, bytes);
  torch::load(loaded, bytes);
  const at::Tensor x = random_features(4);
  EXPECT_TRUE(close(loaded->second(x), saved->second(x)));
}

TEST_F(AssignedMembersTest, OneComputedUnderInferenceModeIsSaved) {
  EncoderLayer saved = randomised(EncoderLayer(small_layer()));
  {
    const c10::InferenceMode inference;
    saved->linear1->weight = saved->linear1->weight * 2;
  }
  std::stringstream bytes;
  torch::save(saved, bytes);
  EncoderLayer loaded = randomised(EncoderLayer(small_layer()));
  torch::load(loaded, bytes);
  EXPECT_TRUE(loaded->linear1->weight.equal(saved->linear1->weight));
}

TEST_F(AssignedMembersTest, APartThatIsNotRegisteredIsNotStored) {
  EncoderLayer layer(small_layer());
  layer->linear2 = torch::nn::Linear(20, kWidth);
  std::stringstream bytes;
  EXPECT_THROW(torch::save(layer, bytes), c10::Error);
  EXPECT_THROW(layer->clone(), c10::Error);
}

struct OwnLinear : torch::nn::LinearImpl {
  using LinearImpl::LinearImpl;
};

struct OwnLayer : EncoderLayerImpl {
  using EncoderLayerImpl::EncoderLayerImpl;
};

TEST_F(AssignedMembersTest, APartOfASubclassIsRefused) {
  const at::Tensor x = at::randn({1, 4, kWidth});
  const std::string ending = ", whose own forward would never be called";
  const std::string space = "attnops::nn::test::(anonymous namespace)::";
  EncoderLayer layer(small_layer());
  layer->linear2 = torch::nn::Linear(std::static_pointer_cast<torch::nn::LinearImpl>(
      layer->replace_module("linear2", std::make_shared<OwnLinear>(20, kWidth))));
  expect_error([&] { layer(x); },
               "EncoderLayer: linear2 must be exactly a torch::nn::LinearImpl, "
               "got a " +
                   space + "OwnLinear" + ending);
  Encoder stack(StackOptions(small_layer(), 1));
  stack->layers->begin()[0] =
      stack->layers->replace_module("0", std::make_shared<OwnLayer>(small_layer()));
  expect_error([&] { stack(x); },
               "Encoder: each of layers must be exactly a attnops::nn::EncoderLayerImpl, got a " +
                   space + "OwnLayer" + ending);
}

}  // namespace
}  // namespace attnops::nn::test
