#include "cpu/kernels/tiles/logit_tiles.h"

#include "core/position_bias.h"
#include "cpu/kernels/tiles/dense_mask.h"
#include "cpu/kernels/vectors/exponential.h"
#include "cpu/kernels/vectors/shuffle.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

/// Sets to -inf what lies in the vectors of `keys` but outside `visible`, which is inside `keys`.
template <class T>
ATTNOPS_INLINE void hide_outside(Range visible, Range keys, T* logits) {
  const Vec<T> hidden = splat(-kInfinity<T>);
  for (int64_t key = keys.begin; key < visible.begin; key += kLanes<T>) {
    const auto cut = static_cast<T>(visible.begin - key);
    store(logits + key, lane_numbers<T>() < cut ? hidden : load(logits + key));
  }
  for (int64_t key = visible.end & -int64_t{kLanes<T>}; key < keys.end; key += kLanes<T>) {
    const auto cut = static_cast<T>(visible.end - key);
    store(logits + key, lane_numbers<T>() < cut ? load(logits + key) : hidden);
  }
}

template <class T>
void add_to_each(T* values, Range range, T addend) {
  for (int64_t index = range.begin; index < range.end; ++index) {
    values[index] += addend;
  }
}

template <class Total, class T>
void add_elements(Total* __restrict totals, const T* __restrict values, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    totals[index] += values[index];
  }
}

template <class T>
T sum_of(const T* values, Range range) {
  Vec<T> lanes{};
  for (; range.size() >= kLanes<T>; range.begin += kLanes<T>) {
    lanes += load(values + range.begin);
  }
  T sum = reduce(lanes, Add{});
  for (; !range.empty(); ++range.begin) {
    sum += values[range.begin];
  }
  return sum;
}

/// `position` and `keys` count from the start of the tile, as in the next function.
template <class T>
void add_relative_bias(const T* table, int64_t radius, int64_t position, Range keys, T* logits) {
  const Range near = core::unclamped_keys(keys, position, radius);
  add_to_each(logits, {keys.begin, near.begin}, table[0]);
  add_elements(logits + near.begin, table + core::relative_bin(near.begin - position, radius),
               near.size());
  add_to_each(logits, {near.end, keys.end}, table[2 * radius]);
}

/// A panel's sums for the first and the last bin of a head's table. Every row adds to those two,
/// and one running sum over all the rows would lose digits in float64.
struct EndBins {
  double first = 0;
  double last = 0;

  void move_to(double* table, int64_t radius) {
    table[0] += std::exchange(first, 0);
    table[2 * radius] += std::exchange(last, 0);
  }
};

template <class T>
void add_relative_bias_gradient(const T* gradient, int64_t radius, int64_t position, Range keys,
                                double* table, EndBins& ends) {
  const Range near = core::unclamped_keys(keys, position, radius);
  ends.first += sum_of(gradient, {keys.begin, near.begin});
  add_elements(table + core::relative_bin(near.begin - position, radius), gradient + near.begin,
               near.size());
  ends.last += sum_of(gradient, {near.end, keys.end});
}

}  // namespace

template <class T>
LogitTiles<T>::LogitTiles(const Setup<T>& setup, bool for_backward)
    : problem_(setup.problem),
      tiling_(setup.tiling),
      engine_fetches_(setup.products.fetches_dense_rows),
      scorer_(problem_.score == core::Score::Additive ? make_additive_scorer(setup)
                                                      : make_dot_scorer(setup, lookahead_)),
      panel_rows_(tiling_.panel_rows),
      rows_(tiling_.block_rows),
      queries_(tiling_.block_rows, problem_.depth),
      logits_(tiling_.panel_rows, tiling_.tile_keys),
      stages_mask_(problem_.mask && problem_.mask.first.dtype != core::DType::Bool &&
                   problem_.mask.first.row_stride == 1 && problem_.mask.first.column_stride > 1) {
  if (setup.patches != nullptr) {
    patch_biases_.emplace(setup, patch_.emplace(problem_, *setup.patches));
    expected_patch_.emplace(problem_, *setup.patches);
    gathered_keys_ = Scratch<T>(tiling_.tile_keys, problem_.depth);
    gathered_values_ = Scratch<T>(tiling_.tile_keys, problem_.value_depth);
  }
  if (problem_.programs) {
    programs_.emplace(setup, for_backward);
  }
  if (for_backward && problem_.softcap > 0) {
    cap_slopes_ = Scratch<T>(tiling_.panel_rows, tiling_.tile_keys);
  }
  if (problem_.mask && problem_.mask.first.column_stride > 1) {
    staged_mask_ = Scratch<T>(stages_mask_ ? tiling_.panel_rows : 1, tiling_.tile_keys);
  }
}

template <class T>
void LogitTiles<T>::start_block(const Block& block) {
  block_ = block;
  if (patch_ && patch_biases_) {
    patch_->start(block.batch);
    patch_biases_->start_block(block.heads);
    panel_rows_ = patch_->panel_rows();
    sequence_.queries = problem_.queries;  // so that it has no padding
  } else {
    sequence_ = core::sequence_of(problem_, block.batch);
    block_.keys = core::visible_keys(problem_, sequence_, block.queries).within(block.keys);
    band_ = sequence_.band(problem_.window);
    batch_mask_ = problem_.mask.slice(problem_.batch_shape, block.batch, 0);
  }
  if (programs_) {
    programs_->start_block(block_);
  }
  Row* row = rows_.data();
  for (int64_t head = block.heads.begin; head < block.heads.end; ++head) {
    for (int64_t query = block.queries.begin; query < block.queries.end; ++query) {
      *row++ = {head, query};
    }
  }
  for_each_run(problem_.query, [&](int64_t first, const Slice& queries, int64_t count) {
    read_rows(queries, count, problem_.depth, queries_.from(first));
  });
  scorer_->load_queries(queries_, {rows_.data(), row});
}

template <class T>
Slice LogitTiles<T>::tile_rows(const core::View& view, int64_t heads_per_head, int64_t width,
                               Matrix<T> gathered) const {
  const int64_t head = block_.heads.begin / heads_per_head;
  if (!patch_) {
    return sequence_.key_rows(view.slice(problem_.batch_shape, block_.batch, head))
        .from({tile_.begin});
  }
  const int64_t step = gathered.stride * patch_->patch().keys_across();
  patch_->for_each_line(view, head, tile_, [&](int64_t first, const Slice& line, int64_t count) {
    read_rows<T>(line, count, width, {gathered[first - tile_.begin], step});
  });
  return gathered.slice();
}

template <class T>
void LogitTiles<T>::expect_key_rows(const core::View& view, const Block& block,
                                    int64_t heads_per_head, Range keys, int64_t width) {
  if (!view || keys.empty()) {
    return;
  }
  const int64_t head = block.heads.begin / heads_per_head;
  if (expected_patch_) {
    expected_patch_->locate(block.batch);
    expected_patch_->for_each_line(
        view, head, keys,
        [&](int64_t, const Slice& line, int64_t count) { lookahead_.add(line, count, width); });
  } else {
    const Slice rows = view.slice(problem_.batch_shape, block.batch, head);
    lookahead_.add(sequence_of(block).key_rows(rows).from({keys.begin}), keys.size(), width);
  }
}

template <class T>
void LogitTiles<T>::expect_keys(const Block& block, int64_t first) {
  const Range keys{first, std::min(first + tiling_.tile_keys, block.keys.end)};
  const auto expect = [&](const core::View& view, int64_t heads_per_head, int64_t width) {
    if (!engine_fetches_ || view.first.column_stride != 1) {
      expect_key_rows(view, block, heads_per_head, keys, width);
    }
  };
  expect(problem_.value, problem_.heads_per_value_head, problem_.value_depth);
  expect(problem_.key, problem_.heads_per_key_head, problem_.depth);
}

template <class T>
void LogitTiles<T>::expect_block(const Block& next) {
  expect_keys(next, next.keys.begin);
  expect_rows(problem_.query, next, problem_.depth);
}

template <class T>
void LogitTiles<T>::expect_rows(const core::View& view, const Block& block, int64_t width) {
  if (!view || block.heads.size() != 1) {
    return;
  }
  if (expected_patch_) {
    expected_patch_->locate(block.batch);
    expected_patch_->for_each_query_line(
        view, block.heads.begin,
        [&](const Slice& line, int64_t count) { lookahead_.add(line, count, width); });
  } else {
    const Slice head = view.slice(problem_.batch_shape, block.batch, block.heads.begin);
    lookahead_.add(sequence_of(block).query_rows(head).from({block.queries.begin}),
                   block.queries.size(), width);
  }
}

template <class T>
void LogitTiles<T>::expect_pairs(const core::View& view, Range rows, Range keys) {
  rows = rows.within({0, block_.rows()});
  if (view && !rows.empty() && rows_[rows.begin].head == rows_[rows.end - 1].head) {
    const Row& row = rows_[rows.begin];
    lookahead_.add(view.slice(problem_.batch_shape, block_.batch, row.head)
                       .from(row.query, tile_.begin + keys.begin),
                   rows.size(), keys.size());
  }
}

template <class T>
core::Reach<1> LogitTiles<T>::reach_of(Range rows) const {
  const Row& first = rows_[rows.begin];
  const Row& last = rows_[rows.end - 1];
  const Range queries =
      first.head == last.head ? Range{first.query, last.query + 1} : block_.queries;
  return patch_ ? core::reach_of(*patch_, core::Box<1>{queries})
                : core::reach_of(band_, core::Box<1>{queries});
}

template <class T>
Range LogitTiles<T>::seen_by(Range rows, const core::Reach<1>& reach) const {
  Range keys = reach.by_any.along[0].within(tile_);
  if (problem_.mask && !keys.empty()) {
    Range unmasked;
    for (int64_t r = rows.begin; r < rows.end && unmasked.size() < keys.size(); ++r) {
      if (r == rows.begin || mask_of(rows_[r]).data != mask_of(rows_[r - 1]).data) {
        unmasked = unmasked.hull(trim_hidden(mask_of(rows_[r]), keys));
      }
    }
    keys = unmasked;
  }
  if (keys.empty()) {
    return {};
  }
  return {core::round_down(keys.begin - tile_.begin, kLanes<T>), keys.end - tile_.begin};
}

template <class T>
void LogitTiles<T>::compute(Range rows, Range keys, const core::Reach<1>& reach) {
  expect_pairs(problem_.mask, rows.shifted(rows.size()), keys);
  scorer_->compute(rows, keys, logits_);
  if (programs_) {
    programs_->apply(rows, keys.shifted(tile_.begin), tile_.begin, logits_);
  }
  const bool has_biases =
      !patch_ && (problem_.mask || problem_.relative_bias || problem_.alibi_slopes);
  if (stages_mask_) {
    for_each_run(problem_.mask, rows, [&](int64_t first, const Slice& mask, int64_t count) {
      read_rows(mask.from(0, tile_.begin + keys.begin), count, keys.size(),
                staged_mask_.from(first - rows.begin));
    });
  }
  for (int64_t r = 0; (has_biases || problem_.softcap > 0) && r < rows.size(); ++r) {
    if (problem_.softcap > 0) {
      cap(r, keys);
    }
    if (has_biases) {
      add_biases(rows_[rows.begin + r], r, keys);
    }
  }
  const Matrix<T> logits = logits_;
  for (int64_t r = 0; patch_biases_ && r < rows.size(); ++r) {
    patch_biases_->add(rows_[rows.begin + r], logits[r]);
  }
  if (reach.needs_mask({keys.shifted(tile_.begin)})) {
    for (int64_t r = 0; r < rows.size(); ++r) {
      hide_outside(visible_keys(rows_[rows.begin + r]).shifted(-tile_.begin).within(keys), keys,
                   logits[r]);
    }
  } else if (keys.end % kLanes<T> != 0) {
    for (int64_t r = 0; r < rows.size(); ++r) {
      hide_outside(keys, keys, logits[r]);
    }
  }
}

template <class T>
void LogitTiles<T>::cap(int64_t panel_row, Range keys) {
  const auto softcap = static_cast<T>(problem_.softcap);
  const auto inverse = static_cast<T>(1 / problem_.softcap);
  T* logits = logits_[panel_row];
  T* slopes = cap_slopes_[panel_row];
  for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
    const Vec<T> x = load(logits + key) * inverse;
    if (slopes == nullptr) {
      store(logits + key, hyperbolic_tangent(x) * softcap);
    } else {
      const auto [tanh, slope] = tanh_and_slope(x);
      store(logits + key, tanh * softcap);
      store(slopes + key, slope);
    }
  }
}

template <class T>
void LogitTiles<T>::add_biases(const Row& row, int64_t panel_row, Range keys) {
  const int64_t position = position_in_tile(row);
  T* logits = logits_[panel_row];
  if (problem_.mask) {
    apply_mask_row(stages_mask_ ? staged_mask_.from(panel_row).slice()
                                : mask_of(row).from(0, tile_.begin + keys.begin),
                   keys.size(), logits + keys.begin, staged_mask_.data);
  }
  if (problem_.relative_bias) {
    add_relative_bias(problem_.relative_bias.template row<T>(row.head), problem_.relative_radius,
                      position, keys, logits);
  }
  if (problem_.alibi_slopes) {
    const Vec<T> slope = splat(*problem_.alibi_slopes.template row<T>(row.head));
    for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
      const Vec<T> distance = lane_numbers<T>() + static_cast<T>(key - position);
      store(logits + key, load(logits + key) + core::alibi_bias(slope, distance));
    }
  }
}

template <class T>
void LogitTiles<T>::add_gradients(const Panel<T>& panel, Matrix<T> gradient, const core::View& mask,
                                  double* relative_bias, double* const* captured,
                                  const ScoreGradients<T>& targets) {
  const Range keys = panel.keys;
  const bool has_row_work = mask || relative_bias != nullptr || problem_.softcap > 0;
  EndBins ends;
  for (int64_t r = 0; has_row_work && r < panel.rows.size(); ++r) {
    const Row& row = rows_[panel.rows.begin + r];
    T* values = gradient[r];
    if (mask) {
      const Slice target =
          mask.slice(problem_.batch_shape, block_.batch, row.head).from(row.query, tile_.begin);
      if (target.column_stride == 0) {
        *target.as<T>() += sum_of(values, keys);
      } else {
        add_elements(target.as<T>() + keys.begin, values + keys.begin, keys.size());
      }
    }
    if (relative_bias != nullptr && patch_biases_) {
      patch_biases_->add_gradient(row, values);
    } else if (relative_bias != nullptr) {
      const int64_t radius = problem_.relative_radius;
      double* table = relative_bias + row.head * problem_.relative_bias.head_stride;
      add_relative_bias_gradient(values, radius, position_in_tile(row), keys, table, ends);
      if (r + 1 == panel.rows.size() || rows_[panel.rows.begin + r + 1].head != row.head) {
        ends.move_to(table, radius);
      }
    }
    if (problem_.softcap > 0) {
      for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
        store(values + key, load(values + key) * load(cap_slopes_[r] + key));
      }
    }
  }
  if (programs_) {
    programs_->differentiate(panel.rows, keys.shifted(tile_.begin), tile_.begin, gradient,
                             captured);
  }
  if (targets.query.data != nullptr || targets.key.data != nullptr ||
      targets.score_weight != nullptr) {
    scorer_->add_gradients(panel.rows, keys, gradient, targets);
  }
}

template class LogitTiles<float>;
template class LogitTiles<double>;

}  // namespace attnops::cpu::ATTNOPS_ISA
