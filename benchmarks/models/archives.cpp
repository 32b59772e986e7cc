// Times a TorchScript archive's `generate` beside that of the packed module that it came from.

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/csrc/jit/serialization/import.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <sstream>
#include <string>
#include <vector>

#include "attnops/torchscript.h"
#include "common/resident_memory.h"
#include "common/timing.h"
#include "io/exit_status.h"
#include "models/shapes.h"

namespace attnops::bench {
namespace {

constexpr int64_t kInputTokens = 24;
constexpr int64_t kOutputTokens = 16;
constexpr double kTarget = 1.15;

struct Settings {
  std::string precision = "float32";
  int seconds = 5;
  bool with_targets = false;
};

/// Both searches take a beam size, and write kOutputTokens tokens.
template <typename Model, typename InModule, typename InArchive>
void compare(const char* name, Model& model, const Settings& settings, const InModule& in_module,
             const InArchive& in_archive) {
  model->eval();
  const double packing = seconds_of([&] { nn::pack_weights(*model, settings.precision); });
  torch::jit::Module script = [&] {
    std::stringstream file;
    to_torchscript(model).save(file);
    return torch::jit::load(file);
  }();
  const auto greedy = [&] { in_archive(script, 1); };
  const double first = seconds_of(greedy);
  const double second = seconds_of(greedy);
  for (const int64_t beam : {1, 4}) {
    const c10::IValue found = in_archive(script, beam);
    TORCH_CHECK(found.toTupleRef().elements()[0].toTensor().equal(in_module(beam)),
                "the archive must give its module's tokens");
    const std::vector<double> times = interleaved_medians(
        {[&] { in_module(beam); }, [&] { in_archive(script, beam); }}, settings.seconds);
    const double ratio = times[1] / times[0];
    fmt::print("{:14} {:4} {:8.0f} {:8.0f} {:6.2f}", name, beam, 1e3 * times[0], 1e3 * times[1],
               ratio);
    if (beam == 1) {
      fmt::print(" {:9.0f} {:9.0f} {:13.0f}", 1e3 * first, 1e3 * second, 1e3 * packing);
    }
    if (settings.with_targets) {
      fmt::print("  target {}: {}", kTarget, ratio <= kTarget ? "met" : "MISSED");
    }
    fmt::print("\n");
    std::fflush(stdout);
  }
}

void compare_translators(const at::Tensor& source, const Settings& settings) {
  nn::EncoderDecoder model(t5_small_shape());
  compare(
      "t5-small", model, settings,
      [&](int64_t beam) {
        const auto options = nn::SearchOptions(0, std::nullopt, kOutputTokens).beam_size(beam);
        return model->generate(source, options).tokens;
      },
      [&](torch::jit::Module& script, int64_t beam) {
        return script.run_method("generate", source, 0, c10::IValue(), kOutputTokens, beam);
      });
}

void compare_language_models(const at::Tensor& prompt, const Settings& settings) {
  nn::LanguageModel model(smollm2_shape());
  compare(
      "SmolLM2-135M", model, settings,
      [&](int64_t beam) {
        return model->generate(prompt, nn::GenerationOptions(kOutputTokens).beam_size(beam))
            .tokens.squeeze(1);
      },
      [&](torch::jit::Module& script, int64_t beam) {
        return script.run_method("generate", prompt, c10::IValue(), kOutputTokens, beam);
      });
}

}  // namespace
}  // namespace attnops::bench

int main(int argc, char** argv) {
  using namespace attnops::bench;
  Settings settings;
  int threads = 2;
  CLI::App app("Times an archive's generate beside its packed module's, on the CPU.");
  app.option_defaults()->always_capture_default();
  app.add_option("--precision", settings.precision, "As for pack_weights");
  app.add_option("--threads", threads)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", settings.seconds, "For each row, which has at least 3 rounds")
      ->check(CLI::Range(0, 3600));
  app.add_flag("--targets", settings.with_targets,
               "Also judge each ratio by the developers' target");
  return examples::exit_status_of("attnops_archive_bench", [&] {
    CLI11_PARSE(app, argc, argv);
    at::set_num_threads(threads);
    settle_allocator();
    fmt::print("Times are in ms.\n");
    fmt::print("{:14} {:>4} {:>8} {:>8} {:>6} {:>9} {:>9} {:>13}\n", "Shape", "Beam", "Module",
               "Archive", "Ratio", "1st call", "2nd call", "pack_weights");
    const at::Tensor tokens = at::arange(kInputTokens).unsqueeze(0);
    compare_translators(tokens, settings);
    compare_language_models(tokens, settings);
    return 0;
  });
}
