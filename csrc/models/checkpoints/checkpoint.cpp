#include "models/checkpoints/checkpoint.h"

#include <fmt/format.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "attnops/nn/packed_weights.h"
#include "models/families/families.h"
#include "models/files.h"

namespace attnops::models::detail {
namespace {

/// Settings of any family that describe it, or that only another head or another way to train
/// reads.
constexpr std::string_view kDescriptive =
    "_* *_version *_token_id architectures auto_map dtype torch_dtype torchscript use_bfloat16 "
    "id2label label2id num_labels problem_type finetuning_task task_specific_params prefix "
    "tokenizer_class processor_class name_or_path model_name pretrained* unsloth* *.js_config "
    "tf_legacy_loss use_scan use_cache output_* return_dict attn_implementation "
    "chunk_size_feed_forward xla_device "
    "gradient_checkpointing initializer_* init_std *dropout* *_pdrop *_layerdrop";

/// The names of transformers' GenerationConfig.
constexpr std::string_view kGenerationNames =
    "max_length min_length max_new_tokens min_new_tokens *_penalty *_cutoff *no_repeat_ngram_size "
    "*suppress_tokens *_words_ids renormalize_logits num_beam* num_return_sequences early_stopping "
    "do_sample temperature top_k top_p min_p typical_p penalty_alpha sequence_bias guidance_scale "
    "remove_invalid_values return_dict_in_generate forced_decoder_ids";

constexpr const char* kGenerationFile = "generation_config.json";

std::string weights_file(const std::string& folder) {
  const std::string whole = folder + "/model.safetensors";
  const std::string index = whole + ".index.json";
  return !std::filesystem::exists(whole) && std::filesystem::exists(index) ? index : whole;
}

bool are_equal(const nn::StoredWeight& first, const nn::StoredWeight& second) {
  const at::Tensor one = first.read();
  const at::Tensor other = second.read();
  const at::ScalarType dtype = at::promoteTypes(one.scalar_type(), other.scalar_type());
  return one.to(dtype).equal(other.to(dtype));
}

at::Tensor unchanged(const at::Tensor& weight) {
  return weight;
}

}  // namespace

Checkpoint::Checkpoint(const std::string& path, ModelKind kind)
    : folder(path),
      config(path + "/config.json"),
      generation(kind != ModelKind::kTextEncoder &&
                         std::filesystem::exists(path + "/" + kGenerationFile)
                     ? Settings(path + "/" + kGenerationFile)
                     : config),
      path_(weights_file(path)) {
  require_family(config, kind);
  // These would change the weights' names and shapes, which makes for a worse message.
  config.allow_only("quantization_config", {});
  config.allow_only("pruned_heads", {"{}"});
  // To transformers, it overrides whichever way each stack attends.
  if (kind == ModelKind::kTextGenerator || kind == ModelKind::kTextEncoder) {
    config.allow_only("is_causal", {kind == ModelKind::kTextGenerator ? "true" : "false"});
  }
  TORCH_CHECK(!std::filesystem::exists(path + "/adapter_config.json"), path,
              " must hold a model whose adapters are merged, got adapter_config.json");
  keep_file("config.json");
  keep_file(kGenerationFile);
  if (kind == ModelKind::kTextEncoder || origin.files.contains(kGenerationFile)) {
    config.pass_over(kGenerationNames);
  }
}

nn::StoredWeights& Checkpoint::weights() {
  if (!theirs_) {
    TORCH_CHECK(
        std::filesystem::exists(path_) || !std::filesystem::exists(folder + "/pytorch_model.bin"),
        path_, " must exist, got only pytorch_model.bin. To convert the folder, load it in ",
        "transformers and call save_pretrained");
    theirs_ = nn::open_safetensors(path_);
  }
  return *theirs_;
}

std::optional<std::string> Checkpoint::stored_name(const std::string& theirs) {
  for (const std::string& name :
       {theirs, theirs.substr(theirs.starts_with(prefix_) ? prefix_.size() : 0)}) {
    const std::string part = name.substr(0, name.rfind('.'));
    const std::string older =
        !part.ends_with("LayerNorm") ? name : part + (name.ends_with(".bias") ? ".beta" : ".gamma");
    for (const std::string& spelling : {name, older}) {
      if (weights().contains(spelling)) {
        return spelling;
      }
    }
  }
  return std::nullopt;
}

nn::StoredWeight Checkpoint::take(const std::string& theirs, const Shape& shape) {
  const std::string name = stored_name(theirs).value_or(theirs);
  const auto entry = weights().extract(name);
  TORCH_CHECK(entry, path_, " has no ", name);
  const nn::StoredWeight& stored = entry.mapped();
  TORCH_CHECK(shape == stored.shape, path_, ": by config.json, ", name, " must have shape ",
              at::IntArrayRef(shape), ", got ", at::IntArrayRef(stored.shape));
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

void Checkpoint::convert(const std::string& theirs, nn::StoredWeight stored,
                         const std::string& ours, Shape our_shape, const Change& forth,
                         const Change& back) {
  origin.ways_back.emplace_back(
      [theirs, ours, back, shape = stored.shape](const auto& from, auto& to) {
        to[theirs] = {shape, [back, read = from.at(ours).read] { return back(read()); }};
      });
  ours_[ours] = {std::move(our_shape),
                 [forth, read = std::move(stored.read)] { return forth(read()); }};
}

void Checkpoint::rename(const std::string& theirs, const std::string& ours, const Shape& shape) {
  convert(theirs, take(theirs, shape), ours, shape, unchanged, unchanged);
}

void Checkpoint::transpose(const std::string& theirs, const std::string& ours, const Shape& shape) {
  const Change flip = [](const at::Tensor& matrix) { return matrix.t(); };
  convert(theirs, take(theirs, shape), ours, {shape[1], shape[0]}, flip, flip);
}

void Checkpoint::flatten(const std::string& theirs, const std::string& ours, int64_t size) {
  convert(
      theirs, take(theirs, {1, size}), ours, {size}, [](const at::Tensor& row) { return row[0]; },
      [](const at::Tensor& vector) { return vector.unsqueeze(0); });
}

void Checkpoint::skip_rows(const std::string& theirs, const std::string& ours, const Shape& shape,
                           int64_t rows) {
  const nn::StoredWeight stored = take(theirs, shape);
  convert(
      theirs, stored, ours, {shape[0] - rows, shape[1]},
      [rows](const at::Tensor& matrix) { return matrix.slice(0, rows); },
      [skipped = stored.read().slice(0, 0, rows).clone()](const at::Tensor& matrix) {
        return at::cat({skipped.to(matrix.options()), matrix});
      });
}

void Checkpoint::repeat(const std::string& first, const std::string& ours) {
  ours_[ours] = ours_.at(first);
  origin.ways_back.emplace_back([first, ours](const auto& from, auto& /*to*/) {
    TORCH_CHECK(are_equal(from.at(first), from.at(ours)), "to be saved for transformers, ", ours,
                " must equal ", first, ", since it has one table for all layers, got other values");
  });
}

void Checkpoint::zeros(const std::string& ours, int64_t size) {
  ours_[ours] = {{size}, [size] { return at::zeros({size}); }};
  freeze(ours);
  origin.ways_back.emplace_back([ours](const nn::StoredWeights& from, nn::StoredWeights& /*to*/) {
    TORCH_CHECK(!from.at(ours).read().any().is_nonzero(), "to be saved for transformers, ", ours,
                " must stay 0, since this family has no such bias, got other values");
  });
}

void Checkpoint::join(const std::vector<Block>& theirs, const std::string& ours,
                      const std::string& ending, std::optional<int64_t> inputs) {
  const auto shape_of = [&](int64_t rows) { return inputs ? Shape{rows, *inputs} : Shape{rows}; };
  std::vector<nn::StoredWeight> parts;
  int64_t end = 0;
  for (const Block& block : theirs) {
    const Shape shape = shape_of(block.rows);
    const int64_t begin = std::exchange(end, end + block.rows);
    if (!inputs && !block.has_bias) {
      parts.push_back({shape, [shape] { return at::zeros(shape); }});
      continue;
    }
    parts.push_back(take(block.name + "." + ending, shape));
    origin.ways_back.emplace_back([name = block.name + "." + ending, whole = ours + ending, shape,
                                   begin](const auto& from, auto& to) {
      to[name] = {shape,
                  [=, read = from.at(whole).read] { return read().narrow(0, begin, shape[0]); }};
    });
  }
  const auto read = [parts] {
    std::vector<at::Tensor> values;
    values.reserve(parts.size());
    for (const nn::StoredWeight& part : parts) {
      values.push_back(part.read());
    }
    return values.size() == 1 ? values[0] : at::cat(values);
  };
  ours_[ours + ending] = {shape_of(end), read};
}

void Checkpoint::linear(const std::vector<Block>& theirs, const std::string& ours, int64_t inputs,
                        Bias bias) {
  join(theirs, ours, "weight", inputs);
  if (bias == Bias::kStored) {
    join(theirs, ours, "bias", std::nullopt);
  } else if (bias == Bias::kZeros) {
    zeros(ours + "bias", ours_.at(ours + "weight").shape[0]);
  }
}

void Checkpoint::norm(const std::string& theirs, const std::string& ours, int64_t width,
                      bool has_bias) {
  rename(theirs + ".weight", ours + ".weight", {width});
  if (has_bias) {
    rename(theirs + ".bias", ours + ".bias", {width});
  }
}

void Checkpoint::tied_table(const std::array<std::string, 2>& theirs, const std::string& ours,
                            const Shape& shape) {
  const nn::StoredWeight table = take(theirs[!has(theirs[0]) && has(theirs[1]) ? 1 : 0], shape);
  convert(theirs[0], table, ours, shape, unchanged, unchanged);
  if (const auto copy = weights().find(theirs[1]);
      copy != weights().end() && are_equal(copy->second, table)) {
    weights().erase(copy);
  }
}

bool Checkpoint::embeddings(const std::vector<std::string>& theirs, const std::string& ours,
                            const Shape& shape, const std::string& output_name, bool is_tied,
                            double factor) {
  const auto first = std::ranges::find_if(theirs, [&](const auto& name) { return has(name); });
  const bool is_output = first == theirs.end() && is_tied && has(output_name);
  const nn::StoredWeight table =
      take(first != theirs.end() ? *first : (is_output ? output_name : theirs[0]), shape);
  // As transformers stores them: without the tie, a copy that is missing might be random.
  std::vector<std::string> saved_names{theirs[0]};
  for (const std::string& name : theirs) {
    TORCH_CHECK(!has(name) || are_equal(take(name, shape), table), path_, ": ", name,
                " must equal the embeddings that it is tied to, got other values");
    if (!is_tied && name != theirs[0]) {
      saved_names.push_back(name);
    }
  }
  for (const std::string& name : saved_names) {
    convert(name, table, ours, shape, unchanged, unchanged);
  }
  if (is_tied && !has(output_name)) {
    return true;
  }
  // Where the two differ, transformers does not tie them either.
  const nn::StoredWeight output = take(output_name, shape);
  if (is_tied && are_equal(output, table)) {
    return true;
  }
  const auto times = [](double number) -> Change {
    return [number](const at::Tensor& matrix) {
      return number == 1 ? matrix
                         : matrix.to(at::promoteTypes(matrix.scalar_type(), at::kFloat)) * number;
    };
  };
  convert(output_name, output, "output.weight", shape, times(factor), times(1 / factor));
  return false;
}

void Checkpoint::pass_over(std::string_view names) {
  std::erase_if(weights(), [&](const auto& entry) { return fits_any(entry.first, names); });
}

void Checkpoint::keep(std::string_view names) {
  for (const auto& [name, stored] : weights()) {
    if (fits_any(name, names)) {
      origin.ways_back.emplace_back([key = name, values = stored.read()](const auto&, auto& to) {
        to[key] = {values.sizes().vec(), [values] { return values; }};
      });
    }
  }
  pass_over(names);
}

void Checkpoint::keep_file(const std::string& name) {
  if (const std::string path = folder + "/" + name; std::filesystem::exists(path)) {
    origin.files[name] = read_file(path);
  }
}

void Checkpoint::finish(torch::nn::Module& network, const LoadOptions& options) {
  for (const char* name : {"add_cross_attention", "tie_encoder_decoder"}) {
    config.allow_only(name, {"false"});
  }
  config.pass_over(kDescriptive);
  generation.pass_over("_* *_version");
  config.refuse_unread();
  generation.refuse_unread();
  TORCH_CHECK(weights().empty(), path_, ": by config.json, the model has no place for ",
              weights().begin()->first);
  TORCH_CHECK(options.device().is_cpu() || options.precision() == "float32", "the precision ",
              options.precision(), " needs the device cpu, got ", options.device().str());

  network.to(options.device(), at::kFloat);
  auto parameters = network.named_parameters();
  for (const std::string& name : frozen_) {
    parameters[name].requires_grad_(false);
  }
  nn::load_for_inference(network, ours_, options.precision());
  if (!options.for_inference()) {
    nn::restore_weights(network);
  }
  origin.describe(network);
}

nn::Activation activation_in(const Settings& config, const std::string& name,
                             const std::string& otherwise) {
  using enum nn::Activation;
  static const std::map<std::string, nn::Activation> kByName = {
      {"relu", kRelu}, {"gelu", kGelu}, {"gelu_new", kGeluTanh}, {"gelu_pytorch_tanh", kGeluTanh},
      {"silu", kSilu}, {"swish", kSilu}};
  const auto found = kByName.find(config.text(name, otherwise));
  if (found == kByName.end()) {
    config.refuse(name, "be relu, gelu, gelu_new, gelu_pytorch_tanh, silu or swish");
  }
  return found->second;
}

double dropout_in(const Settings& config, const std::string& name, double otherwise) {
  const nlohmann::json& value = config.value(name);
  if (!value.is_null() && (!value.is_number() || value < 0 || value > 1)) {
    config.refuse(name, "be a number from 0 to 1");
  }
  return value.is_null() ? otherwise : value.get<double>();
}

int64_t heads_in(const Settings& config, const std::string& name, const std::string& width) {
  if (config.size(width) % config.size(name) != 0) {
    config.refuse(name, fmt::format("divide {} ({})", width, config.size(width)));
  }
  return config.size(name);
}

}  // namespace attnops::models::detail
