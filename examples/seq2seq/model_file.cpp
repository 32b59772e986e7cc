#include "seq2seq/model_file.h"

#include <fmt/format.h>
#include <torch/serialize/output-archive.h>

#include <sstream>
#include <stdexcept>

#include "seq2seq/seal.h"

namespace examples::seq2seq {
namespace {

/// Raise it with any change to the fields, or to the network that the options describe, and keep
/// reading every earlier version.
/// Version 1 has no subwords and no best weights.
constexpr int64_t kFormatVersion = 2;

}  // namespace

void save_model(const OutputFile& out, const Model& model, const Trainer& trainer,
                const BestWeights& best, int64_t data_checksum) {
  torch::serialize::OutputArchive archive;
  const auto put = [&](const char* name, const c10::IValue& value) { archive.write(name, value); };
  put("format_version", kFormatVersion);
  put("architecture", model.options.architecture);
  put("score", model.options.score);
  put("width", model.options.width);
  put("heads", model.options.heads);
  put("layers", model.options.layers);
  put("dropout", model.options.dropout);
  put("source_vocabulary", model.language.source.words());
  put("target_vocabulary", model.language.target.words());
  put("spells", model.language.spells);
  put("max_output_length", model.language.max_output_length);
  put("data_checksum", data_checksum);
  put("seconds", trainer.seconds);
  put("steps", trainer.steps);
  put("subwords", model.options.subwords);
  put("subword_model", as_byte_tensor(model.language.subwords.model));
  put("best_parameters", best.parameters);
  put("best_loss", best.loss);
  put("best_step", best.step);
  put("validation_checksum", best.data_checksum);

  torch::serialize::OutputArchive weights(archive.compilation_unit());
  model.module().save(weights);
  archive.write("weights", weights);
  torch::serialize::OutputArchive optimizer(archive.compilation_unit());
  trainer.optimizer.save(optimizer);
  archive.write("optimizer", optimizer);

  std::ostringstream bytes;
  archive.save_to(bytes);
  out.write(seal(bytes.str()));
}

ModelFile::ModelFile(const std::string& path, at::Device device) : device_(device) {
  std::istringstream bytes(read_sealed(path));
  archive_.load_from(bytes, device);
  version_ = field("format_version").toInt();
  if (version_ < 1 || version_ > kFormatVersion) {
    throw std::runtime_error(fmt::format("{} has format version {}, and this program reads 1 to {}",
                                         path, version_, kFormatVersion));
  }
}

Model ModelFile::model() {
  Model result = last_model();
  best_weights().restore(result);
  return result;
}

BestWeights ModelFile::best_weights() {
  if (version_ == 1) {
    return {};
  }
  return {field("best_parameters").toTensorVector(), field("best_loss").toDouble(),
          field("best_step").toInt(), field("validation_checksum").toInt()};
}

Subwords ModelFile::subwords() {
  if (version_ == 1 || field("subwords").toInt() == 0) {
    return {};
  }
  const at::Tensor bytes = field("subword_model").toTensor().cpu();
  return read_subwords(
      std::string(static_cast<const char*>(bytes.const_data_ptr()), bytes.numel()));
}

Model ModelFile::last_model() {
  Model model({.architecture = field("architecture").toStringRef(),
               .score = field("score").toStringRef(),
               .width = field("width").toInt(),
               .heads = field("heads").toInt(),
               .layers = field("layers").toInt(),
               .dropout = field("dropout").toDouble(),
               .subwords = version_ == 1 ? 0 : field("subwords").toInt()},
              {.source = Vocabulary(field("source_vocabulary").to<Words>()),
               .target = Vocabulary(field("target_vocabulary").to<Words>()),
               .spells = field("spells").toBool(),
               .max_output_length = field("max_output_length").toInt(),
               .subwords = subwords()},
              device_);
  torch::serialize::InputArchive weights;
  archive_.read("weights", weights);
  model.module().load(weights);
  return model;
}

int64_t ModelFile::data_checksum() {
  return field("data_checksum").toInt();
}

void ModelFile::restore(Trainer& trainer) {
  torch::serialize::InputArchive optimizer;
  archive_.read("optimizer", optimizer);
  trainer.optimizer.load(optimizer);
  trainer.seconds = field("seconds").toDouble();
  trainer.steps = field("steps").toInt();
}

at::Tensor as_byte_tensor(const std::string& bytes) {
  return at::tensor(std::vector<uint8_t>(bytes.begin(), bytes.end()), at::kByte);
}

c10::IValue ModelFile::field(const std::string& name) {
  c10::IValue value;
  archive_.read(name, value);
  return value;
}

}  // namespace examples::seq2seq
