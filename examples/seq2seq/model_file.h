#pragma once

#include <torch/serialize/input-archive.h>

#include <cstdint>
#include <string>

#include "common/training.h"
#include "io/output_file.h"
#include "seq2seq/model.h"
#include "seq2seq/validation.h"

namespace examples::seq2seq {

// Both are LibTorch's zip files, whose first entry has its name at byte 30, and in which the names
// of the fields can be read.
inline const FileKind kModelFile{
    "a model that `seq2seq train` saved", "archive/", {"max_output_length", "data_checksum"}, 30};
inline const FileKind kExportedModel{"an archive that `seq2seq export` wrote",
                                     "archive/",
                                     {"max_output_length", "unknown_token", "__torch__/attnops"},
                                     30};

/// Saves the model, and all that training needs to go on. `data_checksum` identifies the data.
void save_model(const OutputFile& out, const Model& model, const Trainer& trainer,
                const BestWeights& best, int64_t data_checksum);

/// A saved model whose checksum and format version have been checked.
class ModelFile {
 public:
  ModelFile(const std::string& path, at::Device device);

  /// With the best weights if training had a validation set, and else with the last.
  Model model();
  Model last_model();
  BestWeights best_weights();
  Subwords subwords();
  int64_t data_checksum();
  /// The trainer must hold the parameters of what last_model() returned.
  void restore(Trainer& trainer);

 private:
  c10::IValue field(const std::string& name);

  torch::serialize::InputArchive archive_;
  at::Device device_;
  int64_t version_;
};

/// An archive's strings have to be UTF-8.
at::Tensor as_byte_tensor(const std::string& bytes);

/// Writes a TorchScript archive, with the vocabularies as attributes.
void export_model(const OutputFile& out, const Model& model);

}  // namespace examples::seq2seq
