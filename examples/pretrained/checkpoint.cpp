#include "pretrained/checkpoint.h"

#include <cmath>
#include <filesystem>

namespace examples {
namespace {

std::string weights_file(const std::string& folder) {
  const std::string whole = folder + "/model.safetensors";
  const std::string index = whole + ".index.json";
  return !std::filesystem::exists(whole) && std::filesystem::exists(index) ? index : whole;
}

/// Settings of any family that describe it, or that only training or another head reads.
constexpr std::string_view kDescriptive =
    "_* *_version *_token_id architectures auto_map dtype torch_dtype torchscript use_bfloat16 "
    "id2label label2id num_labels problem_type finetuning_task task_specific_params prefix "
    "tokenizer_class processor_class name_or_path model_name pretrained* unsloth* *.js_config "
    "tf_legacy_loss use_scan use_cache output_* return_dict attn_implementation "
    "chunk_size_feed_forward "
    "gradient_checkpointing initializer_* init_std *dropout* *_pdrop *_layerdrop";

std::string generation_file(const std::string& folder) {
  return folder + "/generation_config.json";
}

}  // namespace

Checkpoint::Checkpoint(const std::string& folder)
    : config(folder + "/config.json"),
      generation(std::filesystem::exists(generation_file(folder))
                     ? Settings(generation_file(folder))
                     : config),
      has_generation_file_(std::filesystem::exists(generation_file(folder))),
      path_(weights_file(folder)) {
  // These would change the weights' names and shapes, which makes for a worse message.
  config.allow_only("quantization_config", {});
  config.allow_only("pruned_heads", {"{}"});
}

attnops::nn::StoredWeights& Checkpoint::weights() {
  if (!theirs_) {
    theirs_ = attnops::nn::open_safetensors(path_);
  }
  return *theirs_;
}

Weight Checkpoint::take(const std::string& name, at::IntArrayRef shape) {
  const auto entry = weights().extract(name);
  TORCH_CHECK(entry, path_, " has no ", name);
  const Weight& stored = entry.mapped();
  TORCH_CHECK(shape.equals(stored.shape), path_, ": by config.json, ", name, " must have shape ",
              shape, ", got ", at::IntArrayRef(stored.shape));
  const auto read = [path = path_, name, stored] {
    at::Tensor weight = stored.read();
    TORCH_CHECK(weight.is_floating_point(), path, ": ", name, " must be floating point, got ",
                weight.scalar_type());
    const auto [least, greatest] = weight.aminmax();
    TORCH_CHECK(std::isfinite(greatest.item<double>() - least.item<double>()), path, ": ", name,
                " must be finite, got NaN or inf");
    return weight;
  };
  return {stored.shape, read};
}

std::optional<Weight> Checkpoint::take_output(const std::string& name, const Weight& embeddings,
                                              bool is_tied) {
  if (is_tied && !has(name)) {
    return std::nullopt;
  }
  // Where the two differ, transformers does not tie them either.
  const Weight output = take(name, embeddings.shape);
  const at::Tensor matrix = output.read();
  const at::Tensor table = embeddings.read();
  return matrix.dtype() == table.dtype() && matrix.equal(table) ? std::nullopt
                                                                : std::optional(output);
}

void Checkpoint::take_copy(const std::string& name, const Weight& original) {
  TORCH_CHECK(!take_output(name, original, /*is_tied=*/true), path_, ": ", name,
              " must equal the embeddings that it is tied to, got other values");
}

void Checkpoint::pass_over(std::string_view names) {
  std::erase_if(weights(), [&](const auto& entry) { return fits_any(entry.first, names); });
}

const Weight& Checkpoint::put(const std::string& ours, Weight weight) {
  return ours_[ours] = std::move(weight);
}

Weight Checkpoint::rename(const std::string& theirs, const std::string& ours, at::IntArrayRef shape,
                          bool with_bias) {
  Weight weight = put(ours + ".weight", take(theirs + ".weight", shape));
  if (with_bias) {
    put(ours + ".bias", take(theirs + ".bias", {shape[0]}));
  }
  return weight;
}

Checkpoint::Contents Checkpoint::finish(int64_t vocab_size) {
  GenerationSettings search = read_generation_settings(generation, vocab_size);
  config.allow_only("is_causal", {"true"});
  for (const char* name : {"add_cross_attention", "tie_encoder_decoder"}) {
    config.allow_only(name, {"false"});
  }
  config.pass_over(kDescriptive);
  generation.pass_over("_* *_version");
  if (has_generation_file_) {
    config.pass_over(kGenerationNames);
  }
  config.refuse_unread();
  generation.refuse_unread();
  TORCH_CHECK(weights().empty(), path_, ": by config.json, the model has no place for ",
              weights().begin()->first);
  return {std::move(ours_), std::move(search)};
}

attnops::nn::Activation activation_in(const Settings& config, const std::string& name,
                                      const std::string& otherwise) {
  using enum attnops::nn::Activation;
  static const std::map<std::string, attnops::nn::Activation> kByName = {
      {"relu", kRelu}, {"gelu", kGelu}, {"gelu_new", kGeluTanh}, {"gelu_pytorch_tanh", kGeluTanh},
      {"silu", kSilu}, {"swish", kSilu}};
  const auto found = kByName.find(config.text(name, otherwise));
  if (found == kByName.end()) {
    config.refuse(name, "be relu, gelu, gelu_new, gelu_pytorch_tanh, silu or swish");
  }
  return found->second;
}

}  // namespace examples
