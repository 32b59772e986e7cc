// Continues prompts with a pretrained model, loaded into attnops::nn::LanguageModel.

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>

#include "common/batches.h"
#include "common/decoding.h"
#include "common/program.h"
#include "generate/chat.h"
#include "pretrained/language_models.h"
#include "pretrained/rate.h"

namespace examples::generate {
namespace {

struct Flags {
  std::string model;
  std::string precision = "float32";
  int64_t max_tokens = 128;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  size_t batch_size = 8;
  bool chat = false;
  bool tokens = false;
};

/// Prints a batch's outputs in order. The first that has not ended appears as it grows.
class Printer {
 public:
  explicit Printer(size_t outputs) : waiting_(outputs), has_ended_(outputs) {}

  void add(size_t output, std::string_view bytes, bool is_last) {
    waiting_[output] += bytes;
    has_ended_[output] = is_last;
    for (; next_ < waiting_.size(); ++next_) {
      write_output(take_whole_characters(waiting_[next_], has_ended_[next_]));
      if (!has_ended_[next_]) {
        break;
      }
      write_output("\n");
    }
  }

 private:
  std::vector<std::string> waiting_;
  std::vector<bool> has_ended_;
  size_t next_ = 0;
};

class Writer {
 public:
  Writer(const Flags& flags, uint64_t seed, at::Device device)
      : flags_(flags),
        seed_(seed),
        device_(device),
        model_(load_language_model(flags.model, Inference{device, flags.precision})),
        tokenizer_(flags.model + "/tokenizer.json", model_.network->options.vocab_size()) {
    if (flags.chat) {
      model_.search.end_tokens.push_back(chat_.emplace(flags.model, tokenizer_).end_token);
    }
  }

  /// None for a blank line.
  Tokens prompt_of(std::string_view line) const {
    if (line.find_first_not_of(" \t") == line.npos) {
      return {};
    }
    Tokens prompt = chat_ ? chat_->wrap(line) : tokenizer_.encode(line);
    if (std::ssize(prompt) + flags_.max_tokens > model_.context) {
      throw std::invalid_argument(
          fmt::format("a prompt and --max-tokens must fit the model's {} tokens, got {} and {}",
                      model_.context, prompt.size(), flags_.max_tokens));
    }
    return prompt;
  }

  /// The first of these lines has that number.
  void write(const std::vector<Tokens>& lines, size_t first_number) {
    Printer printer(lines.size());
    std::vector<Tokens> prompts;
    std::vector<size_t> line_of_prompt;
    for (size_t line = 0; line < lines.size(); ++line) {
      printer.add(line,
                  flags_.tokens && !lines[line].empty()
                      ? fmt::format("{} |", fmt::join(lines[line], " "))
                      : "",
                  lines[line].empty());
      if (!lines[line].empty()) {
        prompts.push_back(lines[line]);
        line_of_prompt.push_back(line);
      }
    }
    if (prompts.empty()) {
      return;
    }
    attnops::nn::GenerationOptions options = model_.search.options(flags_.max_tokens);
    if (flags_.temperature > 0) {
      auto sampling = attnops::nn::SamplingOptions()
                          .temperature(flags_.temperature)
                          .top_k(flags_.top_k > 0 ? std::optional(flags_.top_k) : std::nullopt)
                          .top_p(flags_.top_p);
      for (const size_t line : line_of_prompt) {
        sampling.generators().push_back(generator_of_line(first_number + line));
      }
      options.sampling(sampling);
    }
    std::vector<Tokens> outputs(prompts.size());
    options.on_token([&](int64_t prompt, int64_t /*output*/, int64_t token) {
      outputs[prompt].push_back(token);
      const bool is_end = std::ranges::count(model_.search.end_tokens, token) > 0;
      const std::string text = is_end ? "" : tokenizer_.bytes_of(token);
      printer.add(line_of_prompt[prompt], flags_.tokens ? fmt::format(" {}", token) : text,
                  std::ssize(outputs[prompt]) == flags_.max_tokens || is_end);
      ++rate.tokens;
    });
    const c10::InferenceMode inference;
    rate.start();
    const Padded batch = pad(prompts, device_);
    const at::Tensor lengths =
        model_.network->generate(batch.tokens, options, batch.lengths).lengths;
    rate.stop();
    TORCH_CHECK(lengths.all().item<bool>(), "the rules in ", flags_.model,
                "'s generation settings must leave a token to choose, got none");
    for (size_t prompt = 0; prompt < prompts.size(); ++prompt) {
      if (model_.search.is_cut(outputs[prompt], flags_.max_tokens)) {
        report_line("generate", first_number + line_of_prompt[prompt],
                    fmt::format("the output is cut at --max-tokens, {}", flags_.max_tokens));
      }
    }
  }

  Rate rate;

 private:
  /// So a line's sample does not depend on which others arrive with it.
  at::Generator generator_of_line(size_t number) const {
    std::seed_seq mixer{seed_ & UINT32_MAX, seed_ >> 32, static_cast<uint64_t>(number)};
    return at::detail::createCPUGenerator(std::mt19937(mixer)());
  }

  Flags flags_;
  uint64_t seed_;
  at::Device device_;
  PretrainedLanguageModel model_;
  BytePairs tokenizer_;
  std::optional<Chat> chat_;
};

}  // namespace
}  // namespace examples::generate

int main(int argc, char** argv) {
  using namespace examples;
  generate::Flags flags;
  CommonFlags common;
  CLI::App app("Continues each line of standard input with a Llama, a Mistral or a GPT-2.",
               "generate");
  common.add_to(app);
  add_precision_flag(app, flags.precision);
  app.add_option("--model", flags.model,
                 "A folder with config.json, tokenizer.json and safetensors weights")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--max-tokens", flags.max_tokens, "An output is cut at this many tokens")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--temperature", flags.temperature,
                 "Above 0, tokens are drawn. 0 takes the likeliest")
      ->check(number_within(0, 1000));
  app.add_option("--top-k", flags.top_k, "Draw from this many of the likeliest tokens. 0 is all")
      ->check(CLI::Range(0, INT32_MAX));
  app.add_option("--top-p", flags.top_p,
                 "Draw from the likeliest tokens that hold this probability")
      ->check(number_within(1e-9, 1));
  app.add_option("--batch-size", flags.batch_size, "Lines at a time")->check(CLI::Range(1, 256));
  app.add_flag("--chat", flags.chat, "Each line is a user's message to a ChatML model");
  app.add_flag("--tokens", flags.tokens,
               "Write the numbers of the prompt's tokens, a bar, and the output's");

  return run_program(app, argc, argv, [&] {
    if (flags.temperature == 0 && (flags.top_k > 0 || flags.top_p < 1)) {
      throw std::invalid_argument("--top-k and --top-p need a --temperature above 0, got 0");
    }
    generate::Writer writer(flags, common.seed, common.start());
    std::vector<Tokens> waiting;
    const int status = read_lines(
        "generate", flags.batch_size,
        [&](std::string_view line) { waiting.push_back(writer.prompt_of(line)); },
        [&](size_t first_number) { writer.write(std::exchange(waiting, {}), first_number); });
    writer.rate.report();
    return status;
  });
}
