#include <ATen/ops/zeros.h>

#include "core/block_lists.h"
#include "cpu/paths.h"
#include "ops/common/autograd.h"
#include "ops/common/cuda/call.h"
#include "ops/flex/functions.h"
#include "ops/sequence/binding.h"

namespace attnops::ops::flex {
namespace {

/// A larger gradient is not copied for each thread, if its tensor has an axis for the query.
constexpr int64_t kMostCopiedElements = 1 << 18;

/// `rank` is the number of axes that it has when none is left out.
core::ListTensor bind_list(const at::Tensor& tensor, int64_t rank) {
  if (!tensor.defined()) {
    return {};
  }
  core::ListTensor list{tensor.const_data_ptr(), tensor.scalar_type() == at::kLong};
  for (int64_t axis = -tensor.dim(); axis < 0; ++axis) {
    list.strides[rank + axis] = tensor.size(axis) == 1 ? 0 : tensor.stride(axis);
  }
  return list;
}

void enter_on_cpu(const core::BlockLists& lists) {
  const core::BlockMap& map = lists.map;
  for (int64_t number = 0; number < map.all_rows(); ++number) {
    const core::ListFault fault = core::enter_row(lists, number);
    const bool is_full = fault.list == core::BlockKind::Full;
    const auto given = [&] {
      return fmt::format("got {} in the row ({}, {}, {})", fault.value,
                         number / map.rows / map.heads, number / map.rows % map.heads,
                         number % map.rows);
    };
    ATTNOPS_CHECK(kName, fault.rule != core::ListFault::Count,
                  "block_mask's {}kv_num_blocks must be between 0 and {}, {}",
                  is_full ? "full_" : "", (is_full ? lists.full : lists.partial).width, given());
    ATTNOPS_CHECK(kName, fault.rule != core::ListFault::Column,
                  "block_mask's {}kv_indices must be at least 0 and under {}, {}",
                  is_full ? "full_" : "", map.columns, given());
    ATTNOPS_CHECK(kName, fault.rule != core::ListFault::Repeat,
                  "block_mask must list a block at most once, as partial or as full, {} again",
                  given());
  }
}

/// A call's core::Problem, with the plans and the map of blocks that it points to.
class BoundCall : public sequence::BoundCall {
 public:
  BoundCall(const Call& call, const Shapes& shapes, CudaCall* gpu)
      : sequence::BoundCall(call.plain(), shapes),
        score(function(program::Kind::Score, shapes.score, call.score_tensors, gpu)),
        mask(function(program::Kind::Mask, shapes.mask, call.mask_tensors, gpu)) {
    if (gpu != nullptr) {
      sequence::validate_for_cuda(call.plain(), problem, *gpu);
    }
    problem.programs.score = score.logit();
    problem.programs.mask = mask.logit();
    if (call.kv_num_blocks.defined() && has_rows()) {
      bind_lists(call, gpu);
    }
  }

  bool has_rows() const { return problem.batches > 0 && problem.heads > 0 && problem.queries > 0; }

  BoundFunction score, mask;

 private:
  BoundFunction function(program::Kind kind, const program::Source& source, const Tensors& tensors,
                         const CudaCall* gpu) const {
    return {kName,
            kind,
            source,
            tensors,
            {problem.batches, problem.heads, problem.queries, problem.keys},
            problem.dtype() == core::DType::Float64 ? at::kDouble : at::kFloat,
            gpu != nullptr};
  }

  void bind_lists(const Call& call, CudaCall* gpu) {
    const auto list = [](const at::Tensor& counts, const at::Tensor& columns) {
      return core::BlockList{bind_list(counts, 3), bind_list(columns, 4),
                             columns.defined() ? columns.size(-1) : 0};
    };
    core::BlockLists lists{list(call.kv_num_blocks, call.kv_indices),
                           list(call.full_kv_num_blocks, call.full_kv_indices),
                           {}};
    const auto varies = [&](int axis) {
      return std::ranges::any_of(std::array{lists.partial, lists.full}, [&](const auto& each) {
        return each.counts.strides[axis] != 0 || each.columns.strides[axis] != 0;
      });
    };
    core::BlockMap& map = lists.map = {nullptr,
                                       varies(0) ? problem.batches : 1,
                                       varies(1) ? problem.heads : 1,
                                       core::ceil_div(problem.queries, call.block_size[0]),
                                       core::ceil_div(problem.keys, call.block_size[1]),
                                       call.block_size[0],
                                       call.block_size[1]};
    kinds_ = at::zeros({map.batches, map.heads, map.rows, map.columns},
                       call.query.options().dtype(at::kByte));
    map.kinds = static_cast<core::BlockKind*>(kinds_.mutable_data_ptr());
    gpu ? gpu->kernels.enter_lists(*gpu, lists) : enter_on_cpu(lists);
    problem.programs.blocks = map;
  }

  at::Tensor kinds_;
};

/// Where the kernels add up the gradients of a score_mod's tensors.
class CapturedSums {
 public:
  /// `results` are those gradients, and undefined where they are not wanted.
  CapturedSums(const BoundFunction& score, at::TensorList results, const at::Tensor& query,
               bool on_gpu)
      : targets(results.size()), results_(results), own_(results.size()) {
    for (size_t n = 0; n < results.size(); ++n) {
      const at::Tensor& result = results[n];
      if (!result.defined() || result.numel() == 0) {
        continue;
      }
      const core::Owners owners = score.owners_of(n);
      const bool is_own = !on_gpu && owners.query && result.numel() > kMostCopiedElements;
      if (is_own || on_gpu) {
        core::Owners& all = view.owners;
        all = {all.batch && owners.batch, all.head && owners.head, all.query && owners.query};
      }
      if (!is_own) {
        targets[n] = {.is_wanted = true, .offset = view.elements};
        view.elements += result.numel();
        continue;
      }
      const at::ScalarType dtype =
          accumulation_type(at::promoteTypes(query.scalar_type(), result.scalar_type()));
      own_[n] =
          dtype == result.scalar_type() ? result.zero_() : result.new_zeros(result.sizes(), dtype);
      targets[n] = {true, own_[n].mutable_data_ptr(), element_of(kName, "a gradient", dtype)};
      view.has_own_sums = true;
    }
    if (view.elements > 0) {
      shared_ = query.new_zeros({view.elements}, at::kDouble);
      view.sums = shared_.mutable_data_ptr<double>();
    }
  }

  void write_results() const {
    for (size_t n = 0; n < targets.size(); ++n) {
      const at::Tensor& result = results_[n];
      if (targets[n].is_wanted && !own_[n].is_same(result)) {
        result.copy_(own_[n].defined()
                         ? own_[n]
                         : shared_.narrow(0, targets[n].offset, result.numel()).view_as(result));
      }
    }
  }

  std::vector<program::GradientSums> targets;
  core::CapturedGradients view;

 private:
  at::TensorList results_;
  Tensors own_;
  at::Tensor shared_;
};

/// The first gradients, in a list that has a place for each input of a call on sequences.
Tensors as_plain(const Tensors& gradients) {
  Tensors plain(kInputs<sequence::Call>.size());
  std::copy_n(gradients.begin(), kPlainInputs, plain.begin());
  return plain;
}

}  // namespace

Results Family::allocate_results(const Call& call, const Shapes& shapes, bool) {
  const auto plain = sequence::Family::allocate_results(call.plain(), shapes, /*keeps_all=*/true);
  const c10::SymIntArrayRef rows = plain.softmax.sym_sizes().slice(0, 3);
  return {plain.out, plain.softmax.new_empty_symint(rows), plain.softmax.new_empty_symint(rows),
          plain.softmax};
}

Tensors Family::allocate_gradients(const Backward& backward, const Shapes& shapes) {
  Wanted wanted(kInputs<sequence::Call>.size());
  std::copy_n(backward.wanted.begin(), kPlainInputs, wanted.begin());
  Tensors gradients =
      sequence::Family::allocate_gradients({backward.call.plain(), backward.out, backward.softmax,
                                            backward.out_gradient, backward.lse_gradient, wanted},
                                           shapes);
  gradients.resize(kPlainInputs);
  for (const at::Tensor& captured : backward.call.score_tensors) {
    const bool is_wanted = backward.wanted.at(gradients.size());
    gradients.push_back(is_wanted ? captured.new_empty_symint(captured.sym_sizes()) : at::Tensor());
  }
  return gradients;
}

void Family::fill_absent_gradients(Backward& backward) {
  if (!backward.out_gradient.defined()) {
    backward.out_gradient = backward.out.new_zeros({}).expand_symint(backward.out.sym_sizes());
  }
}

void Family::fit_gradients(const Call& call, Tensors& gradients) {
  sequence::Family::fit_gradients(call.plain(), gradients);
}

void Family::spread_input(const Call& call, at::Tensor& input, const at::Tensor& gradient) {
  sequence::Family::spread_input(call.plain(), input, gradient);
}

void Family::run_forward(const Call& call, const Shapes& shapes, const Results& results,
                         CudaCall* gpu) {
  const BoundCall bound(call, shapes, gpu);
  if (!bound.has_rows()) {
    return;
  }
  const core::Results views = bound.results({results.out, results.lse, results.softmax});
  try {
    gpu ? gpu->kernels.forward(*gpu, bound.problem, views)
        : cpu::current_path().kernels->forward(bound.problem, views);
  } catch (const core::ProgramFault& fault) {
    bound.score.check(fault.place);
    bound.mask.check(fault.place);
    ATTNOPS_CHECK(kName, false, "the scores must not be NaN, got one for query {} and key {}",
                  fault.place.query, fault.place.key);
  }
  results.max_scores.copy_(results.softmax.select(-1, 0));
}

void Family::run_backward(const Backward& backward, const Shapes& shapes, Tensors& gradients,
                          CudaCall* gpu) {
  const Call& call = backward.call;
  BoundCall bound(call, shapes, gpu);
  if (!bound.has_rows()) {
    for (const at::Tensor& gradient : without_absent(gradients)) {
      gradient.zero_();
    }
    return;
  }
  const CapturedSums sums(bound.score, at::TensorList(gradients).slice(kPlainInputs), call.query,
                          gpu != nullptr);
  bound.problem.programs.derivative = bound.score.derivative(sums.targets);
  const at::Tensor softmax = backward.softmax.contiguous();
  const core::Results results = bound.results({backward.out, {}, softmax});
  core::Gradients views =
      bound.gradients(backward.out_gradient, backward.lse_gradient, as_plain(gradients));
  views.captured = sums.view;
  gpu ? gpu->kernels.backward(*gpu, bound.problem, results, views)
      : cpu::current_path().kernels->backward(bound.problem, results, views);
  sums.write_results();
}

}  // namespace attnops::ops::flex
