// Times attnops::nn::EncoderDecoder beside stock torch::nn::Transformer, at one size.

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/transformer.h>
#include <torch/optim/adam.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "attnops/nn/encoder_decoder.h"
#include "common/confirm_baseline.h"
#include "common/resident_memory.h"
#include "common/timing.h"
#include "io/exit_status.h"
#include "io/output_file.h"

namespace attnops::bench {
namespace {

constexpr int64_t kWidth = 256;
constexpr int64_t kFeedForward = 1024;
constexpr int64_t kHeads = 4;
constexpr int64_t kLayers = 2;
constexpr int64_t kVocabulary = 1000;
constexpr double kDropout = 0.1;
constexpr int64_t kTokensPerBatch = 2048;
constexpr int64_t kDecodedSources = 8;
constexpr int64_t kDecodedLength = 128;
constexpr double kTargetRatio = 1;

/// The same network from stock parts. Tokens are (length, B). Its positions and its causal mask are
/// made once, outside the timing.
struct StockModel : torch::nn::Module {
  StockModel() {
    register_module("source_embedding", source_embedding);
    register_module("target_embedding", target_embedding);
    register_module("transformer", transformer);
    register_module("output", output);
  }

  at::Tensor embed(torch::nn::Embedding& embedding, const at::Tensor& tokens) const {
    const at::Tensor sum = positions.narrow(0, 0, tokens.size(0))
                               .add(embedding(tokens), std::sqrt(static_cast<double>(kWidth)));
    return at::dropout(sum, kDropout, is_training());
  }

  at::Tensor encode(const at::Tensor& source) {
    return transformer->encoder.forward(embed(source_embedding, source));
  }

  at::Tensor decode(const at::Tensor& target, const at::Tensor& memory) {
    const int64_t length = target.size(0);
    return transformer->decoder.forward(embed(target_embedding, target), memory,
                                        causal_mask.narrow(0, 0, length).narrow(1, 0, length));
  }

  /// With no cache, each step decodes the whole prefix. Only its last row reaches the logits.
  void generate(const at::Tensor& source) {
    const at::Tensor memory = encode(source);
    at::Tensor prefix = at::zeros({1, source.size(1)}, at::kLong);
    for (int64_t step = 0; step < kDecodedLength; ++step) {
      prefix = at::cat({prefix, output(decode(prefix, memory).slice(0, -1)).argmax(2)});
    }
  }

  torch::nn::Embedding source_embedding{kVocabulary, kWidth};
  torch::nn::Embedding target_embedding{kVocabulary, kWidth};
  torch::nn::Transformer transformer{torch::nn::TransformerOptions(kWidth, kHeads, kLayers, kLayers)
                                         .dim_feedforward(kFeedForward)
                                         .dropout(kDropout)};
  torch::nn::Linear output{kWidth, kVocabulary};
  at::Tensor positions = nn::PositionEmbedding(nn::AbsolutePositions::kSinusoidal,
                                               kWidth)(at::zeros({1, kTokensPerBatch, kWidth}))
                             .transpose(0, 1);
  at::Tensor causal_mask =
      torch::nn::TransformerImpl::generate_square_subsequent_mask(kTokensPerBatch);
};

nn::EncoderDecoder make_model() {
  const auto layer =
      nn::LayerOptions(kWidth, kHeads).dim_feedforward(kFeedForward).dropout(kDropout);
  return nn::EncoderDecoder(nn::EncoderDecoderOptions(kVocabulary, kVocabulary, layer)
                                .num_encoder_layers(kLayers)
                                .num_decoder_layers(kLayers));
}

void update(torch::optim::Optimizer& optimizer, const at::Tensor& logits,
            const at::Tensor& labels) {
  optimizer.zero_grad();
  at::cross_entropy_loss(logits.flatten(0, 1), labels.flatten()).backward();
  optimizer.step();
}

/// Each of these returns stock's seconds, then ours.
std::vector<double> time_training(int64_t length, double budget) {
  StockModel stock;
  nn::EncoderDecoder ours = make_model();
  torch::optim::Adam stock_optimizer(stock.parameters());
  torch::optim::Adam our_optimizer(ours->parameters());
  // The source, the target and the labels.
  const at::Tensor rows =
      at::randint(kVocabulary, {3, kTokensPerBatch / length, length}, at::kLong);
  const at::Tensor columns = rows.transpose(1, 2).contiguous();
  const Call stock_step = [&] {
    update(stock_optimizer, stock.output(stock.decode(columns[1], stock.encode(columns[0]))),
           columns[2]);
  };
  const Call our_step = [&] { update(our_optimizer, ours(rows[0], rows[1]), rows[2]); };
  return interleaved_medians({stock_step, our_step}, budget);
}

std::vector<double> time_decoding(double budget) {
  StockModel stock;
  nn::EncoderDecoder ours = make_model();
  stock.eval();
  ours->eval();
  const at::NoGradGuard no_grad;
  const at::Tensor rows = at::randint(kVocabulary, {kDecodedSources, kDecodedLength}, at::kLong);
  const at::Tensor columns = rows.t().contiguous();
  const nn::SearchOptions search(/*start_token=*/0, /*end_token=*/std::nullopt, kDecodedLength);
  return interleaved_medians(
      {[&] { stock.generate(columns); }, [&] { ours->generate(rows, search); }}, budget);
}

/// Prints each row as it ends, and returns them all.
nlohmann::ordered_json measure_rows(double seconds, bool with_targets) {
  const Baseline baseline = confirm_baseline();
  nlohmann::ordered_json rows;
  fmt::print("{}\n\n{:32} {:>9} {:>10} {:>8}\n", baseline.line(), "case", "stock ms", "attnops ms",
             "speed-up");
  const auto report = [&](const std::string& name, const std::vector<double>& times) {
    const double ratio = times[0] / times[1];
    const std::string verdict =
        fmt::format(" / {} {}", kTargetRatio, ratio >= kTargetRatio ? "met" : "MISSED");
    fmt::print("{:32} {:9.1f} {:10.1f} {:7.2f}x{}\n", name, 1e3 * times[0], 1e3 * times[1], ratio,
               with_targets ? verdict : "");
    std::fflush(stdout);
    rows.push_back({{"case", name},
                    {"baseline", baseline.name},
                    {"stock_seconds", times[0]},
                    {"attnops_seconds", times[1]},
                    {"ratio", ratio}});
  };
  for (const int64_t length : {16, 256, 1024}) {
    report(fmt::format("training step, length {}", length), time_training(length, seconds));
  }
  report("greedy decoding, 8 x 128 tokens", time_decoding(seconds));
  return rows;
}

}  // namespace
}  // namespace attnops::bench

int main(int argc, char** argv) {
  using namespace attnops::bench;
  int threads = 2;
  int seconds = 15;
  bool with_targets = false;
  std::string json_path;
  CLI::App app("Times attnops::nn::EncoderDecoder beside torch::nn::Transformer, on the CPU.");
  app.footer(kBaselineHelp);
  app.option_defaults()->always_capture_default();
  app.add_option("--threads", threads)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", seconds, "For each row, which has at least 3 rounds")
      ->check(CLI::Range(0, 3600));
  app.add_flag("--targets", with_targets, "Also judge each row by the developers' target");
  app.add_option("--json", json_path, "Also write the rows to this file");
  return examples::exit_status_of("attnops_model_bench", [&] {
    CLI11_PARSE(app, argc, argv);
    const examples::OutputFile report(
        "--json", json_path, {"a report of this program", "[\n  {\n", {"\"attnops_seconds\""}});
    at::set_num_threads(threads);
    settle_allocator();
    report.write(measure_rows(seconds, with_targets).dump(2) + "\n");
    return 0;
  });
}
