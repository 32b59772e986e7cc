#include "attnops/models/text_generator.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "models/batches.h"
#include "models/families/families.h"

namespace attnops::models {

TextGenerator::TextGenerator(const std::string& folder, const LoadOptions& options)
    : TextGenerator(detail::Checkpoint(folder, ModelKind::kTextGenerator), options) {}

TextGenerator::TextGenerator(detail::Checkpoint&& file, const LoadOptions& options)
    : Pretrained(file) {
  const detail::Settings& config = file.config;
  config.allow_only("is_encoder_decoder", {"false"});
  config.pass_over("is_decoder");
  const bool is_gpt2 = family() == "gpt2";
  context = config.size(is_gpt2 ? "n_positions" : "max_position_embeddings");
  network = is_gpt2 ? detail::read_gpt2(file) : detail::read_llama(file);
  search = SearchSettings(file.generation, network->options.vocab_size(), context);
  finish_loading(file, *network, options);
}

void TextGenerator::check_room(int64_t prompt_length, int64_t output_length) const {
  if (output_length > context - prompt_length) {
    throw std::invalid_argument(
        fmt::format("a prompt and its output must fit the model's {} tokens, got {} and {}",
                    context, prompt_length, output_length));
  }
}

std::vector<std::string> TextGenerator::continue_each(const std::vector<Tokens>& prompts,
                                                      const nn::GenerationOptions& options,
                                                      bool warns_if_cut) {
  for (const Tokens& prompt : prompts) {
    check_room(std::ssize(prompt), options.max_tokens());
  }
  const auto [tokens, lengths] = detail::pad(prompts, network->embedding->weight.device());
  const nn::Hypotheses found = network->generate(tokens, options, lengths);
  if (warns_if_cut) {
    detail::warn_if_cut(found, options);
  }
  std::vector<std::string> texts;
  for (const Tokens& output : detail::outputs_of(found, options)) {
    TextStream stream(tokenizer, prompts[texts.size() / options.num_outputs()]);
    std::string& text = texts.emplace_back();
    for (const int64_t token : output) {
      text += stream.add(token);
    }
    text += stream.finish();
  }
  return texts;
}

std::vector<std::string> TextGenerator::generate(const std::vector<std::string>& prompts,
                                                 const nn::GenerationOptions& options) {
  std::vector<Tokens> rows;
  rows.reserve(prompts.size());
  for (const std::string& prompt : prompts) {
    rows.push_back(tokenizer.encode(prompt));
  }
  return continue_each(rows, options, /*warns_if_cut=*/false);
}

std::vector<std::string> TextGenerator::generate(const std::vector<std::string>& prompts) {
  // A checkpoint's max_length counts the prompt, so only prompts with one limit share a batch.
  struct Batch {
    std::vector<Tokens> rows;
    std::vector<int64_t> places;
  };
  std::map<int64_t, Batch> by_limit;
  for (int64_t place = 0; place < std::ssize(prompts); ++place) {
    Tokens row = tokenizer.encode(prompts[place]);
    Batch& batch = by_limit[search.options(std::ssize(row)).max_tokens()];
    batch.rows.push_back(std::move(row));
    batch.places.push_back(place);
  }
  std::vector<std::string> texts;
  for (const auto& [limit, batch] : by_limit) {
    const nn::GenerationOptions options = search.options(std::ssize(batch.rows[0]));
    const int64_t each = options.num_outputs();
    std::vector<std::string> found = continue_each(batch.rows, options, !search.has_length());
    texts.resize(prompts.size() * each);
    for (int64_t n = 0; n < std::ssize(found); ++n) {
      texts[batch.places[n / each] * each + n % each] = std::move(found[n]);
    }
  }
  return texts;
}

Example TextGenerator::example(std::string_view prompt, std::string_view continuation) const {
  // A token may span the two texts, and then belongs to the output.
  const Tokens start = tokenizer.encode(prompt);
  const Tokens whole = tokenizer.encode(std::string(prompt).append(continuation));
  const auto split = std::ranges::mismatch(whole, start).in1;
  Example made{{whole.begin(), split}, {split, whole.end()}};
  const Tokens& ends = search.end_tokens();
  if (!ends.empty() && (made.output.empty() || std::ranges::count(ends, made.output.back()) == 0)) {
    made.output.push_back(ends[0]);
  }
  if (made.input.empty() && !made.output.empty()) {  // Nothing predicts a first token.
    made.input.push_back(made.output[0]);
    made.output.erase(made.output.begin());
  }
  if (made.output.empty()) {
    throw std::invalid_argument("an example must have a token to learn, got none");
  }
  check_room(std::ssize(made.input), std::ssize(made.output));
  return made;
}

at::Tensor TextGenerator::loss(std::span<const Example> examples) {
  const detail::Lesson lesson(examples, network->embedding->weight.device());
  return network->loss(lesson.inputs.tokens, lesson.labels, lesson.inputs.lengths);
}

}  // namespace attnops::models
