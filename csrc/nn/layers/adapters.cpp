#include "nn/layers/adapters.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "nn/checks.h"

namespace attnops::nn::detail {
namespace {

struct AdapterNames {
  const char *projection, *a, *b;
};

/// Checkpoints hold these.
constexpr std::array<AdapterNames, 7> kAdapterNames{{{"query", "query_a", "query_b"},
                                                     {"key", "key_a", "key_b"},
                                                     {"value", "value_a", "value_b"},
                                                     {"output", "output_a", "output_b"},
                                                     {"gate", "gate_a", "gate_b"},
                                                     {"up", "up_a", "up_b"},
                                                     {"down", "down_a", "down_b"}}};

}  // namespace

const char* name_of(Projection projection) {
  return kAdapterNames.at(static_cast<size_t>(projection)).projection;
}

Adapters::Adapters(std::vector<ProjectionSite> adapted, int64_t rank, double alpha)
    : sites(std::move(adapted)), rank_(rank), alpha_(alpha) {
  Adapters::reset();
}

void Adapters::reset() {
  for (const ProjectionSite& site : sites) {
    const auto index = static_cast<size_t>(site.projection);
    const double bound = 1 / std::sqrt(site.inputs);
    a_[index] = register_parameter(kAdapterNames[index].a,
                                   at::empty({rank_, site.inputs}).uniform_(-bound, bound));
    b_[index] = register_parameter(kAdapterNames[index].b, at::zeros({site.rows, rank_}));
  }
}

std::string Adapters::summary() const {
  std::string text = fmt::format("rank {} and alpha {} on", rank_, alpha_);
  for (const ProjectionSite& site : sites) {
    text += fmt::format(" {}", name_of(site.projection));
  }
  return text;
}

void Adapters::pretty_print(std::ostream& stream) const {
  stream << "LoRA(" << summary() << ")";
}

void Adapters::save(torch::serialize::OutputArchive& archive) const {
  archive.write("options", c10::IValue(summary()));
  Storable::save(archive);
}

void Adapters::load(torch::serialize::InputArchive& archive) {
  c10::IValue stored;
  archive.read("options", stored);
  Checks("load").require(stored.toStringRef() == summary(),
                         "the adapters must be the checkpoint's, which have ", stored.toStringRef(),
                         ", got ", summary(), ". Give add_lora the same options");
  Storable::load(archive);
}

TensorMembers Adapters::tensor_members() const {
  TensorMembers members;
  for (size_t index = 0; index < kAdapterNames.size(); ++index) {
    members.emplace_back(kAdapterNames[index].a, &a_[index]);
    members.emplace_back(kAdapterNames[index].b, &b_[index]);
  }
  return members;
}

at::Tensor Adapters::add(Projection projection, const at::Tensor& input,
                         const at::Tensor& projected) const {
  const auto index = static_cast<size_t>(projection);
  return has(projection) ? projected + at::linear(at::linear(input, a_[index]) * scale(), b_[index])
                         : projected;
}

void Adapters::merge_into(const at::Tensor& weight, const ProjectionSite& site) const {
  const at::NoGradGuard no_grad;
  const auto index = static_cast<size_t>(site.projection);
  const at::Tensor rows = weight.narrow(0, site.first_row, site.rows);
  const at::ScalarType wide = at::promoteTypes(weight.scalar_type(), at::kFloat);
  // Autocast leaves an operator that works in place alone.
  rows.copy_(rows.to(wide, false, /*copy=*/true)
                 .addmm_(b_[index].to(wide), a_[index].to(wide), /*beta=*/1, scale()));
}

void register_anew(torch::nn::Module& owner, std::shared_ptr<Adapters>& adapters) {
  if (adapters) {
    adapters =
        owner.register_module(kAdaptersName, std::static_pointer_cast<Adapters>(adapters->clone()));
  }
}

void for_each_adapter(
    const torch::nn::Module& module,
    const std::function<void(const std::string&, const Adapters&, const ProjectionSite&)>& visit) {
  for (const auto& part : module.named_modules("", /*include_self=*/false)) {
    if (const auto* adapters = dynamic_cast<const Adapters*>(part.value().get())) {
      const std::string owner = part.key().substr(0, part.key().rfind(kAdaptersName));
      for (const ProjectionSite& site : adapters->sites) {
        visit(owner + site.weight, *adapters, site);
      }
    }
  }
}

}  // namespace attnops::nn::detail
