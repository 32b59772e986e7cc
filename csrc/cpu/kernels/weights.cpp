// attention_weights. A worker holds whole rows of weights for a few queries of one head, and where
// heads are averaged, their running total.
#include "cpu/execute.h"
#include "cpu/kernels/passes.h"
#include "cpu/kernels/tiles/saved_states.h"
#include "cpu/kernels/tiles/softmax_rows.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

constexpr int64_t kMaxBlockRows = 96;

/// Computes whole rows of exp(logit - max), a head at a time.
template <class T>
class WeightRows {
 public:
  WeightRows(const Setup<T>& setup, int64_t max_rows)
      : tiles(setup, false),
        terms(max_rows, setup.problem.keys),
        sums(1, max_rows),
        maxima_(1, max_rows) {}

  /// Calls visit(keys) for each head. Terms outside `keys` count as 0, and are not stored.
  template <class Visit>
  void for_each_head(const Block& block, const Visit& visit) {
    const Range keys = tiles.covered(block.keys);
    for (int64_t head = block.heads.begin; head < block.heads.end; ++head) {
      tiles.start_block({block.batch, {head, head + 1}, block.queries, block.keys});
      gather_logits();
      for (int64_t row = 0; row < block.queries.size(); row += kLanes<T>) {
        const int64_t count = std::min<int64_t>(kLanes<T>, block.queries.size() - row);
        const Vec<T> max = row_maxima(terms.from(row), count, keys);
        store(maxima_.data + row, max);
        store(sums.data + row, exponentiate(terms.from(row), count, keys, shifts_of(max)));
      }
      visit(keys);
    }
  }

  core::SoftmaxState<T> state(int64_t row) const { return {maxima_.data[row], sums.data[row]}; }

  LogitTiles<T> tiles;
  Scratch<T> terms, sums;

 private:
  void gather_logits() {
    tiles.for_each_tile([&](Range tile) {
      int64_t done = 0;
      const auto hide = [&](Range rows, Range keys) {
        const Matrix<T> target = terms.from(rows.begin, tile.begin);
        for_each_vector<T>(rows.size(), keys, [=](int64_t r, int64_t key) {
          store(target[r] + key, splat(-kInfinity<T>));
        });
      };
      tiles.for_each_panel([&](const Panel<T>& panel) {
        hide({std::exchange(done, panel.rows.end), panel.rows.begin}, {0, tile.size()});
        hide(panel.rows, {0, panel.keys.begin});
        hide(panel.rows, {padded<T>(panel.keys.end), tile.size()});
        const Matrix<T> target = terms.from(panel.rows.begin, tile.begin);
        for_each_vector<T>(panel.rows.size(), panel.keys,
                           [target, logits = panel.logits](int64_t r, int64_t key) {
                             store(target[r] + key, load(logits[r] + key));
                           });
      });
      hide({done, tiles.block().rows()}, {0, tile.size()});
    });
  }

  Scratch<T> maxima_;
};

template <class T>
class WeightsWorker {
 public:
  WeightsWorker(const Setup<T>& setup, const core::Results& results, int64_t max_rows)
      : problem_(setup.problem),
        results_(results),
        rows_(setup, max_rows),
        factors_(1, max_rows),
        total_(results.average_heads ? max_rows : 0, problem_.keys) {}

  void run(const Turn& turn) {
    const Task& task = turn.task;
    const int64_t queries = task.block.queries.size();
    rows_.for_each_head(task.block, [&](Range keys) {
      write_states(rows_.tiles, results_, [&](int64_t row) { return rows_.state(row); });
      const T heads = results_.average_heads ? static_cast<T>(problem_.heads) : 1;
      for (int64_t row = 0; row < queries; row += kLanes<T>) {
        store(factors_.data + row, inverses_of(load(rows_.sums.data + row)) / heads);
      }
      if (!results_.average_heads) {
        write_weights(rows_.terms, keys, factors_.data);
        return;
      }
      const Range head = rows_.tiles.block().heads;
      for (int64_t row = 0; row < queries; ++row) {
        if (head.begin == 0) {
          std::fill_n(total_[row] + keys.begin, padded<T>(keys.size()), T{0});
        }
        add_row(total_[row] + keys.begin, rows_.terms[row] + keys.begin, keys.size(),
                factors_.data[row]);
      }
      if (head.end == problem_.heads) {
        write_weights(total_, keys, nullptr);
      }
    });
  }

 private:
  void write_weights(Matrix<T> weights, Range keys, const T* factors) {
    rows_.tiles.for_each_run(results_.out, [&](int64_t first, const Slice& out, int64_t count) {
      write_zeros(out, count, keys.begin);
      write_rows(weights.from(first, keys.begin), count, keys.size(), out.from(0, keys.begin),
                 factors == nullptr ? nullptr : factors + first);
      write_zeros(out.from(0, keys.end), count, problem_.keys - keys.end);
    });
    rows_.tiles.for_each_padding(results_.out, [&](const Slice& out, int64_t count) {
      write_zeros(out, count, problem_.keys);
    });
  }

  const core::Problem& problem_;
  const core::Results& results_;
  WeightRows<T> rows_;
  Scratch<T> factors_, total_;
};

template <class T>
class DotGradientWorker {
 public:
  DotGradientWorker(const Setup<T>& setup, const core::View& gradient, T* dots, int64_t max_rows)
      : problem_(setup.problem),
        gradient_(gradient),
        dots_(dots),
        rows_(setup, max_rows),
        gradient_row_(1, problem_.keys) {}

  void run(const Turn& turn) {
    const Task& task = turn.task;
    rows_.for_each_head(task.block, [&](Range keys) {
      const Block& block = rows_.tiles.block();
      T* dots = dots_ + (block.batch * problem_.heads + block.heads.begin) * problem_.queries +
                block.queries.begin;
      T* given = gradient_row_.data;
      rows_.tiles.for_each_run(gradient_, [&](int64_t first, const Slice& gradient, int64_t count) {
        for (int64_t row = first; row < first + count; ++row) {
          read_rows(gradient.from(row - first, keys.begin), 1, keys.size(),
                    gradient_row_.from(0, keys.begin));
          const Vec<T> lanes =
              weighted_lanes(given + keys.begin, rows_.terms[row] + keys.begin, keys.size());
          dots[row] = reduce(lanes, Add{}) * rows_.state(row).inverse_sum();
        }
      });
    });
  }

 private:
  const core::Problem& problem_;
  const core::View& gradient_;
  T* dots_;
  WeightRows<T> rows_;
  Scratch<T> gradient_row_;
};

template <class T>
int64_t max_rows_of(const Setup<T>& setup) {
  return std::min({kMaxBlockRows, setup.tiling.block_rows, setup.problem.queries});
}

}  // namespace

template <class T>
void weights_forward(const Setup<T>& setup, const core::Results& results) {
  const int64_t max_rows = max_rows_of(setup);
  execute(schedule_weights(setup.problem, max_rows, results.average_heads),
          [&] { return WeightsWorker<T>(setup, results, max_rows); });
}

template <class T>
void weights_dot_gradient(const Setup<T>& setup, const core::View& gradient, T* dots) {
  const int64_t max_rows = max_rows_of(setup);
  execute(schedule_weights(setup.problem, max_rows, false),
          [&] { return DotGradientWorker<T>(setup, gradient, dots, max_rows); });
}

template void weights_forward(const Setup<float>&, const core::Results&);
template void weights_forward(const Setup<double>&, const core::Results&);
template void weights_dot_gradient(const Setup<float>&, const core::View&, float*);
template void weights_dot_gradient(const Setup<double>&, const core::View&, double*);

}  // namespace attnops::cpu::ATTNOPS_ISA
