// A pretrained language model at each precision of pack_weights: its error, and its speed.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <attnops/models/text_generator.h>
#include <attnops/nn/packed_weights.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <array>

#include "common/resident_memory.h"
#include "common/text.h"
#include "common/timing.h"
#include "io/exit_status.h"

namespace attnops::bench {
namespace {

constexpr std::array kPrecisions{"float32", "bfloat16", "int8"};
constexpr int64_t kWindow = 512;
constexpr int64_t kTokens = 4096;

void print_row(const std::string& label, const std::vector<double>& figures) {
  fmt::print("{:44}", label);
  for (const double figure : figures) {
    fmt::print("{:>11.4g}", figure);
  }
  fmt::print("\n");
  std::fflush(stdout);
}

/// Each window of the text is read from its start. The first model is the exact one.
void report_errors(std::vector<nn::LanguageModel>& models, const at::Tensor& tokens) {
  std::vector<double> divergences(models.size());
  std::vector<double> perplexities(models.size());
  const std::vector<at::Tensor> windows = tokens.split(kWindow, 1);
  const auto count = static_cast<double>(windows.size());
  for (const at::Tensor& window : windows) {
    at::Tensor exact;
    for (size_t n = 0; n < models.size(); ++n) {
      const at::Tensor logs = models[n](window)[0].log_softmax(1, at::kDouble);
      exact = n == 0 ? logs : exact;
      divergences[n] += (exact.exp() * (exact - logs)).sum(1).mean().item<double>() / count;
      perplexities[n] +=
          at::nll_loss(logs.slice(0, 0, -1), window[0].slice(0, 1)).item<double>() / count;
    }
  }
  std::ranges::transform(perplexities, perplexities.begin(), [](double x) { return std::exp(x); });
  print_row("KL divergence from float32", divergences);
  print_row("Perplexity", perplexities);
}

void report_rates(std::vector<nn::LanguageModel>& models, const at::Tensor& tokens, int64_t length,
                  double seconds) {
  std::vector<nn::RaggedCache> caches(models.size(), nn::RaggedCache(1));
  const auto report = [&](const std::string& label, int64_t kept, int64_t added, int64_t steps) {
    std::vector<Call> calls;
    calls.reserve(models.size());
    for (size_t n = 0; n < models.size(); ++n) {
      calls.emplace_back([&, n] {
        caches[n].truncate(kept);
        for (int64_t step = 0; step < steps; ++step) {
          models[n]->step(tokens.narrow(1, step, added), caches[n]);
        }
      });
    }
    std::vector<double> rates = interleaved_medians(calls, seconds);
    std::ranges::transform(rates, rates.begin(),
                           [&](double time) { return static_cast<double>(added * steps) / time; });
    print_row(fmt::format("{} {} tokens, tokens/s", label, length), rates);
  };
  report("Reading a prompt of", 0, length, 1);
  report("Writing after", length, 1, 8);
}

}  // namespace
}  // namespace attnops::bench

int main(int argc, char** argv) {
  using namespace attnops::bench;
  std::string folder;
  std::string text;
  int threads = 2;
  int seconds = 3;
  CLI::App app("Measures a Llama's or a GPT-2's error and speed at each precision, on the CPU.");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", folder, "As for generate")->required()->check(CLI::ExistingDirectory);
  app.add_option("--text", text, "A file of at least 4,096 tokens")->required();
  app.add_option("--threads", threads)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", seconds, "For each row, which has at least 3 rounds")
      ->check(CLI::Range(0, 3600));
  return examples::exit_status_of("attnops_precision_bench", [&] {
    CLI11_PARSE(app, argc, argv);
    at::set_num_threads(threads);
    settle_allocator();
    const attnops::models::TextGenerator loaded(folder);
    const attnops::models::Tokens all = loaded.tokenizer.encode(examples::read_text(text));
    TORCH_CHECK(std::ssize(all) >= kTokens, "--text must have at least ", kTokens, " tokens, got ",
                all.size());
    const at::Tensor tokens = at::tensor(all).narrow(0, 0, kTokens).unsqueeze(0);

    std::vector<attnops::nn::LanguageModel> models;
    std::vector<double> sizes;
    fmt::print("{:44}", "");
    for (const char* precision : kPrecisions) {
      models.emplace_back(
          std::dynamic_pointer_cast<attnops::nn::LanguageModelImpl>(loaded.network->clone()));
      models.back()->eval();
      sizes.push_back(static_cast<double>(attnops::nn::pack_weights(*models.back(), precision)) /
                      (1 << 20));
      fmt::print("{:>11}", precision);
    }
    fmt::print("\n");
    print_row("Packed weights, MiB", sizes);
    const at::NoGradGuard no_grad;
    report_errors(models, tokens);
    for (const int64_t length : {int64_t{16}, kWindow, kTokens}) {
      if (length < loaded.context) {
        report_rates(models, tokens, length, seconds);
      }
    }
    return 0;
  });
}
