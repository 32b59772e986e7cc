#include <limits>

#include "cpu/paths.h"
#include "ops/common/cuda/call.h"
#include "ops/sequence/binding.h"

namespace attnops::ops::sequence {
namespace {

struct Extent {
  bool has_rows;
  int64_t query_tokens, key_tokens;  // of packed inputs: those known to be in use
};

/// Also narrows a packed problem to its longest sequence: on a GPU, to the bound that was given.
Extent measure(const Call& call, core::Problem& problem, CudaCall* gpu) {
  Extent extent{};
  if (gpu != nullptr) {
    validate_for_cuda(call, problem, *gpu);
    if (problem.packed()) {
      problem.queries = std::min(problem.queries, call.max_seqlen_q.expect_int());
      problem.keys = std::min(problem.keys, call.max_seqlen_k.expect_int());
    }
  } else {
    validate_lengths(call, problem);
    if (problem.packed()) {
      // A compiled graph, whose shapes are fixed, pads its lists with many empty sequences.
      const auto ends_empty = [&](const core::Lengths& starts) {
        return starts[problem.batches - 1] == starts[problem.batches];
      };
      while (problem.batches > 0 && ends_empty(problem.query_starts) &&
             ends_empty(problem.key_starts)) {
        --problem.batches;
      }
      problem.queries = problem.keys = 0;
      for (int64_t batch = 0; batch < problem.batches; ++batch) {
        const auto length = [&](const core::Lengths& starts) {
          return starts[batch + 1] - starts[batch];
        };
        problem.queries = std::max(problem.queries, length(problem.query_starts));
        problem.keys = std::max(problem.keys, length(problem.key_starts));
      }
      extent.query_tokens = problem.query_starts[problem.batches];
      extent.key_tokens = problem.key_starts[problem.batches];
    }
  }
  extent.has_rows = problem.batches > 0 && problem.heads > 0 && problem.queries > 0;
  return extent;
}

/// Fills what the kernels will not write: everything, or the tokens past the last sequence.
void fill_untouched(const at::Tensor& tensor, const Call& call, bool has_rows, int64_t tokens,
                    double value = 0) {
  if (!tensor.defined()) {
    return;
  }
  if (!has_rows) {
    tensor.fill_(value);
  } else if (call.is_packed() && tokens < tensor.size(0)) {
    tensor.slice(0, tokens).fill_(value);
  }
}

/// See core::Gradients::key.
Tensors with_zeroed_key_sums(Tensors gradients) {
  for (const TensorMember input : {&Call::key, &Call::value}) {
    if (at::Tensor& sums = gradients.at(gradient_index(input)); sums.defined()) {
      const at::ScalarType dtype = accumulation_type(sums.scalar_type());
      sums = dtype == sums.scalar_type() ? sums.zero_() : sums.new_zeros(sums.sizes(), dtype);
    }
  }
  return gradients;
}

}  // namespace

void Family::run_forward(const Call& call, const Shapes& shapes, const Results& results,
                         CudaCall* gpu) {
  BoundCall bound(call, shapes);
  const Extent extent = measure(call, bound.problem, gpu);
  fill_untouched(results.out, call, extent.has_rows, extent.query_tokens);
  fill_untouched(results.softmax, call, extent.has_rows, extent.query_tokens);
  if (call.has_lse()) {
    fill_untouched(results.lse, call, extent.has_rows, extent.query_tokens,
                   -std::numeric_limits<double>::infinity());
  }
  if (extent.has_rows) {
    const core::Results views = bound.results(results);
    gpu ? gpu->kernels.forward(*gpu, bound.problem, views)
        : cpu::current_path().kernels->forward(bound.problem, views);
  }
}

void Family::run_backward(const Backward& backward, const Shapes& shapes, Tensors& gradients,
                          CudaCall* gpu) {
  const Call& call = backward.call;
  BoundCall bound(call, shapes);
  const Extent extent = measure(call, bound.problem, gpu);
  fill_untouched(gradients[0], call, extent.has_rows, extent.query_tokens);
  fill_untouched(gradients[1], call, extent.has_rows, extent.key_tokens);
  fill_untouched(gradients[2], call, extent.has_rows, extent.key_tokens);
  if (!extent.has_rows) {
    return;
  }
  const Results saved{backward.out, {}, backward.softmax.contiguous()};
  const core::Results results = bound.results(saved);
  const at::Tensor& given = backward.lse_gradient;
  const at::Tensor lse_gradient = shapes.on_grid && given.defined() ? given.contiguous() : given;
  const Tensors sums = shapes.on_grid && !gpu ? with_zeroed_key_sums(gradients) : gradients;
  core::Gradients views = bound.gradients(backward.out_gradient, lse_gradient, sums);
  views.is_part = backward.is_part;
  gpu ? gpu->kernels.backward(*gpu, bound.problem, results, views)
      : cpu::current_path().kernels->backward(bound.problem, results, views);
  for (size_t n = 0; n < sums.size(); ++n) {
    if (sums[n].defined() && !sums[n].is_same(gradients[n])) {
      gradients[n].copy_(sums[n]);
    }
  }
}

}  // namespace attnops::ops::sequence
