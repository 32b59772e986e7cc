#pragma once

#include "cpu/kernels/gradients/streamed_key_sums.h"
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
        row_terms_(4, setup.tiling.block_rows + kLanes<T>),
        out_gradient_(setup.tiling.block_rows, problem_.value_depth),
        out_(kLanes<T>, results_.is_weights ? kSummedKeys : problem_.value_depth),
        logit_gradient_(setup.tiling.panel_rows, setup.tiling.tile_keys) {}

  /// `whole_rows`: whether one tile holds all the keys that the block's rows see.
  void start_block(const LogitTiles<T>& tiles, bool whole_rows) {
    whole_rows_ = whole_rows && !gradients_.is_part;
    tiles.for_each_run(results_.softmax, [&](int64_t first, const Slice& softmax, int64_t queries) {
      for (int64_t query = 0; query < queries; ++query) {
        const core::SoftmaxState<T> state = state_at<T>(softmax, query);
        shifts_[first + query] = state.shift();
        inverse_sums_[first + query] = state.inverse_sum();
        baselines_[first + query] = lse_gradients_[first + query] = 0;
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
                             lse_gradients_[first + query] = *gradient.from(query).as<T>();
                             baselines_[first + query] -= lse_gradients_[first + query];
                           }
                         });
    }
    // A row without keys passes nothing back, whatever arrives.
    for (int64_t row = 0; row < tiles.block().rows(); ++row) {
      if (inverse_sums_[row] == 0) {
        baselines_[row] = lse_gradients_[row] = 0;
        clear(out_gradient_.from(row), 1);
      }
    }
    if (!results_.is_weights) {
      values_->load_rows(out_gradient_, tiles.block().rows(), dropout_.gain());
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
    if (wants_logits && results_.is_weights) {
      tiles.for_each_run(
          gradients_.out, panel.rows, [&](int64_t first, const Slice& given, int64_t count) {
            read_rows(given.from(0, tiles.tile().begin + keys.begin), count, keys.size(),
                      logit_gradient_.from(first - panel.rows.begin, keys.begin));
          });
    }
    // Dropout holds the mask of one row at a time.
    const int64_t step = dropout_ ? 1 : kLanes<T>;
    for (int64_t first = 0; first < panel.rows.size(); first += step) {
      const int64_t count = std::min(step, panel.rows.size() - first);
      const int64_t row = panel.rows.begin + first;
      const Matrix<T> weights = panel.logits.from(first);
      rough ? to_weights<Precision::Rough>(weights, count, keys, shifts_ + row, inverse_sums_ + row)
            : to_weights<Precision::Full>(weights, count, keys, shifts_ + row, inverse_sums_ + row);
      if (dropout_) {
        dropout_.draw(tiles, row, keys);
      }
      if (wants_logits) {
        through_softmax(weights, logit_gradient_.from(first), count, keys, load(baselines_ + row));
      }
      if (dropout_) {
        dropout_.apply(weights.data, keys);
      }
    }
    if (value_gradient.data != nullptr) {
      value_sums_->add(panel.logits, out_gradient, panel.rows.size(), keys, dropout_.gain(),
                       value_gradient);
    }
    return logit_gradient_;
  }

  /// After `run`, for a panel that has all the rows: the values' whole gradient.
  void write_value_gradient(const Panel<T>& panel, const Slice& target) const {
    write_key_sums<T>(panel.logits, out_gradient_, panel.rows.size(), panel.keys,
                      problem_.value_depth, dropout_.gain(), target);
  }

  T lse_gradient(int64_t row) const { return lse_gradients_[row]; }

  /// What dLogits gains when each row's residual is added to its baseline. Overwrites the logits.
  Matrix<T> correction(const Panel<T>& panel, const T* residuals) const {
    for (int64_t r = 0; r < panel.rows.size(); ++r) {
      const int64_t row = panel.rows.begin + r;
      const T factor = -residuals[row] * inverse_sums_[row];
      to_weights<Precision::Full>(panel.logits.from(r), 1, panel.keys, shifts_ + row, &factor);
    }
    return panel.logits;
  }

 private:
  static constexpr int64_t kSummedKeys = 512;

  T share_per_head() const { return 1 / static_cast<T>(problem_.heads); }

  /// P . dP equals out . dOut, which needs no pass over the keys.
  void derive_baselines(const LogitTiles<T>& tiles) {
    tiles.for_each_run(results_.out, [&](int64_t first_row, const Slice& out, int64_t queries) {
      for (int64_t first = 0; first < queries; first += kLanes<T>) {
        const int64_t count = std::min<int64_t>(kLanes<T>, queries - first);
        read_rows<T>(out.from(first), count, problem_.value_depth, out_);
        // The lanes past `count` are 0, as the later rows' baselines still are.
        store(baselines_ + first_row + first,
              row_dots<T>(out_, out_gradient_.from(first_row + first), count,
                          {0, problem_.value_depth}));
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
      const Range keys = tiles.visible_keys(row);
      Vec<T> lanes{};
      for (int64_t key = keys.begin; key < keys.end; key += kSummedKeys) {
        const int64_t count = std::min(kSummedKeys, keys.end - key);
        read_rows(row_of(results_.out).from(0, key), 1, count, out_.from(0));
        read_rows(row_of(gradients_.out).from(0, key), 1, count, out_.from(1));
        lanes += weighted_lanes(out_[1], out_[0], count);
      }
      baselines_[r] = reduce(lanes, Add{});
    }
  }

  void look_up_baselines(const LogitTiles<T>& tiles) {
    for (int64_t r = 0; r < tiles.block().rows(); ++r) {
      const int64_t head = tiles.block().batch * problem_.heads + tiles.row(r).head;
      baselines_[r] = weight_dots_[head * problem_.queries + tiles.row(r).query] * share_per_head();
    }
  }

  /// Turns dP into dLogits, for up to a vector of rows.
  ATTNOPS_INLINE void through_softmax(Matrix<T> weights, Matrix<T> gradient, int64_t rows,
                                      Range keys, Vec<T> baselines) {
    if (results_.is_weights) {
      const T share = results_.average_heads ? share_per_head() : 1;
      for_each_vector<T>(rows, keys, [=](int64_t r, int64_t key) {
        store(gradient[r] + key,
              where_weighted(load(gradient[r] + key), load(weights[r] + key)) * share);
      });
    } else if (dropout_) {
      dropout_.apply(gradient.data, keys);
    }
    if (whole_rows_) {
      // Cheaper than reading `out`, and free of its rounding: a lone key gets exactly no gradient.
      baselines += row_dots(weights, gradient, rows, keys);
    }
    T baseline[kLanes<T>];
    store(baseline, baselines);
    for_each_vector<T>(rows, keys, [&, weights, gradient](int64_t r, int64_t key) {
      store(gradient[r] + key, load(weights[r] + key) * (load(gradient[r] + key) - baseline[r]));
    });
  }

  const core::Problem& problem_;
  const core::Results& results_;
  const core::Gradients& gradients_;
  const T* weight_dots_;
  DropoutRows<T> dropout_;
  std::unique_ptr<DotProducts<T>> values_;
  std::unique_ptr<KeySums<T>> value_sums_;
  Scratch<T> row_terms_;  // a vector may be loaded from any row of the block
  T* shifts_ = row_terms_[0];
  T* inverse_sums_ = row_terms_[1];
  T* baselines_ = row_terms_[2];
  T* lse_gradients_ = row_terms_[3];
  Scratch<T> out_gradient_, out_, logit_gradient_;
  bool whole_rows_ = false;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
