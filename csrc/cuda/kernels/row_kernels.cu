#include "cuda/kernels/row_kernels.h"

#include "core/baseline.h"
#include "core/sequence.h"
#include "cuda/kernels/warp_per_row.h"
#include "cuda/tiles/softmax.h"

namespace attnops::cuda {
namespace {

template <class T>
struct JoinSplits {
  ATTNOPS_DEVICE static void run(const Arguments& arguments, const RowPlace& place) {
    using State = core::SoftmaxState<T>;
    const core::Problem& problem = arguments.problem;
    const core::Sequence sequence = core::sequence_of(problem, place.batch);
    if (!has_row(problem, place.row, sequence.queries, problem.queries)) {
      return;
    }
    const int64_t index = sequence.first_query_row + place.row;
    const auto row_of = [&](const core::View& view) {
      return view.slice(problem.batch_shape, place.batch, place.head).from(index);
    };
    const auto* parts = row_of(arguments.split_states).template as<State>();
    const Constants<T>& constants = arguments.constants<T>();
    State whole;
    for_own_columns(arguments.splits, [&](int64_t split) {
      whole.max = std::fmax(whole.max, load_global<State>(parts + split).max);
    });
    whole.max = maximum_across<kWarpSize>(whole.max);
    const auto factor = [&](int64_t split) {
      return power_of_two((load_global<State>(parts + split).max - whole.shift()) *
                          constants.exponent_factor);
    };
    for_own_columns(arguments.splits, [&](int64_t split) {
      whole.sum = std::fma(load_global<State>(parts + split).sum, factor(split), whole.sum);
    });
    whole.sum = sum_across<kWarpSize>(whole.sum);

    const int64_t width = arguments.value.width;
    const T* sums = row_of(arguments.split_sums).template as<T>();
    for_own_columns(width, [&](int64_t column) {
      T sum = 0;
      for (int64_t split = 0; split < arguments.splits; ++split) {
        sum = std::fma(load_global<T>(sums + split * width + column), factor(split), sum);
      }
      store_column(row_of(arguments.results.out), column,
                   sum * (whole.inverse_sum() * constants.dropout_gain));
    });
    if (lane_index() == 0) {
      write_state(arguments, place.batch, place.head, index, whole);
    }
  }
};

template <class T>
struct PrepareTerms {
  ATTNOPS_DEVICE static void run(const Arguments& arguments, const RowPlace& place) {
    const core::Problem& problem = arguments.problem;
    const core::Sequence sequence = core::sequence_of(problem, place.batch);
    if (place.row >= sequence.queries) {
      return;
    }
    const auto row_of = [&](const core::View& view) {
      return view.slice(problem.batch_shape, place.batch, place.head)
          .from(sequence.first_query_row + place.row);
    };
    const core::Slice out = row_of(arguments.results.out);
    const core::Slice out_gradient = row_of(arguments.gradients.out);
    T baseline = 0;
    T squares = 0;
    for_own_columns(problem.value_depth, [&](int64_t column) {
      const T a = load_column<T>(out, column);
      const T b = load_column<T>(out_gradient, column);
      baseline = std::fma(a, b, baseline);
      squares = std::fma(a * b, a * b, squares);
    });
    baseline = sum_across<kWarpSize>(baseline);
    // Rounding errs by about a fifth of the dtype's eps. Twice that allows for chance.
    const T error = std::sqrt(sum_across<kWarpSize>(squares)) *
                    (0.4F * core::harmless_residual(problem.dtype()));
    if (lane_index() != 0) {
      return;
    }
    if (arguments.gradients.lse) {
      baseline -= load_global<T>(row_of(arguments.gradients.lse).data);
    }
    const auto state = load_global<core::SoftmaxState<T>>(row_of(arguments.results.softmax).data);
    store_global(row_of(arguments.terms).data,
                 state.sum == 0
                     ? RowTerms<T>{}
                     : RowTerms<T>{state.shift(), std::log2(state.sum), baseline, error});
  }
};

/// Calls visit(the input's row, the result's row, max(norm, kMinCosineNorm)) for a real row.
template <class T, class Visit>
ATTNOPS_DEVICE void with_norm(const UnitRows& rows, const RowPlace& place, const Visit& visit) {
  const core::Problem& problem = rows.problem;
  const core::Sequence sequence = core::sequence_of(problem, place.batch);
  if (place.row >= (rows.are_keys ? sequence.keys : sequence.queries)) {
    return;
  }
  const int64_t index =
      place.row + (rows.are_keys ? sequence.first_key_row : sequence.first_query_row);
  const int64_t query_head = place.head * (problem.heads / rows.heads);
  const core::Slice x = rows.are_keys
                            ? problem.key.slice(problem.batch_shape, place.batch,
                                                query_head / problem.heads_per_key_head)
                            : problem.query.slice(problem.batch_shape, place.batch, query_head);
  const T norm = std::sqrt(dot_across_warp<T>(x.from(index), x.from(index), problem.depth));
  const auto least = static_cast<T>(core::kMinCosineNorm);
  visit(x.from(index), rows.result.slice(problem.batch_shape, place.batch, place.head).from(index),
        norm < least ? least : norm);
}

template <class T>
struct Normalize {
  ATTNOPS_DEVICE static void run(const UnitRows& rows, const RowPlace& place) {
    with_norm<T>(rows, place, [&](const core::Slice& x, const core::Slice& unit, T norm) {
      for_own_columns(rows.problem.depth, [&](int64_t column) {
        store_column(unit, column, load_column<T>(x, column) / norm);
      });
    });
  }
};

template <class T>
struct UnnormalizeGradient {
  ATTNOPS_DEVICE static void run(const UnitRows& rows, const RowPlace& place) {
    with_norm<T>(rows, place, [&](const core::Slice& x, const core::Slice& gradient, T norm) {
      const auto unit = [&](int64_t column) { return load_column<T>(x, column) / norm; };
      T along = 0;
      // Below the least norm, the vector is only scaled.
      if (norm != static_cast<T>(core::kMinCosineNorm)) {
        for_own_columns(rows.problem.depth, [&](int64_t column) {
          along = std::fma(unit(column), load_column<T>(gradient, column), along);
        });
        along = sum_across<kWarpSize>(along);
      }
      for_own_columns(rows.problem.depth, [&](int64_t column) {
        store_column(gradient, column,
                     (load_column<T>(gradient, column) - along * unit(column)) / norm);
      });
    });
  }
};

struct SumCopies {
  static constexpr int kThreads = 128;
  static constexpr bool kNeedsAmpere = false;

  ATTNOPS_DEVICE static void run(const Copies& job, int64_t block) {
    const int64_t element = block * kThreads + thread_index();
    if (element >= job.elements) {
      return;
    }
    double total = 0;
    for (int64_t index = element; index < job.count * job.elements; index += job.elements) {
      total += job.copies_are_double
                   ? load_global<double>(static_cast<const double*>(job.copies) + index)
                   : load_global<float>(static_cast<const float*>(job.copies) + index);
    }
    if (job.total_is_double) {
      store_global(static_cast<double*>(job.total) + element, total);
    } else {
      store_global(static_cast<float*>(job.total) + element, static_cast<float>(total));
    }
  }
};

/// A thread takes one index of both rules.
struct AssertRules {
  static constexpr int kThreads = 128;
  static constexpr bool kNeedsAmpere = false;

  IndexRule rules[2];

  ATTNOPS_DEVICE static void run(const AssertRules& job, int64_t block) {
    const int64_t index = block * kThreads + thread_index();
    for (const IndexRule& rule : job.rules) {
      if (index < rule.count && !holds_at(rule, index)) {
        const IndexRule own = rule;  // in local memory, as PyTorch's own messages are
        fail_assertion(own.message);
      }
    }
  }

  ATTNOPS_DEVICE static bool holds_at(const IndexRule& rule, int64_t index) {
    const int64_t value = rule.values[index];
    const bool is_in_range = value >= 0 && value <= rule.most;
    if (!is_in_range || rule.most_rise < 0) {
      return is_in_range;
    }
    if (index == 0) {
      return value == 0;
    }
    const int64_t before = rule.values[index - 1];
    return before <= value && before >= value - rule.most_rise;
  }
};

template <class Given>
RowJob<Given> for_queries(const core::Problem& problem, const Given& given) {
  return {given, problem.batches, problem.heads, problem.queries};
}

RowJob<UnitRows> for_rows(const UnitRows& rows) {
  const core::Problem& problem = rows.problem;
  return {rows, problem.batches, rows.heads, rows.are_keys ? problem.keys : problem.queries};
}

}  // namespace

void join_splits(const Device& device, const Arguments& arguments) {
  const core::Problem& problem = arguments.problem;
  launch_rows<JoinSplits>(device, problem.dtype(), for_queries(problem, arguments));
}

void prepare_terms(const Device& device, const Arguments& arguments) {
  const core::Problem& problem = arguments.problem;
  launch_rows<PrepareTerms>(device, problem.dtype(), for_queries(problem, arguments));
}

void normalize(const Device& device, const UnitRows& rows) {
  launch_rows<Normalize>(device, rows.problem.dtype(), for_rows(rows));
}

void unnormalize_gradient(const Device& device, const UnitRows& rows) {
  launch_rows<UnnormalizeGradient>(device, rows.problem.dtype(), for_rows(rows));
}

void sum_copies(const Device& device, const Copies& copies) {
  launch<SumCopies>(device, core::ceil_div(copies.elements, SumCopies::kThreads), 0, copies);
}

void assert_rules(Device& device, const IndexRule& first, const IndexRule& second) {
  const int64_t count = first.count > second.count ? first.count : second.count;
  const int64_t blocks = core::ceil_div(count, AssertRules::kThreads);
  launch<AssertRules>(device, blocks, 0, AssertRules{{first, second}});
}

void clear(const Device& device, void* memory, int64_t bytes) {
  if (bytes > 0) {
    zero_async(device, memory, bytes);
  }
}

int compiled_capability() {
  return capability_of<SumCopies, Copies>();
}

}  // namespace attnops::cuda
