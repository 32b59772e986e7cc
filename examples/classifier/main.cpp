// One label for each sequence: classifies 8x8 digits, each read as the set of its inked pixels.

#include <fmt/format.h>
#include <torch/nn/modules/linear.h>

#include <stdexcept>

#include "attnops/nn/encoder.h"
#include "classifier/digits.h"
#include "common/program.h"

namespace examples::classifier {
namespace {

namespace nn = attnops::nn;

constexpr int64_t kWidth = 48;
constexpr size_t kHoldOutEvery = 5;

class Classifier : public torch::nn::Module {
 public:
  Classifier() {
    const auto layer = nn::LayerOptions(kWidth, /*num_heads=*/3)
                           .dim_feedforward(2 * kWidth)
                           .dropout(0.0)
                           .norm_first(true);
    input_ = register_module("input", torch::nn::Linear(1 + 2 * kSide, kWidth));
    encoder_ = register_module("encoder", nn::Encoder(nn::StackOptions(layer, /*num_layers=*/2)));
    output_ = register_module("output", torch::nn::Linear(kWidth, kClasses));
  }

  /// images (B, 64) -> logits (B, kClasses). A pixel's vector holds its ink, its row and its
  /// column, so the order of the set does not matter, and the encoder needs no positions.
  at::Tensor forward(const at::Tensor& images) {
    const auto [ink, places] = (images / kFullInk).sort(1, /*descending=*/true);
    const at::Tensor pixels =
        at::cat({ink.unsqueeze(2), at::one_hot(places.floor_divide(kSide), kSide),
                 at::one_hot(places.remainder(kSide), kSide)},
                2);
    const at::Tensor is_inked = ink > 0;
    const at::Tensor counts = is_inked.sum(1);
    const at::Tensor encoded = encoder_(input_(pixels), nn::SequenceMasks().source_lengths(counts));
    return output_((encoded * is_inked.unsqueeze(2)).sum(1) / counts.clamp_min(1).unsqueeze(1));
  }

 private:
  torch::nn::Linear input_{nullptr};
  nn::Encoder encoder_{nullptr};
  torch::nn::Linear output_{nullptr};
};

struct Images {
  Images(const std::vector<Digit>& digits, const Batch& batch, at::Device device) {
    std::vector<float> all_pixels;
    Tokens all_labels;
    for (const size_t index : batch) {
      all_pixels.insert(all_pixels.end(), digits[index].pixels.begin(), digits[index].pixels.end());
      all_labels.push_back(digits[index].label);
    }
    pixels = at::tensor(all_pixels).view({-1, kSide * kSide}).to(device);
    labels = at::tensor(all_labels).to(device);
  }

  at::Tensor pixels;
  at::Tensor labels;
};

std::vector<size_t> lengths_of(const std::vector<Digit>& digits) {
  std::vector<size_t> lengths(digits.size(), kSide * kSide);
  return lengths;
}

}  // namespace
}  // namespace examples::classifier

int main(int argc, char** argv) {
  using namespace examples;
  using namespace examples::classifier;
  CLI::App app("Trains a classifier of 8x8 digits, and scores it on every fifth.", "classifier");
  CommonFlags common;
  TrainingOptions options{.steps = 2000, .learning_rate = 6e-3, .batch_size = 32};
  std::string path;
  common.add_to(app);
  app.add_option("--data", path, "Lines of 64 pixels from 0 to 16 and a label: digits.csv.gz")
      ->required()
      ->check(CLI::ExistingFile);
  add_training_flags(app, options);

  return run_program(app, argc, argv, [&] {
    const at::Device device = common.start();
    std::vector<Digit> training;
    std::vector<Digit> test;
    for (const Digit& digit : read_digits(read_text(path), path)) {
      ((training.size() + test.size() + 1) % kHoldOutEvery == 0 ? test : training).push_back(digit);
    }
    if (test.empty()) {
      throw std::runtime_error(
          fmt::format("{} must have at least {} images, to hold one out, got {}", path,
                      kHoldOutEvery, training.size()));
    }
    Classifier model;
    model.to(device);

    Trainer(model.parameters())
        .run(lengths_of(training), options, common.seed, [&](const Batch& batch) {
          const Images images(training, batch, device);
          return label_loss(model.forward(images.pixels), images.labels, /*label_smoothing=*/0.1);
        });

    model.eval();
    const at::NoGradGuard no_grad;
    double right = 0;
    for (const Batch& batch : plan_epoch(lengths_of(test), /*batch_size=*/256, /*seed=*/0)) {
      const Images images(test, batch, device);
      right += (model.forward(images.pixels).argmax(1) == images.labels).sum().item<double>();
    }
    fmt::print("\nOn {} held-out images: accuracy {:.2f}%\n", test.size(),
               100 * right / static_cast<double>(test.size()));
    return 0;
  });
}
