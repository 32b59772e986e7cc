#include "seq2seq/model.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "common/batches.h"
#include "common/decoding.h"

namespace examples::seq2seq {
namespace {

namespace nn = attnops::nn;

decltype(Model::network) make_network(const ModelOptions& options, const Language& language) {
  const int64_t sources = language.source.size();
  const int64_t targets = language.target.size();
  const bool attends = options.score != "none";
  if (options.architecture == "gru") {
    return nn::RecurrentEncoderDecoder(
        nn::RecurrentEncoderDecoderOptions(sources, targets, 2 * options.width)
            .embed_dim(options.width)
            .score(attends ? std::optional(options.score) : std::nullopt)
            .num_heads(options.heads)
            .dropout(options.dropout));
  }
  if (!attends) {
    throw std::invalid_argument("--score none needs --arch gru, got " + options.architecture);
  }
  const auto layer = nn::LayerOptions(options.width, options.heads)
                         .dim_feedforward(3 * options.width)
                         .score(options.score)
                         .dropout(options.dropout)
                         .norm_first(true);
  return nn::EncoderDecoder(nn::EncoderDecoderOptions(sources, targets, layer)
                                .num_encoder_layers(options.layers)
                                .num_decoder_layers(options.layers));
}

}  // namespace

Model::Model(ModelOptions model_options, Language model_language, at::Device model_device)
    : options(std::move(model_options)),
      language(std::move(model_language)),
      device(model_device),
      network(make_network(options, language)) {
  module().to(device);
}

torch::nn::Module& Model::module() const {
  return std::visit([](const auto& holder) -> torch::nn::Module& { return *holder.ptr(); },
                    network);
}

Words Model::split_source(std::string_view line) const {
  return language.spells ? split_characters(lower_case(line))
                         : language.subwords.split(split_words(line));
}

at::Tensor Model::loss(const std::vector<Tokens>& sources, const std::vector<Tokens>& targets) {
  std::vector<Tokens> inputs = targets;
  std::vector<Tokens> labels = targets;
  for (size_t row = 0; row < targets.size(); ++row) {
    inputs[row].insert(inputs[row].begin(), kBoundary);
    labels[row].push_back(kBoundary);
  }
  const Padded source = pad(sources, device);
  const Padded target = pad(inputs, device);
  const auto masks =
      nn::SequenceMasks().source_lengths(source.lengths).target_lengths(target.lengths);
  const at::Tensor next = pad(labels, device).tokens;
  return std::visit(
      [&](auto& holder) { return holder->loss(source.tokens, target.tokens, next, masks); },
      network);
}

void Model::recompute_layers() {
  auto* transformer = std::get_if<nn::EncoderDecoder>(&network);
  if (transformer == nullptr) {
    throw std::invalid_argument("--recompute needs --arch transformer, got " +
                                options.architecture);
  }
  (*transformer)->encoder->options.recompute(true);
  (*transformer)->decoder->options.recompute(true);
}

std::vector<Alignment> Model::decode(const std::vector<Words>& sources, int64_t beam_size,
                                     bool with_weights) {
  module().eval();
  const auto search = nn::SearchOptions(kBoundary, kBoundary, language.max_output_length)
                          .beam_size(beam_size)
                          .length_penalty(1.0)
                          .with_alignment(with_weights);
  std::vector<Alignment> results;
  std::vector<size_t> lengths;
  Batch order;
  for (const Words& source : sources) {
    if (!source.empty()) {
      order.push_back(results.size());
    }
    results.push_back({source, {}, {}});
    lengths.push_back(std::max<size_t>(source.size(), language.max_output_length));
  }

  constexpr int64_t kRowsPerBatch = 512;
  for (const Batch& batch :
       cut_into_batches(order, lengths, std::max<int64_t>(kRowsPerBatch / beam_size, 1))) {
    std::vector<Tokens> tokens;
    for (const size_t index : batch) {
      tokens.push_back(language.source.encode(sources[index]));
    }
    const Padded source = pad(tokens, device);
    const auto masks = nn::SequenceMasks().source_lengths(source.lengths);
    const nn::Generated best = std::visit(
        [&](auto& holder) { return holder->generate(source.tokens, search, masks); }, network);

    for (size_t row = 0; row < batch.size(); ++row) {
      Alignment& result = results[batch[row]];
      result.output = language.target.decode(to_tokens(best.tokens[row]));
      result.is_cut = std::ssize(result.output) == language.max_output_length;
      copy_weights(best.alignment, row, result);
    }
  }
  return results;
}

}  // namespace examples::seq2seq
