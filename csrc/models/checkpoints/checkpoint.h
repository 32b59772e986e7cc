#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "attnops/models/pretrained.h"
#include "attnops/nn/layer_options.h"
#include "models/checkpoints/origin.h"
#include "models/settings.h"

namespace attnops::models::detail {

using Shape = std::vector<int64_t>;

enum class Bias : uint8_t {
  kNone,
  kStored,
  /// Our layer has one, and the family does not. It is frozen at 0.
  kZeros,
};

/// One of their linear layers, by its name without ".weight".
struct Block {
  std::string name;
  int64_t rows;
  /// False for a key whose bias they leave out, since no attention weight depends on it.
  bool has_bias = true;
};

/// The one reader of a Hugging Face folder. A family says where each of our parameters comes from,
/// which also gives the way back, and `finish` refuses whatever it has left. So nothing that could
/// change a result is dropped because a family did not think of it.
///
/// Each weight's shape is checked as it is named, and so before a model of the configuration's size
/// is allocated. Its values are read, and checked, only as they go into the model.
class Checkpoint {
 public:
  /// Refuses a model of another kind.
  Checkpoint(const std::string& path, ModelKind kind);

  bool has(const std::string& theirs) { return stored_name(theirs).has_value(); }
  /// A folder of the model without its head lacks this start of the names.
  void set_optional_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  /// Each of these gives the parameter `ours`, from weights of those names and stored shapes.
  void rename(const std::string& theirs, const std::string& ours, const Shape& shape);
  void transpose(const std::string& theirs, const std::string& ours, const Shape& shape);
  /// Their matrix of one row is our vector.
  void flatten(const std::string& theirs, const std::string& ours, int64_t size);
  /// Their first rows are never read.
  void skip_rows(const std::string& theirs, const std::string& ours, const Shape& shape,
                 int64_t rows);
  /// It equals another of ours, and the folder has one weight for both.
  void repeat(const std::string& first, const std::string& ours);
  void zeros(const std::string& ours, int64_t size);
  /// OURS + "weight" and OURS + "bias", from their layers one above the other.
  void linear(const std::vector<Block>& theirs, const std::string& ours, int64_t inputs, Bias bias);
  /// OURS.weight and perhaps OURS.bias.
  void norm(const std::string& theirs, const std::string& ours, int64_t width,
            bool has_bias = true);

  /// The first of two tied weights, which may be stored as the second. That is left for `keep` if
  /// it has other values.
  void tied_table(const std::array<std::string, 2>& theirs, const std::string& ours,
                  const Shape& shape);
  /// The table OURS, which may be stored under any of several names, and `output_name`'s matrix,
  /// which becomes "output.weight" times `factor` unless it is that table. Says whether it is.
  bool embeddings(const std::vector<std::string>& theirs, const std::string& ours,
                  const Shape& shape, const std::string& output_name, bool is_tied,
                  double factor = 1);

  /// For weights that a family stores but never reads, named as for Settings::pass_over. The first
  /// drops them, and the second saves them again as they are.
  void pass_over(std::string_view names);
  void keep(std::string_view names);
  /// A file that is saved again, if the folder has it.
  void keep_file(const std::string& name);
  void freeze(const std::string& ours) { frozen_.push_back(ours); }

  /// Refuses a setting that has not been read and a weight that has not been named, and then fills
  /// the network.
  void finish(torch::nn::Module& network, const LoadOptions& options);

  const std::string folder;
  /// config.json.
  const Settings config;
  /// generation_config.json. As in transformers, it is config.json only if there is no such file.
  const Settings generation;
  Origin origin;

 private:
  /// They are opened once the settings that come first have been accepted.
  nn::StoredWeights& weights();
  std::optional<std::string> stored_name(const std::string& theirs);
  /// Removes a weight, which must have this shape and be finite.
  nn::StoredWeight take(const std::string& theirs, const Shape& shape);
  using Change = std::function<at::Tensor(const at::Tensor&)>;
  /// `back` undoes `forth`, which gives our shape.
  void convert(const std::string& theirs, nn::StoredWeight stored, const std::string& ours,
               Shape our_shape, const Change& forth, const Change& back);
  void join(const std::vector<Block>& theirs, const std::string& ours, const std::string& ending,
            std::optional<int64_t> inputs);

  std::string path_;  // of the weights
  std::string prefix_;
  std::optional<nn::StoredWeights> theirs_;
  nn::StoredWeights ours_;
  std::vector<std::string> frozen_;
};

/// By transformers' names.
nn::Activation activation_in(const Settings& config, const std::string& name,
                             const std::string& otherwise);
double dropout_in(const Settings& config, const std::string& name, double otherwise);
/// The setting `name`, which must divide the setting `width`.
int64_t heads_in(const Settings& config, const std::string& name, const std::string& width);

}  // namespace attnops::models::detail
