// The device kernels of _attention and _attention_backward. On the meta device they only allocate.
#include <torch/library.h>

#include "cpu/paths.h"
#include "ops/binding.h"
#include "ops/check.h"
#include "ops/cuda_call.h"
#include "ops/direct.h"
#include "ops/placeholders.h"

namespace attnops::ops {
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

/// Zeroes what the kernels will not write: everything, or the tokens past the last sequence.
void zero_untouched(const at::Tensor& tensor, const Call& call, bool has_rows, int64_t tokens) {
  if (!tensor.defined()) {
    return;
  }
  if (!has_rows) {
    tensor.zero_();
  } else if (call.is_packed() && tokens < tensor.size(0)) {
    tensor.slice(0, tokens).zero_();
  }
}

/// See core::Gradients::key.
InputGradients with_zeroed_key_sums(InputGradients gradients) {
  for (const TensorMember input : {&Call::key, &Call::value}) {
    if (at::Tensor& sums = gradients.at(gradient_index(input)); sums.defined()) {
      const at::ScalarType dtype = accumulation_type(sums.scalar_type());
      sums = dtype == sums.scalar_type() ? sums.zero_() : sums.new_zeros(sums.sizes(), dtype);
    }
  }
  return gradients;
}

void validate_saved(const BackwardCall& backward, const Shapes& shapes) {
  const Call& call = backward.call;
  const at::ScalarType dtype = call.query.scalar_type();
  const c10::SymDimVector out = out_sizes(call, shapes);
  const c10::SymDimVector softmax = shapes.sizes(shapes.heads, shapes.queries, 2);
  check_like(call.op, "out", backward.out, out, dtype, call.query.device());
  check_like(call.op, "out_gradient", backward.out_gradient, out, dtype, call.query.device());
  check_like(call.op, "softmax", backward.softmax, softmax, accumulation_type(dtype),
             call.query.device());
  if (backward.lse_gradient.defined()) {
    check_like(call.op, "lse_gradient", backward.lse_gradient, {softmax.data(), softmax.size() - 1},
               accumulation_type(dtype), call.query.device());
  }
}

void forward(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  push_outputs(*stack, forward_on_device(pop_forward_call(*stack), /*keeps_all=*/true));
}

void backward(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  push_gradients(*stack, backward_on_device(pop_backward_call(*stack)));
}

void register_kernels(torch::Library& library) {
  library.impl("_attention", torch::CppFunction::makeFromBoxedFunction<&forward>());
  library.impl("_attention_backward", torch::CppFunction::makeFromBoxedFunction<&backward>());
}

}  // namespace

ForwardOutputs forward_on_device(const Call& call, bool keeps_all) {
  const Shapes shapes = validate(call);
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(call.query);
  ForwardOutputs outputs = allocate_outputs(call, shapes, keeps_all || gpu);
  if (gpu || has_cpu_data(call.op, "query", call.query)) {
    BoundCall bound(call, shapes);
    const Extent extent = measure(call, bound.problem, gpu.get());
    zero_untouched(outputs.out, call, extent.has_rows, extent.query_tokens);
    zero_untouched(outputs.softmax, call, extent.has_rows, extent.query_tokens);
    if (extent.has_rows) {
      const core::Results results = bound.results(outputs);
      gpu ? gpu->kernels.forward(*gpu, bound.problem, results)
          : cpu::current_path().kernels->forward(bound.problem, results);
    }
  }
  return outputs;
}

InputGradients backward_on_device(const BackwardCall& backward) {
  const Call& call = backward.call;
  const Shapes shapes = validate(call);
  validate_saved(backward, shapes);
  InputGradients gradients = allocate_gradients(call, shapes, backward.wanted);
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(call.query);
  if (gpu || has_cpu_data(call.op, "query", call.query)) {
    BoundCall bound(call, shapes);
    const Extent extent = measure(call, bound.problem, gpu.get());
    zero_untouched(gradients[0], call, extent.has_rows, extent.query_tokens);
    zero_untouched(gradients[1], call, extent.has_rows, extent.key_tokens);
    zero_untouched(gradients[2], call, extent.has_rows, extent.key_tokens);
    if (extent.has_rows) {
      check_has_elements(call.op, "out_gradient", backward.out_gradient);
      const ForwardOutputs saved{backward.out, {}, backward.softmax.contiguous()};
      const core::Results results = bound.results(saved);
      const at::Tensor& given = backward.lse_gradient;
      const at::Tensor lse_gradient =
          shapes.on_grid && given.defined() ? given.contiguous() : given;
      const InputGradients sums =
          shapes.on_grid && !gpu ? with_zeroed_key_sums(gradients) : gradients;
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
  }
  return gradients;
}

// Every back end comes here, so that those without kernels get an error that says so.
TORCH_LIBRARY_IMPL(attnops, CompositeExplicitAutograd, library) {
  register_kernels(library);
}

TORCH_LIBRARY_IMPL(attnops, Meta, library) {
  register_kernels(library);
}

}  // namespace attnops::ops
