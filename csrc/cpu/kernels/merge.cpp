// merge_attention: out = sum of share[n] * out[n], where share = softmax over n of lse[n].
#include "cpu/execute.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/tiles/softmax_rows.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"
#include "cpu/schedule.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

using core::Attended;
using core::MergeProblem;

constexpr int64_t kRunRows = 64;

/// Up to kRunRows consecutive queries of one head, and each part's share of them.
template <class T>
class MergeRun {
 public:
  explicit MergeRun(const MergeProblem& problem)
      : problem_(problem),
        width_(problem.value_depth),
        shares_(problem.part_count, kRunRows),
        dots_(problem.part_count, kRunRows),
        part_(kRunRows, width_),
        merged_(kRunRows, width_) {}

  void select(int64_t batch, int64_t head, Range queries) {
    batch_ = batch;
    head_ = head;
    queries_ = queries;
    const int64_t rows = queries.size();
    for (int64_t n = 0; n < problem_.part_count; ++n) {
      read_column(problem_.parts[n].lse, shares_[n]);
    }
    for (int64_t row = 0; row < rows; row += kLanes<T>) {
      Vec<T> max = splat(-kInfinity<T>);
      for (int64_t n = 0; n < problem_.part_count; ++n) {
        max = maximum(max, load(shares_[n] + row));
      }
      const Vec<T> shift = shifts_of(max);
      Vec<T> sum{};
      for (int64_t n = 0; n < problem_.part_count; ++n) {
        store(shares_[n] + row, exponential(load(shares_[n] + row) - shift));
        sum += load(shares_[n] + row);
      }
      for (int64_t n = 0; n < problem_.part_count; ++n) {
        store(shares_[n] + row, sum == 0 ? Vec<T>{} : load(shares_[n] + row) / sum);
      }
      store(lses_ + row, shift + logarithm(sum));
    }
  }

  void forward(const Attended& result) {
    const int64_t rows = queries_.size();
    if (!merge_pair(slice(result.out))) {
      clear<T>(merged_, rows);
      for_each_contribution([&](int64_t n, int64_t row) {
        add_row(merged_[row], part_[row], width_, shares_[n][row]);
      });
      write_rows<T>(merged_, rows, width_, slice(result.out));
    }
    write_rows<T>({lses_, 0}, 1, rows, as_row(result.lse));
  }

  /// dOut[n] = share[n] * dOut, and dLse[n] = share[n] * ((out[n] - out) . dOut + dLse).
  void backward(const Attended& given, const Attended* gradients) {
    const int64_t rows = queries_.size();
    const Matrix<T> out_gradient = merged_;
    read_rows(slice(given.out), rows, width_, out_gradient);
    T lse_gradient[kRunRows];
    read_column(given.lse, lse_gradient);
    T mean_dots[kRunRows] = {};
    for_each_contribution([&](int64_t n, int64_t row) {
      dots_[n][row] = reduce(dot_lanes(part_[row], out_gradient[row], width_), Add{});
      mean_dots[row] += shares_[n][row] * dots_[n][row];
    });
    for (int64_t row = 0; row < rows; ++row) {
      if (lses_[row] == -kInfinity<T>) {
        clear(out_gradient.from(row), 1);
      }
    }
    for (int64_t n = 0; n < problem_.part_count; ++n) {
      write_rows(out_gradient, rows, width_, slice(gradients[n].out), shares_[n]);
      const Slice lse = slice(gradients[n].lse);
      for (int64_t row = 0; row < rows; ++row) {
        const T share = shares_[n][row];
        *lse.from(row).as<T>() =
            share == 0 ? 0 : share * (dots_[n][row] - mean_dots[row] + lse_gradient[row]);
      }
    }
  }

 private:
  Slice slice(const core::View& view) const {
    return view.slice(problem_.batch_shape, batch_, head_).from(queries_.begin);
  }

  Slice as_row(const core::View& column) const { return transposed(slice(column)); }

  void read_column(const core::View& view, T* target) const {
    read_rows<T>(as_row(view), 1, queries_.size(), {target, 0});
  }

  /// The usual case, two parts of whole vectors, in one pass. False for any other.
  bool merge_pair(const Slice& out) const {
    if (problem_.part_count != 2) {
      return false;
    }
    const Slice first = slice(problem_.parts[0].out);
    const Slice second = slice(problem_.parts[1].out);
    const int64_t width = width_;
    if (!vector_readable<T>(first, width) || !vector_readable<T>(second, width) ||
        !vector_readable<T>(out, width)) {
      return false;
    }
    visit_element<T>(out.dtype, [&]<class Element>(Element) {
      for (int64_t row = 0; row < queries_.size(); ++row) {
        const Element* a = first.as<Element>() + row * first.row_stride;
        const Element* b = second.as<Element>() + row * second.row_stride;
        Element* target = out.as<Element>() + row * out.row_stride;
        const Vec<T> a_share = splat(shares_[0][row]);
        const Vec<T> b_share = splat(shares_[1][row]);
        for (int64_t column = 0; column < width; column += kLanes<T>) {
          const Vec<T> sum = a_share == 0 ? Vec<T>{} : load_as<T>(a + column) * a_share;
          store_as<T>(target + column,
                      b_share == 0 ? sum : multiply_add(load_as<T>(b + column), b_share, sum));
        }
      }
    });
    return true;
  }

  /// Calls visit(n, row) with part n in part_. A row with no share is skipped, whatever it holds.
  template <class Visit>
  void for_each_contribution(const Visit& visit) {
    for (int64_t n = 0; n < problem_.part_count; ++n) {
      read_rows<T>(slice(problem_.parts[n].out), queries_.size(), width_, part_);
      for (int64_t row = 0; row < queries_.size(); ++row) {
        if (shares_[n][row] != 0) {
          visit(n, row);
        }
      }
    }
  }

  const MergeProblem& problem_;
  int64_t width_;
  int64_t batch_ = 0;
  int64_t head_ = 0;
  Range queries_;
  Scratch<T> shares_, dots_, part_, merged_;
  T lses_[kRunRows] = {};
};

template <class T, class Pass>
void for_each_run_as(const MergeProblem& problem, const Pass& pass) {
  const int64_t runs_per_head = core::ceil_div(problem.queries, kRunRows);
  const int64_t runs = problem.batches * problem.heads * runs_per_head;
  const int64_t elements = problem.batches * problem.heads * problem.queries * problem.value_depth;
  const int64_t threads = threads_for(8.0 * static_cast<double>(elements * problem.part_count));
  share_out(runs, threads, [&](Range share) {
    MergeRun<T> run(problem);
    for (int64_t index = share.begin; index < share.end; ++index) {
      const int64_t head = index / runs_per_head;
      const int64_t query = index % runs_per_head * kRunRows;
      run.select(head / problem.heads, head % problem.heads,
                 {query, std::min(query + kRunRows, problem.queries)});
      pass(run);
    }
  });
}

template <class Pass>
void for_each_run(const MergeProblem& problem, const Pass& pass) {
  problem.parts[0].out.first.dtype == core::DType::Float64 ? for_each_run_as<double>(problem, pass)
                                                           : for_each_run_as<float>(problem, pass);
}

}  // namespace

void merge(const MergeProblem& problem, const Attended& result) {
  for_each_run(problem, [&](auto& run) { run.forward(result); });
}

void merge_backward(const MergeProblem& problem, const Attended& result_gradient,
                    const Attended* part_gradients) {
  for_each_run(problem, [&](auto& run) { run.backward(result_gradient, part_gradients); });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
