#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>

#include "support/call.h"

namespace attnops::test {

struct Outputs {
  at::Tensor output;
  at::Tensor lse;  ///< Undefined except for Operator::with_lse.
};

/// A differentiable implementation of a call: the library, the reference, or a composition.
using Forward = std::function<Outputs(const Call&)>;

/// Seeds the default generator with the call's dropout_seed, and calls the library on the tested
/// device.
Outputs run_operator(const Call& call);
Outputs run_merge(const std::vector<Outputs>& parts);

/// "output", "lse", "grad query", "grad key" and so on; "second query" for second derivatives.
using Results = std::map<std::string, at::Tensor>;

enum class Derivatives : uint8_t { first, second };

/// The outputs and the gradients that the call asks for. Second derivatives are the gradients of a
/// fixed projection of the first ones, and reach the cotangents too.
Results evaluate(Call call, const Forward& forward = run_operator,
                 Derivatives derivatives = Derivatives::first);

/// Sets the number of intra-op threads for a scope.
class ThreadCount {
 public:
  explicit ThreadCount(int threads);
  ~ThreadCount();
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int previous_;
};

}  // namespace attnops::test
