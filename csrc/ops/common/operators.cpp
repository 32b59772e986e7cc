#include "ops/common/operators.h"

#include <ATen/ops/randint.h>

namespace attnops::ops {

void implement(torch::Library& library, const std::string& op,
               std::initializer_list<c10::DispatchKey> keys, const Kernel& kernel) {
  struct Functor : c10::OperatorKernel {
    explicit Functor(Kernel given) : kernel(std::move(given)) {}
    void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet, Stack* stack) const {
      kernel(handle, *stack);
    }
    Kernel kernel;
  };
  for (const c10::DispatchKey key : keys) {
    library.impl(op.c_str(), torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                                      std::make_unique<Functor>(kernel))));
  }
}

at::Tensor new_seed(const at::Tensor& like) {
  const at::Tensor seed = at::randint(INT64_MAX, {1}, like.options().dtype(at::kLong));
  // To save memory, torch.compile may draw a randint again in the backward pass, but it keeps the
  // result of a reduction over more than 4 elements.
  return seed.key_set().has(c10::DispatchKey::Python) ? seed.expand({8}).amax(0, /*keepdim=*/true)
                                                      : seed;
}

}  // namespace attnops::ops
