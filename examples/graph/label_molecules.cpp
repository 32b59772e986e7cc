// A graph Transformer over bonds, judged by stratified cross-validation.
#include <fmt/format.h>
#include <torch/nn/modules/embedding.h>
#include <torch/optim/adam.h>

#include <span>

#include "attnops/nn/graph_attention.h"
#include "graph/commands.h"

namespace examples::graph {
namespace {

constexpr int64_t kWidth = 32;
constexpr int64_t kLayers = 3;
constexpr size_t kBatchSize = 32;
constexpr double kLearningRate = 5e-3;

using Molecules = std::vector<const Molecule*>;

/// Several molecules as one graph.
struct Joined {
  Joined(std::span<const Molecule* const> molecules, at::Device device) {
    Molecule all;
    std::vector<int64_t> owner_numbers;
    std::vector<int64_t> classes;
    for (const Molecule* molecule : molecules) {
      for (size_t bond = 0; bond < molecule->bonds.size(); ++bond) {
        all.sources.push_back(molecule->sources[bond] + std::ssize(all.atoms));
        all.targets.push_back(molecule->targets[bond] + std::ssize(all.atoms));
        all.bonds.push_back(molecule->bonds[bond]);
      }
      all.atoms.insert(all.atoms.end(), molecule->atoms.begin(), molecule->atoms.end());
      owner_numbers.resize(all.atoms.size(), std::ssize(classes));
      classes.push_back(molecule->label);
    }
    atoms = at::tensor(all.atoms).to(device);
    bonds = at::tensor(all.bonds).to(device);
    edges = at::stack({at::tensor(all.sources), at::tensor(all.targets)}).to(device);
    owners = at::tensor(owner_numbers).to(device);
    labels = at::tensor(classes).to(device);
  }

  at::Tensor atoms, bonds, edges, owners, labels;
};

class MoleculeModel : public torch::nn::Module {
 public:
  explicit MoleculeModel(const MoleculeSet& set)
      : atoms_(register_module("atoms", torch::nn::Embedding(set.atom_types, kWidth))),
        bonds_(register_module("bonds", torch::nn::Embedding(set.bond_types, kWidth))),
        output_(register_module("output", torch::nn::Linear(kWidth, set.classes))) {
    const auto options = attnops::nn::GraphAttentionOptions(kWidth, kWidth / 4, 4)
                             .kind("transformer")
                             .edge_dim(kWidth);
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      layers_.push_back(
          register_module(fmt::to_string(layer), attnops::nn::GraphAttention(options)));
    }
  }

  /// (molecules, classes)
  at::Tensor forward(const Joined& batch) {
    const at::Tensor bonds = bonds_(batch.bonds);
    // Attention takes a mean, which cannot count an atom's bonds.
    at::Tensor x = atoms_(batch.atoms).index_add(0, batch.edges[1], bonds);
    for (attnops::nn::GraphAttention& layer : layers_) {
      x = at::layer_norm(x + at::elu(layer(x, batch.edges, bonds)), {kWidth});
    }
    constexpr double kUsualAtoms = 16;
    const at::Tensor sums =
        x.new_zeros({batch.labels.size(0), kWidth}).index_add(0, batch.owners, x);
    return output_(sums / kUsualAtoms);
  }

 private:
  torch::nn::Embedding atoms_, bonds_;
  torch::nn::Linear output_;
  std::vector<attnops::nn::GraphAttention> layers_;
};

Molecules shuffled(const Molecules& molecules) {
  const at::Tensor order = at::randperm(std::ssize(molecules));
  Molecules result;
  for (const int64_t n : std::span(order.const_data_ptr<int64_t>(), molecules.size())) {
    result.push_back(molecules[n]);
  }
  return result;
}

template <class Visit>
void for_each_batch(const Molecules& molecules, at::Device device, const Visit& visit) {
  for (size_t first = 0; first < molecules.size(); first += kBatchSize) {
    visit(
        Joined(std::span(molecules).subspan(first, std::min(kBatchSize, molecules.size() - first)),
               device));
  }
}

/// How many of `test` a new model gets right. Its last weights count, so the test has no say.
int64_t train_and_test(const MoleculeSet& set, const Molecules& training, const Molecules& test,
                       int64_t epochs, at::Device device) {
  MoleculeModel model(set);
  model.to(device);
  torch::optim::Adam adam(model.parameters(), torch::optim::AdamOptions(kLearningRate));
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    adam.param_groups()[0].options().set_lr(kLearningRate * static_cast<double>(epochs - epoch) /
                                            static_cast<double>(epochs));
    for_each_batch(shuffled(training), device, [&](const Joined& batch) {
      adam.zero_grad();
      at::cross_entropy_loss(model.forward(batch), batch.labels).backward();
      adam.step();
    });
  }
  const at::NoGradGuard no_grad;
  int64_t right = 0;
  for_each_batch(test, device, [&](const Joined& batch) {
    right += model.forward(batch).argmax(1).eq(batch.labels).sum().item<int64_t>();
  });
  return right;
}

}  // namespace

void label_molecules(const MoleculeSet& set, int64_t epochs, int64_t folds, at::Device device) {
  const int64_t count = std::ssize(set.molecules);
  if (folds > count) {
    throw std::runtime_error(
        fmt::format("--folds must be at most the number of molecules, {}, got {}", count, folds));
  }
  fmt::print("{} molecules, {} atom types, {} bond types and {} classes\n", count, set.atom_types,
             set.bond_types, set.classes);
  Molecules dealt;
  std::vector<int64_t> class_sizes(set.classes);
  for (const Molecule& molecule : set.molecules) {
    dealt.push_back(&molecule);
    ++class_sizes[molecule.label];
  }
  // Dealt out in this order, each class is spread evenly over the folds.
  Molecules by_class;
  for (int64_t label = 0; label < set.classes; ++label) {
    std::ranges::copy_if(shuffled(dealt), std::back_inserter(by_class),
                         [&](const Molecule* molecule) { return molecule->label == label; });
  }
  int64_t right = 0;
  for (int64_t fold = 0; fold < folds; ++fold) {
    Molecules training;
    Molecules test;
    for (int64_t n = 0; n < count; ++n) {
      (n % folds == fold ? test : training).push_back(by_class[n]);
    }
    const int64_t own = train_and_test(set, training, test, epochs, device);
    right += own;
    fmt::print("fold {} of {}: {} of {} right\n", fold + 1, folds, own, test.size());
    std::fflush(stdout);
  }
  const auto percent = [&](int64_t part) {
    return 100.0 * static_cast<double>(part) / static_cast<double>(count);
  };
  fmt::print("commonest class: {:.1f}%\n{}-fold accuracy: {:.1f}%\n",
             percent(std::ranges::max(class_sizes)), folds, percent(right));
}

}  // namespace examples::graph
