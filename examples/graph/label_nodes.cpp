// GAT, by the recipe of Veličković and others, "Graph Attention Networks", ICLR 2018.
#include <fmt/format.h>
#include <torch/optim/adam.h>

#include "attnops/nn/graph_attention.h"
#include "graph/commands.h"

namespace examples::graph {
namespace {

constexpr int64_t kHeads = 8;
constexpr int64_t kHeadSize = 8;
constexpr double kDropout = 0.6;
constexpr int64_t kPatience = 100;

class Gat : public torch::nn::Module {
 public:
  Gat(const Network& network, at::Device device)
      : hidden_(add_layer("hidden", {network.words, kHeadSize, kHeads})),
        output_(add_layer("output", {kHeads * kHeadSize, network.classes, 1})),
        sizes_{network.nodes, network.words},
        places_(pair_of(network.word_nodes, network.word_numbers).to(device)),
        edges_(pair_of(network.sources, network.targets).to(device)),
        shares_(places_[0].bincount().reciprocal().index_select(0, places_[0])) {
    to(device);
  }

  /// (nodes, classes)
  at::Tensor forward() {
    const at::Tensor words =
        at::_sparse_coo_tensor_unsafe(places_, drop(shares_), sizes_,
                                      shares_.options().layout(at::kSparse), /*is_coalesced=*/true);
    return output_(drop(at::elu(hidden_(words, edges_))), edges_);
  }

 private:
  static at::Tensor pair_of(const std::vector<int64_t>& first, const std::vector<int64_t>& second) {
    return at::stack({at::tensor(first), at::tensor(second)});
  }

  attnops::nn::GraphAttention add_layer(const char* name,
                                        attnops::nn::GraphAttentionOptions sizes) {
    return register_module(
        name, attnops::nn::GraphAttention(sizes.kind("gat").self_loops(true).dropout(kDropout)));
  }

  at::Tensor drop(const at::Tensor& x) const { return at::dropout(x, kDropout, is_training()); }

  attnops::nn::GraphAttention hidden_, output_;
  std::array<int64_t, 2> sizes_;
  at::Tensor places_, edges_;
  at::Tensor shares_;  // each node's words sum to 1
};

}  // namespace

void label_nodes(const Network& network, int64_t epochs, at::Device device) {
  fmt::print("{} nodes, {} directed edges, {} words and {} classes\n", network.nodes,
             network.sources.size(), network.words, network.classes);
  Gat model(network, device);
  torch::optim::Adam adam(model.parameters(), torch::optim::AdamOptions(0.005).weight_decay(5e-4));
  const auto part = [&](const at::Tensor& logits, Split split) {
    return std::pair(logits.index_select(0, at::tensor(network.members.at(split)).to(device)),
                     at::tensor(network.labels.at(split)).to(device));
  };
  const auto loss_on = [&](const at::Tensor& logits, Split split) {
    const auto [own, labels] = part(logits, split);
    return at::cross_entropy_loss(own, labels);
  };

  double least_loss = INFINITY;
  int64_t best_epoch = 0;
  at::Tensor best_logits;
  for (int64_t epoch = 1; epoch <= std::min(epochs, best_epoch + kPatience); ++epoch) {
    model.train();
    adam.zero_grad();
    loss_on(model.forward(), kTrain).backward();
    adam.step();

    model.eval();
    const at::NoGradGuard no_grad;
    const at::Tensor logits = model.forward();
    const auto loss = loss_on(logits, kValid).item<double>();
    if (loss < least_loss || epoch == 1) {
      least_loss = loss;
      best_epoch = epoch;
      best_logits = logits;
    }
    if (epoch % 100 == 0) {
      fmt::print("epoch {}: validation loss {:.3f}\n", epoch, loss);
      std::fflush(stdout);
    }
  }
  const auto [logits, labels] = part(best_logits, kTest);
  fmt::print("The lowest validation loss is {:.3f}, at epoch {}\ntest accuracy: {:.1f}%\n",
             least_loss, best_epoch,
             100 * logits.argmax(1).eq(labels).to(at::kFloat).mean().item<double>());
}

}  // namespace examples::graph
