#pragma once

#include "ops/common/argument_checks.h"
#include "ops/common/cuda/call.h"
#include "ops/common/family.h"

// The last step of a call: it is validated, its results are allocated, and the kernels fill them.
// On the meta device it ends before the kernels.
namespace attnops::ops {

/// Whether the kernels are to run. They read every tensor of the record.
template <class Record>
bool has_data(const Record& record, const CudaCall* gpu) {
  const std::string_view op = call_of(record).name();
  const auto [first, first_name] = first_tensor(record);
  if (gpu == nullptr && !first.is_cpu()) {
    ATTNOPS_CHECK(
        op, first.is_meta(),
        "{} must be on the CPU, or on a CUDA device in a build with ATTNOPS_CUDA=ON, got {}",
        first_name, text(first.device()));
    return false;
  }
  for_each_tensor(record, [&](const Declaration& declared, const at::Tensor& tensor) {
    if (tensor.defined()) {
      check_has_elements(op, declared.name, tensor);
    }
  });
  return true;
}

/// Unless it `keeps_all`, a family may leave out the results that only its backward operator reads.
template <class Family>
typename Family::Results forward_on_device(const typename Family::Call& call, bool keeps_all) {
  refuse_placeholders(call);
  const auto shapes = Family::validate(call);
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(first_tensor(call).first);
  typename Family::Results results = Family::allocate_results(call, shapes, keeps_all || gpu);
  if (has_data(call, gpu.get())) {
    Family::run_forward(call, shapes, results, gpu.get());
  }
  return results;
}

template <class Family>
Tensors backward_on_device(const typename Family::Backward& backward) {
  const auto shapes = Family::validate(backward.call);
  Family::check_differentiable(backward.call);
  Tensors gradients = Family::allocate_gradients(backward, shapes);
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(first_tensor(backward).first);
  if (has_data(backward, gpu.get())) {
    Family::run_backward(backward, shapes, gradients, gpu.get());
  }
  return gradients;
}

}  // namespace attnops::ops
