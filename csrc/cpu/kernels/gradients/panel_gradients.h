#pragma once

#include "cpu/kernels/tiles/dropout_rows.h"
#include "cpu/kernels/tiles/saved_states.h"
#include "cpu/kernels/tiles/softmax_rows.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Takes the result's gradient back through values, dropout and softmax, a panel at a time. With P
/// the weights, rebuilt from the logits and the saved softmax states:
///
///     dV = dropout(P)' dOut      dP = dropout(dOut V')      dLogits = P * (dP - baseline)
///
/// where a row's baseline is P . dP - dLse. For attention_weights, dP is given.
template <class T>
class PanelGradients {
 public:
  /// `weight_dots` is weights_dot_gradient's result, for averaged weights.
  PanelGradients(const Setup<T>& setup, const core::Results& results,
                 const core::Gradients& gradients, const T* weight_dots, Lookahead& lookahead)
      : problem_(setup.problem),
        results_(results),
        gradients_(gradients),
        weight_dots_(weight_dots),
        dropout_(setup),
        values_(setup.products.dot_products(setup.shape(problem_.value_depth, lookahead))),
        value_sums_(setup.products.key_sums(setup.shape(problem_.value_depth, lookahead))),
        rows_(setup.tiling.block_rows),
        out_gradient_(setup.tiling.block_rows, problem_.value_depth),
        out_(kLanes<T>, results_.is_weights ? kSummedKeys : problem_.value_depth),
        logit_gradient_(setup.tiling.panel_rows, setup.tiling.tile_keys) {}

  /// `whole_rows`: whether one tile holds all the keys that the block's rows see.
  void start_block(const LogitTiles<T>& tiles, bool whole_rows) {
    whole_rows_ = whole_rows && !gradients_.is_part;
    tiles.for_each_run(results_.softmax, [&](int64_t first, const Slice& softmax, int64_t queries) {
      for (int64_t query = 0; query < queries; ++query) {
        const core::SoftmaxState<T> state = state_at<T>(softmax, query);
        rows_[first + query] = {state.shift(), state.inverse_sum(), 0, 0};
      }
    });
    if (!results_.is_weights) {
      tiles.for_each_run(
          gradients_.out, [&](int64_t first, const Slice& gradient, int64_t queries) {
            read_rows(gradient, queries, problem_.value_depth, out_gradient_.from(first));
          });
    }
    if (!whole_rows_) {
      if (results_.average_heads) {
        look_up_baselines(tiles);
      } else {
        results_.is_weights ? sum_baselines(tiles) : derive_baselines(tiles);
      }
    }
    if (gradients_.lse) {
      tiles.for_each_run(gradients_.lse,
                         [&](int64_t first, const Slice& gradient, int64_t queries) {
                           for (int64_t query = 0; query < queries; ++query) {
                             RowTerms& terms = rows_[first + query];
                             terms.lse_gradient = *gradient.from(query).as<T>();
                             terms.baseline -= terms.lse_gradient;
                           }
                         });
    }
    // A row without keys passes nothing back, whatever arrives.
    for (int64_t row = 0; row < tiles.block().rows(); ++row) {
      if (rows_[row].inverse_sum == 0) {
        rows_[row].baseline = rows_[row].lse_gradient = 0;
        clear(out_gradient_.from(row), 1);
      }
    }
  }

  /// Adds to `value_gradient`, if there is one, and returns dLogits if they are wanted.
  Matrix<T> run(const LogitTiles<T>& tiles, const Panel<T>& panel, Matrix<T> value_gradient,
                bool wants_logits) {
    const Range keys = panel.keys;
    const bool rough = rough_weights_suffice(problem_);
    const Matrix<T> out_gradient = out_gradient_.from(panel.rows.begin);
    if (wants_logits && !results_.is_weights) {
      if (panel.is_first_of_tile) {
        values_->load(tiles.tile_values(), tiles.tile().size());
      }
      values_->compute(out_gradient, panel.rows.size(), keys, dropout_.gain(), logit_gradient_);
    }
    for (int64_t r = 0; r < panel.rows.size(); ++r) {
      const RowTerms& terms = rows_[panel.rows.begin + r];
      rough ? to_weights<Precision::Rough>(panel.logits[r], keys, terms.shift, terms.inverse_sum)
            : to_weights<Precision::Full>(panel.logits[r], keys, terms.shift, terms.inverse_sum);
    }
    for (int64_t r = 0; r < panel.rows.size(); ++r) {
      if (dropout_) {
        dropout_.draw(tiles, panel.rows.begin + r, keys);
      }
      if (wants_logits) {
        through_softmax(tiles, panel, r);
      }
      if (dropout_) {
        dropout_.apply(panel.logits[r], keys);
      }
    }
    if (value_gradient.data != nullptr) {
      value_sums_->add(panel.logits, out_gradient, panel.rows.size(), keys, dropout_.gain(),
                       value_gradient);
    }
    return logit_gradient_;
  }

  T lse_gradient(int64_t row) const { return rows_[row].lse_gradient; }

  /// What dLogits gains when each row's residual is added to its baseline. Overwrites the logits.
  Matrix<T> correction(const Panel<T>& panel, const T* residuals) const {
    for (int64_t r = 0; r < panel.rows.size(); ++r) {
      const int64_t row = panel.rows.begin + r;
      to_weights<Precision::Full>(panel.logits[r], panel.keys, rows_[row].shift,
                                  -residuals[row] * rows_[row].inverse_sum);
    }
    return panel.logits;
  }

 private:
  static constexpr int64_t kSummedKeys = 512;

  struct RowTerms {
    T shift, inverse_sum, baseline, lse_gradient;
  };

  T share_per_head() const { return 1 / static_cast<T>(problem_.heads); }

  /// P . dP equals out . dOut, which needs no pass over the keys.
  void derive_baselines(const LogitTiles<T>& tiles) {
    tiles.for_each_run(results_.out, [&](int64_t first_row, const Slice& out, int64_t queries) {
      for (int64_t first = 0; first < queries; first += kLanes<T>) {
        const int64_t count = std::min<int64_t>(kLanes<T>, queries - first);
        read_rows<T>(out.from(first), count, problem_.value_depth, out_);
        Vec<T> lanes[kLanes<T>] = {};
        for (int64_t r = 0; r < count; ++r) {
          lanes[r] = dot_lanes(out_[r], out_gradient_[first_row + first + r], problem_.value_depth);
        }
        const Vec<T> dots = reduce_each<T>(lanes, Add{});
        for (int64_t r = 0; r < count; ++r) {
          rows_[first_row + first + r].baseline = dots[r];
        }
      }
    });
  }

  /// P is the saved result itself.
  void sum_baselines(const LogitTiles<T>& tiles) {
    for (int64_t r = 0; r < tiles.block().rows(); ++r) {
      const Row& row = tiles.row(r);
      const auto row_of = [&](const core::View& view) {
        return view.slice(problem_.batch_shape, tiles.block().batch, row.head).from(row.query);
      };
      Vec<T> lanes{};
      for (int64_t key = row.keys.begin; key < row.keys.end; key += kSummedKeys) {
        const int64_t count = std::min(kSummedKeys, row.keys.end - key);
        read_rows(row_of(results_.out).from(0, key), 1, count, out_.from(0));
        read_rows(row_of(gradients_.out).from(0, key), 1, count, out_.from(1));
        clear_where_unweighted(out_[1], out_[0], {0, count});
        lanes += dot_lanes(out_[0], out_[1], count);
      }
      rows_[r].baseline = reduce(lanes, Add{});
    }
  }

  void look_up_baselines(const LogitTiles<T>& tiles) {
    for (int64_t r = 0; r < tiles.block().rows(); ++r) {
      const int64_t head = tiles.block().batch * problem_.heads + tiles.row(r).head;
      rows_[r].baseline =
          weight_dots_[head * problem_.queries + tiles.row(r).query] * share_per_head();
    }
  }

  ATTNOPS_INLINE void through_softmax(const LogitTiles<T>& tiles, const Panel<T>& panel,
                                      int64_t r) {
    const Range keys = panel.keys;
    const T* weights = panel.logits[r];
    T* gradient = logit_gradient_[r];
    if (results_.is_weights) {
      const Row& row = tiles.row(panel.rows.begin + r);
      const Slice given = gradients_.out.slice(problem_.batch_shape, tiles.block().batch, row.head);
      read_rows(given.from(row.query, tiles.tile().begin + keys.begin), 1, keys.size(),
                logit_gradient_.from(r, keys.begin));
      clear_where_unweighted(gradient, weights, keys);
      if (results_.average_heads) {
        scale_row(gradient + keys.begin, keys.size(), share_per_head());
      }
    } else if (dropout_) {
      dropout_.apply(gradient, keys);
    }
    T baseline = rows_[panel.rows.begin + r].baseline;
    if (whole_rows_) {
      // Cheaper than reading `out`, and free of its rounding: a lone key gets exactly no gradient.
      baseline +=
          reduce(dot_lanes(weights + keys.begin, gradient + keys.begin, keys.size()), Add{});
    }
    for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
      store(gradient + key, load(weights + key) * (load(gradient + key) - baseline));
    }
  }

  const core::Problem& problem_;
  const core::Results& results_;
  const core::Gradients& gradients_;
  const T* weight_dots_;
  DropoutRows<T> dropout_;
  std::unique_ptr<DotProducts<T>> values_;
  std::unique_ptr<KeySums<T>> value_sums_;
  std::vector<RowTerms> rows_;
  Scratch<T> out_gradient_, out_, logit_gradient_;
  bool whole_rows_ = false;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
