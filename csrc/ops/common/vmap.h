#pragma once

#include "ops/common/argument_checks.h"
#include "ops/common/family.h"
#include "ops/common/samples.h"

// The batching rule of a family's two pure operators. Its `plan_fold` says how all samples of a
// vmap go into one call. Where they cannot, each gets a call of its own.
namespace attnops::ops {

inline const SharedAxis* axis_of(const Folding& folding, const Declaration& declared) {
  const std::string_view name = declared.role == Role::ResultGradient
                                    ? declared.name.substr(0, declared.name.rfind('_'))
                                    : declared.name;
  const auto found = folding.axes.find(name);
  return found != folding.axes.end() ? &found->second : nullptr;
}

/// Whether each tensor that the samples cannot share has an axis. They cannot share an input whose
/// gradient is wanted. With dropout that holds for every input, so that both passes fold alike.
template <class Record>
bool is_enough(const Folding& folding, const Samples& samples, const Record& record,
               const Wanted& wanted) {
  bool drops = false;
  for_each_tensor(record, [&](const Declaration& declared, const at::Tensor& tensor) {
    drops |= declared.role == Role::Seed && tensor.defined();
  });
  bool found_all = true;
  size_t input = 0;
  for_each_tensor(record, [&](const Declaration& declared, const at::Tensor& tensor) {
    bool is_own = samples.varies(tensor) && declared.role != Role::Seed;
    if (declared.has_gradient()) {
      is_own |= drops || (input < wanted.size() && wanted[input]);
      ++input;
    }
    found_all &= !is_own || !tensor.defined() || axis_of(folding, declared) != nullptr;
  });
  return found_all;
}

/// run(record) for every sample. It gives the results of a Call, for which `wanted` is empty, or
/// the gradients of a Backward.
template <class Family, class Record, class Run>
Tensors run_for_samples(const Record& record, const Wanted& wanted, const Run& run) {
  const Samples samples;
  if (!samples.any_varies(tensors_of(record))) {
    return run(record);
  }
  refuse_placeholders(call_of(record));  // which their views would hide
  Record whole = record;
  const std::optional<Folding> folding = Family::plan_fold(samples, call_of(whole), wanted);
  if (!folding || !is_enough(*folding, samples, record, wanted)) {
    return samples.one_by_one([&](int64_t index) {
      Record sample = record;
      for_each_tensor(sample,
                      [&](const Declaration&, at::Tensor& x) { x = samples.pick(x, index); });
      return run(sample);
    });
  }
  for_each_tensor(whole, [&](const Declaration& declared, at::Tensor& tensor) {
    if (const SharedAxis* shared = axis_of(*folding, declared)) {
      tensor = samples.fold(tensor, *shared);
    } else if (declared.role == Role::Seed) {
      tensor = samples.pick(tensor, 0);  // the samples' masks differ because their places do
    }
  });
  Tensors outputs = run(whole);
  auto next = outputs.begin();
  const auto unfold = [&](const Declaration& declared, const at::Tensor& input) {
    at::Tensor& output = *next++;
    if (const SharedAxis* shared = axis_of(*folding, declared); shared && output.defined()) {
      const auto sizes = folding->sizes.find(declared.name);
      output = samples.unfold(output, shared->axis,
                              sizes != folding->sizes.end() ? sizes->second : input.sym_sizes());
    }
  };
  const typename Family::Results names;
  wanted.empty() ? for_each_tensor(names, unfold) : for_each_input(call_of(record), unfold);
  return outputs;
}

}  // namespace attnops::ops
