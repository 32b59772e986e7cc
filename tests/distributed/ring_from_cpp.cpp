// One rank of a ring, in C++ alone. It prints its largest difference from a single process.
#include <attnops/attention.h>
#include <attnops/distributed.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include "distributed/process_group.h"

int main() {
  namespace distributed = attnops::distributed;
  const auto group = examples::join_torchrun_group(at::kCPU, std::chrono::seconds(120));
  at::manual_seed(0);
  const auto whole = at::randn({3, 2, 2, 77, 8}, at::kDouble).requires_grad_().unbind();
  const auto options = attnops::AttentionOptions().is_causal(true).score("cosine");
  const auto with_gradients = [](const at::Tensor& out, const std::vector<at::Tensor>& inputs) {
    std::vector<at::Tensor> results = torch::autograd::grad({out.sin().sum()}, inputs);
    results.push_back(out);
    return at::stack(results);
  };
  const at::Tensor expected =
      with_gradients(attnops::attention(whole[0], whole[1], whole[2], options), whole);

  const auto layout = distributed::Layout::kZigzag;
  const at::Tensor mine =
      distributed::slice_positions(77, group->getRank(), group->getSize(), layout);
  const auto slices = at::stack(whole).index_select(3, mine).unbind();
  const at::Tensor got = with_gradients(
      distributed::ring_attention(slices[0], slices[1], slices[2], group, options, layout), slices);
  fmt::print("difference {}\n", (got - expected.index_select(3, mine)).abs().max().item<double>());

  try {
    distributed::ring_attention(slices[0], slices[1], slices[2], group,
                                attnops::AttentionOptions().key_lengths(at::tensor({1, 2})));
  } catch (const c10::Error& error) {
    fmt::print("{}\n", error.msg());
  }
}
