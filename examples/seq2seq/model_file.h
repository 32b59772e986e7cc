#pragma once

#include <torch/serialize/input-archive.h>

#include <cstdint>
#include <string>

#include "common/training.h"
#include "seq2seq/model.h"

namespace examples::seq2seq {

/// Saves the model, and all that training needs to go on. `data_checksum` identifies the data.
void save_model(const std::string& path, const Model& model, const Trainer& trainer,
                int64_t data_checksum);

/// A saved model whose checksum and format version have been checked.
class ModelFile {
 public:
  ModelFile(const std::string& path, at::Device device);

  Model model();
  int64_t data_checksum();
  /// The trainer must hold the parameters of what model() returned.
  void restore(Trainer& trainer);

 private:
  c10::IValue field(const std::string& name);

  torch::serialize::InputArchive archive_;
  at::Device device_;
};

/// Writes a TorchScript archive, with the vocabularies as attributes.
void export_model(const std::string& path, const Model& model);

}  // namespace examples::seq2seq
