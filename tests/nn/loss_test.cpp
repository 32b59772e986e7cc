// The models' `loss`, against the cross-entropy of the reference's logits.

#include <ATen/record_function.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using LossTest = Seeded;

/// logits (N, V), labels (N).
at::Tensor loss_formula(const at::Tensor& logits, const at::Tensor& labels,
                        const LossOptions& options) {
  const at::Tensor counts = labels != options.ignore_index();
  const int64_t vocabulary = logits.size(1);
  const at::Tensor wanted = (labels.unsqueeze(1) == at::arange(vocabulary)).to(at::kDouble) *
                                (1 - options.label_smoothing()) +
                            options.label_smoothing() / vocabulary;
  const at::Tensor sum =
      (wanted * (logits.logsumexp(1, /*keepdim=*/true) - logits) * counts.unsqueeze(1)).sum();
  return options.average() ? sum / counts.sum() : sum;
}

/// Each of the two has the other's value, and its gradients after a factor that is not 1.
void expect_same_loss(const torch::nn::Module& model, const at::Tensor& actual,
                      const torch::nn::Module& exact_model, const at::Tensor& expected,
                      double tolerance = 1e-10) {
  EXPECT_TRUE(close(actual, expected, tolerance));
  const auto actual_grads = torch::autograd::grad({actual * -1.5}, model.parameters());
  const auto expected_grads = torch::autograd::grad({expected * -1.5}, exact_model.parameters());
  for (size_t index = 0; index < actual_grads.size(); ++index) {
    EXPECT_TRUE(close(actual_grads[index], expected_grads[index], tolerance))
        << model.named_parameters()[index].key();
  }
}

/// `loss(labels, options)` is the cross-entropy of `logits_of(sample)`, for each kind of option.
template <typename Loss, typename Logits>
void expect_loss_of_logits(const torch::nn::Module& model, const at::Tensor& lengths,
                           const Loss& loss, const Logits& logits_of) {
  for (const LossOptions& options :
       {LossOptions(), LossOptions().label_smoothing(0.2).ignore_index(3).average(false)}) {
    at::Tensor labels = random_target();
    labels.select(1, 1).fill_(options.ignore_index());
    if (lengths.defined()) {
      labels.masked_fill_(at::arange(kTargetLength) >= lengths.unsqueeze(1), 999);
    }
    std::vector<at::Tensor> logits;
    std::vector<at::Tensor> real_labels;
    for (int64_t sample = 0; sample < kBatch; ++sample) {
      logits.push_back(logits_of(sample));
      real_labels.push_back(unpadded(labels, lengths, sample));
    }
    expect_same_loss(model, loss(labels.to(at::kInt), options), model,
                     loss_formula(at::cat(logits), at::cat(real_labels), options));
  }
}

LanguageModel one_layer_model(int64_t vocabulary) {
  return randomised(LanguageModel(LanguageModelOptions(vocabulary, small_layer()).num_layers(1)));
}

TEST_F(LossTest, OfAnEncoderDecoderFollowsTheFormula) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    for (const SequenceMasks& masks : {SequenceMasks(), ragged_masks()}) {
      expect_loss_of_logits(
          *model, masks.target_lengths(),
          [&](const at::Tensor& labels, const LossOptions& options) {
            return model->loss(source, target, labels, masks, options);
          },
          [&](int64_t sample) {
            return reference::run(model, unpadded(source, masks.source_lengths(), sample),
                                  unpadded(target, masks.target_lengths(), sample))
                .output;
          });
    }
  });
}

TEST_F(LossTest, OfALanguageModelFollowsTheFormula) {
  for_each_language_model([](LanguageModel model) {
    const at::Tensor tokens = random_target();
    for (const at::Tensor& lengths : {at::Tensor(), at::tensor({2, 5, 3})}) {
      expect_loss_of_logits(
          *model, lengths,
          [&](const at::Tensor& labels, const LossOptions& options) {
            return model->loss(tokens, labels, lengths, options);
          },
          [&](int64_t sample) { return reference::run(model, unpadded(tokens, lengths, sample)); });
    }
  });
}

TEST_F(LossTest, HasForwardsDropoutAndLeavesOutWhatAMaskHides) {
  for_each_model([](auto model) {
    model->train();
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const at::Tensor labels = random_target();
    const at::Tensor is_real = at::tensor({0, 1, 0, 1, 1}).to(at::kBool).expand({kBatch, -1});
    const auto masks = SequenceMasks().target_mask(is_real);
    at::manual_seed(1);
    const at::Tensor actual = model->loss(source, target, labels, masks);
    at::manual_seed(1);
    const at::Tensor logits = model(source, target, masks);
    expect_same_loss(*model, actual, *model,
                     loss_formula(logits.index({is_real}), labels.index({is_real}), {}));
  });
}

TEST_F(LossTest, TakesItsRowsInChunksAndNoneThatIsIgnored) {
  constexpr int64_t kVocabulary = 8209;
  static std::vector<int64_t> chunks;
  const auto note = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()) == "aten::log_softmax") {
      chunks.push_back(call.inputs()[0].toTensor().size(0));
    }
    return nullptr;
  };
  LanguageModel model = one_layer_model(kVocabulary);
  const at::Tensor tokens = at::randint(kVocabulary, {1, 600}, at::kLong);
  const at::Tensor labels = at::randint_like(tokens, kVocabulary);
  labels.narrow(1, 100, 83).fill_(-100);
  const auto options = LossOptions().label_smoothing(0.1);

  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(note).needsInputs(true));
  const at::Tensor loss = model->loss(tokens, labels, {}, options);
  at::removeCallback(handle);
  EXPECT_EQ(std::exchange(chunks, {}), (std::vector<int64_t>{173, 173, 171}));
  expect_same_loss(*model, loss, *model,
                   loss_formula(reference::run(model, tokens[0]), labels[0], options));
}

TEST_F(LossTest, StaysNearFloat64InFloat32AndInBFloat16) {
  for (const bool is_tied : {false, true}) {
    const auto smooth = small_layer().activation(Activation::kGelu);
    const LanguageModel exact = randomised(
        LanguageModel(LanguageModelOptions(8209, smooth).num_layers(1).tie_output(is_tied)));
    LanguageModel model(std::dynamic_pointer_cast<LanguageModelImpl>(exact->clone()));
    model->to(at::kFloat);
    const at::Tensor tokens = at::randint(50, {1, 300}, at::kLong);
    const at::Tensor labels = at::randint(3, {1, 300}, at::kLong);
    const auto expect_near = [&](const at::Tensor& loss, double tolerance) {
      EXPECT_EQ(loss.scalar_type(), at::kFloat);
      expect_same_loss(*model, loss, *exact,
                       loss_formula(reference::run(exact, tokens[0]), labels[0], {}), tolerance);
    };
    expect_near(model->loss(tokens, labels), 1e-5);
    const auto under_autocast = [&] {
      const Autocast autocast;
      return model->loss(tokens, labels);
    };
    EXPECT_FALSE(close(under_autocast(), model->loss(tokens, labels), 1e-6));
    expect_near(under_autocast(), 0.02);
    model->to(at::kBFloat16);
    // The norms now add up their gradients over the 300 rows in bfloat16.
    expect_near(model->loss(tokens, labels), 0.15);
  }
}

TEST_F(LossTest, WorksWithAFrozenOutputLayerAndWithoutGradients) {
  LanguageModel model = one_layer_model(kTargetVocabulary);
  const at::Tensor tokens = random_target();
  const at::Tensor labels = random_target();
  const at::Tensor expected = loss_formula(model(tokens).flatten(0, 1), labels.flatten(), {});
  {
    const c10::InferenceMode inference;
    EXPECT_TRUE(close(model->loss(tokens, labels), expected));
  }
  const at::Tensor gradient = torch::autograd::grad({expected}, {model->embedding->weight})[0];
  model->output->weight.requires_grad_(false);
  const at::Tensor loss = model->loss(tokens, labels);
  loss.backward({}, /*retain_graph=*/true);
  loss.backward();
  EXPECT_FALSE(model->output->weight.grad().defined());
  EXPECT_TRUE(close(model->embedding->weight.grad(), 2 * gradient));
}

TEST_F(LossTest, IsZeroWhenNoPositionCounts) {
  LanguageModel model = one_layer_model(kTargetVocabulary);
  for (const at::Tensor& tokens : {random_target(), at::zeros({0, 4}, at::kLong)}) {
    const at::Tensor loss = model->loss(tokens, at::full_like(tokens, -100));
    EXPECT_EQ(loss.item<double>(), 0);
    loss.backward();
    EXPECT_FALSE(model->output->weight.grad().any().item<bool>());
  }
}

TEST_F(LossTest, RefusesBadArgumentsAndDerivativesThatItLacks) {
  LanguageModel model = one_layer_model(kTargetVocabulary);
  const at::Tensor tokens = random_target();
  const auto refuses = [&](const at::Tensor& labels, const std::string& message) {
    expect_error([&] { model->loss(tokens, labels); }, "LanguageModel: labels must " + message);
  };
  refuses({}, "be (batch, length), got an undefined tensor");
  refuses(tokens.flatten(), "be (batch, length), got shape [15]");
  refuses(tokens.to(at::kFloat), "be int32 or int64, got Float");
  refuses(tokens.narrow(0, 0, 2), "have the batch size of tokens (3), got shape [2, 5]");
  refuses(tokens.narrow(1, 0, 4), "have the length of tokens (5), got shape [3, 4]");
  for (const int64_t label : {-1, 13}) {
    refuses(at::full_like(tokens, label),
            "hold values from 0 to 12 (the vocabulary's last token, unless they are the "
            "ignore_index, -100), got " +
                std::to_string(label));
  }
  expect_error([&] { model->loss(tokens, tokens, {}, LossOptions().label_smoothing(1.5)); },
               "LanguageModel: label_smoothing must be from 0 to 1, got 1.5");
  expect_error(
      [&] {
        torch::autograd::grad({model->loss(tokens, tokens)}, model->parameters(), {}, true,
                              /*create_graph=*/true);
      },
      "loss: create_graph must be false, since loss has no second derivative, got true. "
      "Take the cross-entropy of forward's logits instead");

  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  at::Tensor& bias = model->output->bias;
  bias = at::_make_dual(bias, at::ones_like(bias), level);
  expect_error([&] { model->loss(tokens, tokens); },
               "LanguageModel: loss has no derivative in forward mode, got a tensor with a "
               "tangent. Take the cross-entropy of forward's logits instead");
  torch::autograd::forward_ad::exit_dual_level(level);
}

using LossOnDevice = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Cpu, LossOnDevice, testing::Values(at::kCPU));
INSTANTIATE_TEST_SUITE_P(Cuda, LossOnDevice, testing::Values(at::kCUDA));

TEST_P(LossOnDevice, Float32ThereIsNearFloat64OnTheCpu) {
  const LanguageModel exact = one_layer_model(kTargetVocabulary);
  LanguageModel model(std::dynamic_pointer_cast<LanguageModelImpl>(exact->clone(GetParam())));
  model->to(at::kFloat);
  const at::Tensor tokens = random_target().narrow(0, 0, 1);
  const at::Tensor there = tokens.to(GetParam());
  const auto options =
      LossOptions().label_smoothing(0.1).ignore_index(tokens[0][0].item<int64_t>());
  expect_same_loss(*model, model->loss(there, there, {}, options), *exact,
                   loss_formula(reference::run(exact, tokens[0]), tokens[0], options), 1e-4);
}

}  // namespace
}  // namespace attnops::nn::test
