// Classifies grey images with a small hierarchical model of neighbourhood attention.

#include <fmt/format.h>

#include <filesystem>
#include <stdexcept>

#include "common/program.h"
#include "io/output_file.h"
#include "vision/gaze.h"
#include "vision/idx.h"
#include "vision/model.h"

namespace examples::vision {
namespace {

/// An ImageSet as tensors of bytes.
struct Images {
  Images(ImageSet& set, at::Device on)
      : pixels(at::from_blob(set.pixels.data(), {set.count, set.rows, set.columns}, at::kByte)),
        labels(at::from_blob(set.labels.data(), {set.count}, at::kByte).to(at::kLong)),
        lengths(set.count, 1),
        device(on) {}

  /// The pixels from 0 to 1, and the labels.
  std::pair<at::Tensor, at::Tensor> take(const Batch& batch) const {
    const at::Tensor rows = at::tensor(std::vector<int64_t>(batch.begin(), batch.end()));
    return {pixels.index_select(0, rows).to(device) / 255, labels.index_select(0, rows).to(device)};
  }

  at::Tensor pixels, labels;
  std::vector<size_t> lengths;  // all alike, for plan_epoch
  at::Device device;
};

Plane as_plane(const at::Tensor& matrix) {
  const at::Tensor values = matrix.to(at::kCPU, at::kFloat).contiguous();
  const auto* first = values.const_data_ptr<float>();
  return {matrix.size(0), matrix.size(1), {first, first + values.numel()}};
}

std::string draw_pixel(Model& model, const at::Tensor& image, int64_t row, int64_t column) {
  std::vector<Gaze> gazes;
  model.forward(image, [&](auto& attention, const at::Tensor& input, int64_t side) {
    gazes.push_back({as_plane(weights_of(attention, input, row / side, column / side)), side});
  });
  return draw_gazes(as_plane(image[0]), row, column, gazes);
}

void check_index(std::string_view name, int64_t index, int64_t count) {
  if (index < 0 || index >= count) {
    throw std::runtime_error(
        fmt::format("{} must be from 0 to {}, got {}", name, count - 1, index));
  }
}

}  // namespace
}  // namespace examples::vision

int main(int argc, char** argv) {
  using namespace examples;
  using namespace examples::vision;
  CLI::App app("Trains a classifier of images, and draws where one pixel looked.", "vision");
  CommonFlags common;
  TrainingOptions options{.steps = 2000, .learning_rate = 6e-3, .batch_size = 64};
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::string picture = "gaze.svg";
  int64_t image = 0;
  std::vector<int64_t> pixel;
  common.add_to(app);
  app.add_option("--data", folder, "A folder of IDX files: training and test images and labels")
      ->capture_default_str();
  app.add_option("--svg", picture, "The picture to write")->capture_default_str();
  app.add_option("--image", image, "Which test image to draw, from 0")->capture_default_str();
  app.add_option("--pixel", pixel, "Its row and column, from 0. Default: the middle")->expected(2);
  add_training_flags(app, options);

  return run_program(app, argc, argv, [&] {
    const at::Device device = common.start();
    if (!std::filesystem::is_directory(folder)) {
      throw std::runtime_error(
          fmt::format("--data must be a folder, got {}. Debian's dataset-fashion-mnist installs "
                      "the default one",
                      folder));
    }
    const OutputFile svg("--svg", picture, kPicture);
    ImageSets sets = read_folder(folder);
    pixel = pixel.empty() ? std::vector{sets.test.rows / 2, sets.test.columns / 2} : pixel;
    check_index("--image", image, sets.test.count);
    check_index("the row of --pixel", pixel[0], sets.test.rows);
    check_index("the column of --pixel", pixel[1], sets.test.columns);
    const Images training(sets.training, device);
    const Images test(sets.test, device);
    Model model(/*classes=*/training.labels.max().item<int64_t>() + 1);
    model.to(device);

    Trainer(model.parameters())
        .run(training.lengths, options, common.seed, [&](const Batch& batch) {
          const auto [pixels, labels] = training.take(batch);
          return label_loss(model.forward(pixels), labels, /*label_smoothing=*/0.1);
        });

    model.eval();
    const at::NoGradGuard no_grad;
    double right = 0;
    for (const Batch& batch : plan_epoch(test.lengths, options.batch_size, /*seed=*/0)) {
      const auto [pixels, labels] = test.take(batch);
      right += (model.forward(pixels).argmax(1) == labels).sum().item<double>();
    }
    fmt::print("\nOn {} test images: accuracy {:.2f}%\n", sets.test.count,
               100 * right / static_cast<double>(sets.test.count));
    if (svg) {
      const at::Tensor chosen = test.take({static_cast<size_t>(image)}).first;
      svg.write(draw_pixel(model, chosen, pixel[0], pixel[1]));
      fmt::print("{} shows where pixel ({}, {}) of test image {} looked\n", picture, pixel[0],
                 pixel[1], image);
    }
    return 0;
  });
}
