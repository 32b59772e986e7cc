// Trains a pretrained model further, on pairs of texts.

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "attnops/models/chat_template.h"
#include "attnops/models/text_generator.h"
#include "attnops/models/text_to_text.h"
#include "attnops/nn/lora.h"
#include "common/interruption.h"
#include "common/program.h"
#include "common/text.h"
#include "io/exit_status.h"

namespace examples::fine_tune {
namespace {

namespace models = attnops::models;
namespace nn = attnops::nn;

struct Flags {
  std::string model;
  std::vector<std::string> sentence;
  std::string pairs;
  std::string output;
  bool overwrite = false;
  std::string prefix;
  bool chat = false;
  int64_t lora = 0;
  TrainingOptions training{.steps = 200, .learning_rate = 1e-4, .batch_size = 8};
};

using MakeExample = std::function<models::Example(const std::string&, const std::string&)>;

MakeExample example_maker(const models::TextToText& model, const Flags& flags) {
  if (flags.chat) {
    throw std::invalid_argument("--chat needs a model that continues text, got an encoder-decoder");
  }
  return [&](const auto& source, const auto& target) { return model.example(source, target); };
}

MakeExample example_maker(const models::TextGenerator& model, const Flags& flags) {
  if (!flags.chat) {
    return [&](const auto& prompt, const auto& rest) { return model.example(prompt, " " + rest); };
  }
  return
      [&, chat = models::ChatTemplate(model.tokenizer)](const auto& message, const auto& answer) {
        models::Example example{chat.encode(std::array{models::Message{"user", message}}),
                                model.tokenizer.encode(answer, /*add_special_tokens=*/false)};
        example.output.push_back(chat.end_token());
        model.check_room(std::ssize(example.input), std::ssize(example.output));
        return example;
      };
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

bool is_in_quotes(std::string_view text) {
  return text.size() > 1 && text.starts_with('"') && text.ends_with('"');
}

std::vector<models::Example> read_pairs(const Flags& flags, const models::Tokenizer& tokenizer,
                                        const MakeExample& make) {
  constexpr const char* kQuoted = "quotes are text here, so save the file without a spreadsheet's";
  const int64_t unknown = tokenizer.token_of("<unk>").value_or(-1);
  std::vector<models::Example> examples;
  std::vector<size_t> lossy_lines;
  size_t number = 0;
  size_t quoted_pairs = 0;
  for_each_line(read_text(flags.pairs), flags.pairs, [&](std::string_view line) {
    ++number;
    if (trimmed(line).empty()) {
      return;
    }
    std::vector<std::string_view> texts = split_at(line, '\t');
    std::ranges::transform(texts, texts.begin(), trimmed);
    if (texts.size() != 2 || texts[0].empty() || texts[1].empty()) {
      throw std::invalid_argument(
          fmt::format("a line must have two texts with one tab between them, got {} tabs{}",
                      texts.size() - 1, texts.size() == 2 ? " and a blank text" : ""));
    }
    for (const std::string_view text : texts) {
      if (is_in_quotes(text) && text.substr(1, text.size() - 2).find(R"("")") != text.npos) {
        throw std::invalid_argument(fmt::format("found doubled quotes within quotes; {}", kQuoted));
      }
    }
    quoted_pairs += std::ranges::all_of(texts, is_in_quotes) ? 1 : 0;
    examples.push_back(make(flags.prefix + std::string(texts[0]), std::string(texts[1])));
    if (std::ranges::count(examples.back().output, unknown) > 0) {
      lossy_lines.push_back(number);
    }
  });
  if (examples.empty()) {
    throw std::runtime_error(flags.pairs + " must have a pair of texts, got none");
  }
  if (quoted_pairs == examples.size()) {
    throw std::runtime_error(fmt::format("{}: every text is in quotes; {}", flags.pairs, kQuoted));
  }
  if (!lossy_lines.empty()) {
    write_message(fmt::format(
        "fine_tune: {}:{}: the model has no token for a character of this output, and will learn "
        "<unk> in its place. That holds for {} of the {} pairs\n",
        flags.pairs, lossy_lines[0], lossy_lines.size(), examples.size()));
  }
  return examples;
}

template <typename Model>
void train_on_pairs(Model& model, const std::vector<at::Tensor>& parameters, const Flags& flags,
                    uint64_t seed) {
  const std::vector<models::Example> examples =
      read_pairs(flags, model.tokenizer, example_maker(model, flags));
  std::vector<size_t> lengths;
  lengths.reserve(examples.size());
  for (const auto& [input, output] : examples) {
    lengths.push_back(input.size() + output.size());
  }
  model.network->train();
  const auto loss_of = [&](const Batch& batch) {
    std::vector<models::Example> chosen;
    for (const size_t index : batch) {
      chosen.push_back(examples[index]);
    }
    return model.loss(chosen);
  };
  const Interruption interruption;
  Trainer trainer(parameters);
  trainer.run(lengths, flags.training, seed, loss_of, [] { return Interruption::signal() == 0; });
  if (Interruption::signal() != 0) {
    write_message(fmt::format("fine_tune: stopped after {} steps\n", trainer.steps));
  }
}

/// Until the model says the continuation by itself.
void teach_sentence(models::TextGenerator& model, const std::vector<at::Tensor>& parameters,
                    const Flags& flags) {
  constexpr int kMostSteps = 1000;
  const std::string& prompt = flags.sentence[0];
  const std::string wanted = " " + flags.sentence[1];
  const std::array example{model.example(prompt, wanted)};
  const auto greedy =
      nn::GenerationOptions(std::ssize(example[0].output)).end_tokens(model.search.end_tokens());
  attnops::optim::AdamW optimizer(parameters, flags.training.learning_rate);
  std::string said;
  for (int step = 0; step < kMostSteps && said != wanted; ++step) {
    model.network->train();
    optimizer.zero_grad();
    model.loss(example).backward();
    optimizer.step();
    model.network->eval();
    said = model.generate({prompt}, greedy)[0];
  }
  write_output(prompt + said + "\n");
  if (said != wanted) {
    throw std::runtime_error(fmt::format("the model has not learned it in {} steps", kMostSteps));
  }
}

template <typename Model>
void run(const Flags& flags, const CommonFlags& common) {
  Model model(flags.model, models::LoadOptions().device(common.start()));
  if (!flags.output.empty()) {
    model.check_can_save(flags.output, flags.overwrite);
  }
  using enum nn::Projection;
  const std::vector<at::Tensor> parameters =
      flags.lora > 0
          ? nn::add_lora(*model.network,
                         nn::LoraOptions(flags.lora).projections({kQuery, kKey, kValue, kOutput}))
          : model.network->parameters();
  if (flags.sentence.empty()) {
    train_on_pairs(model, parameters, flags, common.seed);
  } else if constexpr (std::is_same_v<Model, models::TextGenerator>) {
    teach_sentence(model, parameters, flags);
  }
  if (!flags.output.empty()) {
    model.save(flags.output, flags.overwrite);
    write_message(fmt::format("saved {}\n", flags.output));
  }
}

}  // namespace
}  // namespace examples::fine_tune

int main(int argc, char** argv) {
  using namespace examples;
  namespace models = attnops::models;
  fine_tune::Flags flags;
  CommonFlags common;
  CLI::App app("Trains a pretrained model on pairs of texts, and saves it.", "fine_tune");
  common.add_to(app);
  app.add_option("model", flags.model, "A folder as for translate or generate")
      ->required()
      ->check(CLI::ExistingDirectory);
  auto* sentence =
      app.add_option("sentence", flags.sentence,
                     "In place of --pairs: a prompt and its continuation, to learn and say")
          ->expected(2);
  auto* output = app.add_option("--output", flags.output, "The folder to save in");
  auto* pairs = app.add_option("--pairs", flags.pairs,
                               "A file with two texts on each line, and a tab between")
                    ->excludes(sentence);
  app.add_flag("--overwrite", flags.overwrite, "Replace a model that is in --output")
      ->needs(output);
  app.add_option("--prefix", flags.prefix, "Goes before each first text")->needs(pairs);
  app.add_flag("--chat", flags.chat, "Each pair is a user's message and a ChatML model's answer")
      ->needs(pairs);
  app.add_option("--lora", flags.lora, "Train adapters of this rank alone. 0 trains every weight")
      ->check(CLI::Range(0, 4096));
  add_training_flags(app, flags.training);
  for (const char* name : {"--steps", "--seconds", "--batch-size"}) {
    app.get_option(name)->needs(pairs);
  }

  return run_program(app, argc, argv, [&] {
    if (flags.sentence.empty() ? flags.pairs.empty() || flags.output.empty()
                               : flags.sentence[0].empty()) {
      throw std::invalid_argument("give --pairs and --output, or else a prompt and a continuation");
    }
    if (flags.lora > 0 && app.count("--learning-rate") == 0) {
      flags.training.learning_rate *= 10;
    }
    if (flags.sentence.empty() && models::kind_of(flags.model) == models::ModelKind::kTextToText) {
      fine_tune::run<models::TextToText>(flags, common);
    } else {
      fine_tune::run<models::TextGenerator>(flags, common);
    }
    return Interruption::signal() == 0 ? 0 : Interruption::exit_status();
  });
}
