// Attention with an online softmax: a row's output is a running sum of values, weighted relative to
// the largest logit so far, and is divided by the sum of those weights at the end.
#include "cpu/kernels/passes.h"
#include "cpu/kernels/tiles/dropout_rows.h"
#include "cpu/kernels/tiles/saved_states.h"
#include "cpu/kernels/tiles/softmax_rows.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"
#include "cpu/partial_results.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// A block's rows after some of its keys.
template <class T>
struct RunningRows {
  RunningRows() = default;
  RunningRows(int64_t rows, int64_t value_depth)
      : out(rows, value_depth), max(1, rows + kLanes<T>), sum(1, rows + kLanes<T>) {}

  core::SoftmaxState<T> state(int64_t row) const { return {max.data[row], sum.data[row]}; }

  Scratch<T> out;
  Scratch<T> max, sum;  // a vector may be loaded from any row
};

template <class T>
class ForwardWorker {
 public:
  ForwardWorker(const Setup<T>& setup, const core::Results& results,
                Rendezvous<RunningRows<T>>& rendezvous)
      : results_(results),
        rendezvous_(rendezvous),
        block_rows_(setup.tiling.block_rows),
        value_depth_(setup.problem.value_depth),
        rough_(rough_weights_suffice(setup.problem) || setup.products.is_int8),
        revisits_rows_(static_cast<bool>(setup.problem.programs.blocks)),
        tiles_(setup, false),
        dropout_(setup),
        values_(setup.products.weighted_sums(setup.shape(value_depth_, tiles_.lookahead()))),
        running_(block_rows_, value_depth_),
        factors_(1, block_rows_) {}

  void run(const Turn& turn) {
    const Task& task = turn.task;
    const int64_t rows = task.block.rows();
    tiles_.start_block(task.block);
    clear<T>(running_.out, rows);
    std::fill_n(running_.max.data, rows + kLanes<T>, -kInfinity<T>);
    std::fill_n(running_.sum.data, rows + kLanes<T>, T{0});
    has_terms_ = revisits_rows_;
    tiles_.for_each_tile([&](Range tile) {
      if (tiles_.should_expect_next()) {
        if (turn.next != nullptr) {
          tiles_.expect_block(*turn.next);
        }
        tiles_.expect_rows(results_.out, task.block, value_depth_);
      }
      tiles_.for_each_panel([&](const Panel<T>& panel) {
        rough_ ? update_softmax<Precision::Rough>(panel) : update_softmax<Precision::Full>(panel);
        if (panel.is_first_of_tile) {
          values_->load(tiles_.tile_values(), tile.size());
        }
        values_->add(panel.logits, panel.rows.size(), panel.keys, 1,
                     running_.out.from(panel.rows.begin));
      });
      has_terms_ = true;
    });
    if (task.parts == 1 || join(task)) {
      write_results();
    }
  }

 private:
  /// Turns the panel's logits into weights. Rows go a vector at a time, so that their maxima and
  /// sums share one reduction.
  template <Precision Exp>
  void update_softmax(const Panel<T>& panel) {
    const Range keys = panel.keys;
    for (int64_t first = 0; first < panel.rows.size(); first += kLanes<T>) {
      const int64_t count = std::min<int64_t>(kLanes<T>, panel.rows.size() - first);
      const int64_t row = panel.rows.begin + first;
      const Matrix<T> logits = panel.logits.from(first);
      const Vec<T> old_max = load(running_.max.data + row);
      const Vec<T> max = maximum(row_maxima(logits, count, keys), old_max);
      const Vec<T> sums = exponentiate<Exp>(logits, count, keys, shifts_of(max));
      store(running_.max.data + row, max);
      if (!has_terms_) {
        store(running_.sum.data + row, sums);
        continue;
      }
      // The rows that had no key yet hold zeros, and need no correction.
      const Vec<T> correction =
          old_max == -kInfinity<T> ? splat(T{1}) : exponential(old_max - shifts_of(max));
      store(running_.sum.data + row, multiply_add(load(running_.sum.data + row), correction, sums));
      for (int64_t r = 0; r < count; ++r) {
        if (correction[r] != 1) {
          scale_row(running_.out[row + r], value_depth_, correction[r]);
        }
      }
    }
    for (int64_t r = 0; dropout_ && r < panel.rows.size(); ++r) {
      dropout_.draw(tiles_, panel.rows.begin + r, keys);
      dropout_.apply(panel.logits[r], keys);
    }
  }

  /// Hands in this part. If it was the last, running_ then holds the rows over all their keys.
  bool join(const Task& task) {
    std::vector<RunningRows<T>> parts = rendezvous_.arrive(task, std::move(running_));
    running_ = RunningRows<T>(block_rows_, value_depth_);
    if (parts.empty()) {
      return false;
    }
    clear<T>(running_.out, task.block.rows());
    for (int64_t row = 0; row < task.block.rows(); ++row) {
      core::SoftmaxState<T> whole;
      for (const RunningRows<T>& part : parts) {
        whole = whole.merged(part.state(row));
      }
      for (const RunningRows<T>& part : parts) {
        add_row(running_.out[row], part.out[row], value_depth_, part.state(row).factor_to(whole));
      }
      running_.max.data[row] = whole.max;
      running_.sum.data[row] = whole.sum;
    }
    return true;
  }

  void write_results() {
    for (int64_t row = 0; row < tiles_.block().rows(); row += kLanes<T>) {
      store(factors_.data + row, inverses_of(load(running_.sum.data + row)) * dropout_.gain());
    }
    tiles_.for_each_run(results_.out, [&](int64_t first, const Slice& out, int64_t count) {
      write_rows(running_.out.from(first), count, value_depth_, out, factors_.data + first);
    });
    tiles_.for_each_padding(results_.out, [&](const Slice& out, int64_t count) {
      write_zeros(out, count, value_depth_);
    });
    write_states(tiles_, results_, [&](int64_t row) { return running_.state(row); });
  }

  const core::Results& results_;
  Rendezvous<RunningRows<T>>& rendezvous_;
  int64_t block_rows_, value_depth_;
  bool rough_;
  bool revisits_rows_;      // within one tile
  bool has_terms_ = false;  // from an earlier tile
  LogitTiles<T> tiles_;
  DropoutRows<T> dropout_;
  std::unique_ptr<WeightedSums<T>> values_;
  RunningRows<T> running_;
  Scratch<T> factors_;
};

}  // namespace

template <class T>
void attention_forward(const Setup<T>& setup, const core::Results& results) {
  const Schedule schedule = setup.patches != nullptr
                                ? schedule_forward(setup.problem, *setup.patches)
                                : schedule_forward(setup.problem, setup.tiling.block_rows);
  Rendezvous<RunningRows<T>> rendezvous(schedule);
  execute(schedule, [&] { return ForwardWorker<T>(setup, results, rendezvous); });
}

template void attention_forward(const Setup<float>&, const core::Results&);
template void attention_forward(const Setup<double>&, const core::Results&);

}  // namespace attnops::cpu::ATTNOPS_ISA
