#pragma once

#include <array>
#include <memory>
#include <vector>

#include "attnops/nn/lora.h"
#include "attnops/nn/storable.h"

namespace attnops::nn::detail {

/// The name under which an attention module or a layer registers its adapters.
constexpr const char* kAdaptersName = "lora";

/// The rows of one of a module's weights that make a projection.
struct ProjectionSite {
  Projection projection;
  std::string weight;  // its name within the module
  int64_t first_row, rows, inputs;
};

/// The adapters of one module.
class Adapters : public Storable<Adapters> {
 public:
  Adapters(std::vector<ProjectionSite> adapted, int64_t rank, double alpha);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;
  /// A checkpoint holds the rank and alpha too, and must have been saved with this module's.
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;
  TensorMembers tensor_members() const override;

  bool has(Projection projection) const { return a_[static_cast<size_t>(projection)].defined(); }
  /// `projected`, with what the adapter adds for that input, if there is one.
  at::Tensor add(Projection projection, const at::Tensor& input, const at::Tensor& projected) const;
  /// Adds the adapter of one of `sites` to those rows of `weight`.
  void merge_into(const at::Tensor& weight, const ProjectionSite& site) const;

  std::vector<ProjectionSite> sites;
  /// In one of a module's: the parameters that add_lora froze, and these adapters, by their names
  /// within that module.
  std::vector<std::string> frozen;
  std::string path;

 private:
  std::string summary() const;
  double scale() const { return alpha_ / static_cast<double>(rank_); }

  int64_t rank_;
  double alpha_;
  /// By projection: (rank, inputs) and (rows, rank).
  std::array<at::Tensor, 7> a_, b_;
};

inline at::Tensor adapted(const std::shared_ptr<Adapters>& adapters, Projection projection,
                          const at::Tensor& input, const at::Tensor& projected) {
  return adapters ? adapters->add(projection, input, projected) : projected;
}

/// For a module's `reset`, by which a clone gets its parts.
void register_anew(torch::nn::Module& owner, std::shared_ptr<Adapters>& adapters);

/// Calls visit(the weight's name within `module`, adapters, site) for every adapter in it.
void for_each_adapter(
    const torch::nn::Module& module,
    const std::function<void(const std::string&, const Adapters&, const ProjectionSite&)>& visit);

const char* name_of(Projection projection);

}  // namespace attnops::nn::detail
