// Continues prompts with a pretrained model, or holds a conversation with one.

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>

#include "attnops/models/conversation.h"
#include "common/batches.h"
#include "common/decoding.h"
#include "common/program.h"
#include "common/rate.h"

namespace examples::generate {
namespace {

namespace models = attnops::models;
namespace nn = attnops::nn;

struct Flags {
  std::string model;
  std::string precision = "float32";
  int64_t max_tokens = 128;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  size_t batch_size = 8;
  bool chat = false;
  bool conversation = false;
  std::optional<std::string> system;
  bool tokens = false;
};

/// Prints a batch's outputs in order. The first that has not ended appears as it grows.
class Printer {
 public:
  explicit Printer(size_t outputs) : waiting_(outputs), has_ended_(outputs) {}

  void add(size_t output, std::string_view text, bool is_last) {
    waiting_[output] += text;
    has_ended_[output] = is_last;
    for (; next_ < waiting_.size(); ++next_) {
      write_output(std::exchange(waiting_[next_], {}));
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
        model_(flags.model,
               models::LoadOptions().device(device).precision(flags.precision).for_inference(true)),
        search_(model_.search.greedy(flags.max_tokens)) {
    if (flags.chat || flags.conversation) {
      chat_.emplace(model_, flags.system);
      search_.end_tokens().push_back(models::ChatTemplate(model_.tokenizer).end_token());
    }
  }

  void add(std::string_view line) {
    Line added{std::string(line), {}};
    if (line.find_first_not_of(" \t") != line.npos) {
      added.prompt = chat_ ? chat_->prompt_for(line) : model_.tokenizer.encode(line);
      model_.check_room(std::ssize(added.prompt), flags_.max_tokens);
    }
    lines_.push_back(std::move(added));
  }

  /// Answers the lines that were added. The first has that number.
  void write(size_t first_number) {
    const std::vector<Line> lines = std::exchange(lines_, {});
    Printer printer(lines.size());
    std::vector<Tokens> prompts;
    std::vector<models::TextStream> texts;
    std::vector<size_t> line_of_prompt;
    for (size_t line = 0; line < lines.size(); ++line) {
      const Tokens& prompt = lines[line].prompt;
      printer.add(
          line, flags_.tokens && !prompt.empty() ? fmt::format("{} |", fmt::join(prompt, " ")) : "",
          prompt.empty());
      if (!prompt.empty()) {
        prompts.push_back(prompt);
        texts.emplace_back(model_.tokenizer, prompt);
        line_of_prompt.push_back(line);
      }
    }
    if (prompts.empty()) {
      return;
    }
    nn::GenerationOptions options = search_;
    if (flags_.temperature > 0) {
      auto sampling = nn::SamplingOptions()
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
      const bool is_end = std::ranges::count(search_.end_tokens(), token) > 0;
      const bool is_last = is_end || std::ssize(outputs[prompt]) == flags_.max_tokens;
      std::string text = is_end ? "" : texts[prompt].add(token);
      text += is_last ? texts[prompt].finish() : "";
      printer.add(line_of_prompt[prompt], flags_.tokens ? fmt::format(" {}", token) : text,
                  is_last);
      ++rate.tokens;
    });
    const c10::InferenceMode inference;
    rate.start();
    if (chat_ && flags_.conversation) {
      chat_->say(lines[0].text, options);
    } else {
      const Padded batch = pad(prompts, device_);
      TORCH_CHECK(
          model_.network->generate(batch.tokens, options, batch.lengths).lengths.all().item<bool>(),
          "the rules in ", flags_.model,
          "'s generation settings must leave a token to choose, got none");
    }
    rate.stop();
    for (size_t prompt = 0; prompt < prompts.size(); ++prompt) {
      if (is_cut(outputs[prompt], search_)) {
        report_line("generate", first_number + line_of_prompt[prompt],
                    fmt::format("the output is cut at --max-tokens, {}", flags_.max_tokens));
      }
    }
  }

  Rate rate;

 private:
  struct Line {
    std::string text;
    Tokens prompt;  // none for a blank line
  };

  /// So a line's sample does not depend on which others arrive with it.
  at::Generator generator_of_line(size_t number) const {
    std::seed_seq mixer{seed_ & UINT32_MAX, seed_ >> 32, static_cast<uint64_t>(number)};
    return at::detail::createCPUGenerator(std::mt19937(mixer)());
  }

  Flags flags_;
  uint64_t seed_;
  at::Device device_;
  models::TextGenerator model_;
  nn::GenerationOptions search_;
  /// With --chat it is never spoken to, and so gives each line the prompt of a first message.
  std::optional<models::Conversation> chat_;
  std::vector<Line> lines_;
};

}  // namespace
}  // namespace examples::generate

int main(int argc, char** argv) {
  using namespace examples;
  generate::Flags flags;
  CommonFlags common;
  CLI::App app("Continues each line of standard input with a pretrained language model.",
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
  app.add_flag("--conversation", flags.conversation,
               "As --chat, but the model remembers the earlier lines");
  app.add_option("--system", flags.system, "The system message, in place of the model's own");
  app.add_flag("--tokens", flags.tokens,
               "Write the numbers of the prompt's tokens, a bar, and the output's");

  return run_program(app, argc, argv, [&] {
    if (flags.temperature == 0 && (flags.top_k > 0 || flags.top_p < 1)) {
      throw std::invalid_argument("--top-k and --top-p need a --temperature above 0, got 0");
    }
    if (flags.system && !flags.chat && !flags.conversation) {
      throw std::invalid_argument("--system needs --chat or --conversation, got neither");
    }
    generate::Writer writer(flags, common.seed, common.start());
    const int status = read_lines(
        "generate", flags.conversation ? 1 : flags.batch_size,
        [&](std::string_view line) { writer.add(line); },
        [&](size_t first_number) { writer.write(first_number); });
    writer.rate.report();
    return status;
  });
}
