#include "attnops/models/text_to_text.h"

#include <fmt/format.h>

#include <stdexcept>

#include "models/batches.h"
#include "models/families/families.h"

namespace attnops::models {
namespace {

std::optional<int64_t> positions_of(const nn::EncoderDecoder& network) {
  const at::Tensor& table = network->target_positions->weight;
  return table.defined() ? std::optional(table.size(0)) : std::nullopt;
}

std::vector<std::string> texts_of(const std::vector<Tokens>& outputs, const Tokenizer& tokenizer) {
  std::vector<std::string> texts;
  texts.reserve(outputs.size());
  for (const Tokens& output : outputs) {
    texts.push_back(tokenizer.decode(output));
  }
  return texts;
}

}  // namespace

TextToText::TextToText(const std::string& folder, const LoadOptions& options)
    : TextToText(detail::Checkpoint(folder, ModelKind::kTextToText), options) {}

TextToText::TextToText(detail::Checkpoint&& file, const LoadOptions& options) : Pretrained(file) {
  const detail::Settings& config = file.config;
  config.allow_only("is_encoder_decoder", {"true"});
  config.allow_only("is_decoder", {"false"});
  network = family() == "t5" ? detail::read_t5(file) : detail::read_bart(file);
  const int64_t count = network->options.target_vocab_size();
  search = SearchSettings(file.generation, count, positions_of(network));
  const char* start = "decoder_start_token_id";
  if (file.generation.has(start) || file.generation.has("bos_token_id")) {
    start_token = file.generation.index(file.generation.has(start) ? start : "bos_token_id", count);
  } else {
    start_token = config.index(start, count);
  }
  training_start_ = config.has(start) ? config.index(start, count) : start_token;
  finish_loading(file, *network, options);
}

Tokens TextToText::tokens_of(std::string_view text) const {
  Tokens tokens = tokenizer.encode(text);
  if (const int64_t most = positions_of(network).value_or(INT64_MAX); std::ssize(tokens) > most) {
    throw std::invalid_argument(
        fmt::format("a text must fit the model's {} tokens, got {}", most, tokens.size()));
  }
  return tokens;
}

nn::Hypotheses TextToText::search_from(const std::vector<std::string>& texts,
                                       const nn::GenerationOptions& options) {
  const int64_t most = positions_of(network).value_or(INT64_MAX);
  TORCH_CHECK(options.max_tokens() <= most, "max_tokens must be within the model's ", most,
              " positions, got ", options.max_tokens());
  std::vector<Tokens> sources;
  sources.reserve(texts.size());
  for (const std::string& text : texts) {
    sources.push_back(tokens_of(text));
  }
  const auto [tokens, lengths] = detail::pad(sources, network->target_embedding->weight.device());
  return nn::search(*network->searchable(tokens, nn::SequenceMasks().source_lengths(lengths)),
                    tokens.new_full({std::ssize(texts), 1}, start_token), options);
}

std::vector<std::string> TextToText::generate(const std::vector<std::string>& texts,
                                              const nn::GenerationOptions& options) {
  return texts_of(detail::outputs_of(search_from(texts, options), options), tokenizer);
}

std::vector<std::string> TextToText::generate(const std::vector<std::string>& texts) {
  const nn::GenerationOptions options = search.options();
  const nn::Hypotheses found = search_from(texts, options);
  if (!search.has_length()) {
    detail::warn_if_cut(found, options);
  }
  return texts_of(detail::outputs_of(found, options), tokenizer);
}

Example TextToText::example(std::string_view source, std::string_view target) const {
  return {tokens_of(source), tokens_of(target)};
}

at::Tensor TextToText::loss(std::span<const Example> examples) {
  check_can_train();
  std::vector<Tokens> sources;
  std::vector<Example> targets;
  for (const auto& [input, output] : examples) {
    sources.push_back(input);
    targets.push_back({{training_start_}, output});
  }
  const at::Device device = network->target_embedding->weight.device();
  const detail::Lesson lesson(targets, device);
  const detail::Padded source = detail::pad(sources, device);
  return network->loss(
      source.tokens, lesson.inputs.tokens, lesson.labels,
      nn::SequenceMasks().source_lengths(source.lengths).target_lengths(lesson.inputs.lengths));
}

}  // namespace attnops::models
