#include "models/families/families.h"

namespace attnops::models::detail {

nn::EncoderDecoder read_whisper(Checkpoint& file) {
  const Settings& config = file.config;
  config.allow_only("median_filter_width", {"7"});
  config.allow_only("scale_embedding", {"false"});
  // For another way to train, and for a classifier's head.
  config.pass_over("apply_spec_augment mask_* classifier_proj_size use_weighted_layer_sum");
  const int64_t count = config.size("vocab_size");
  const int64_t bins = config.size("num_mel_bins");
  const int64_t positions = config.size("max_source_positions");
  auto options = nn::EncoderDecoderOptions(0, count, bart_layer_options(config, 0).norm_first(true))
                     .source_dim(bins)
                     .source_convolutions(true)
                     .num_encoder_layers(config.size("encoder_layers"))
                     .num_decoder_layers(config.size("decoder_layers"))
                     .positions(nn::AbsolutePositions::kLearned)
                     .max_source_length(positions)
                     .max_length(config.size("max_target_positions"))
                     .scale_embeddings(false)
                     .scale_tied_logits(false);
  const int64_t width = options.layer().embed_dim();
  file.set_optional_prefix("model.");
  file.rename("model.encoder.conv1.weight", "conv1_weight", {width, bins, 3});
  file.rename("model.encoder.conv1.bias", "conv1_bias", {width});
  file.rename("model.encoder.conv2.weight", "conv2_weight", {width, width, 3});
  file.rename("model.encoder.conv2.bias", "conv2_bias", {width});
  file.rename("model.encoder.embed_positions.weight", "source_positions.weight",
              {positions, width});
  file.freeze("source_positions.weight");  // They are sinusoids.
  file.rename("model.decoder.embed_positions.weight", "target_positions.weight",
              {options.max_length(), width});
  file.norm("model.encoder.layer_norm", "encoder.norm", width);
  file.norm("model.decoder.layer_norm", "decoder.norm", width);
  read_bart_layers(file, options, /*has_key_bias=*/false);
  options.tie_output(file.embeddings({"model.decoder.embed_tokens.weight"},
                                     "target_embedding.weight", {count, width}, "proj_out.weight",
                                     config.flag("tie_word_embeddings", true)));
  if (!options.tie_output()) {
    file.zeros("output.bias", count);
  }
  return nn::skip_init<nn::EncoderDecoder>(options);
}

}  // namespace attnops::models::detail
