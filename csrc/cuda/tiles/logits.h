#pragma once

#include "core/position_bias.h"
#include "cuda/engines/registers.h"
#include "cuda/tiles/grid_tiles.h"
#include "cuda/tiles/programs.h"

// From a tile's scores to its logits, weights and gradients, for every kernel and register layout.
// Each option is one branch for the whole tile.
namespace attnops::cuda {

/// The keys of a tile that a row sees, counted from the tile's start.
struct SeenKeys {
  int begin;
  uint32_t count;

  ATTNOPS_DEVICE SeenKeys(const Row& row, Index first_key)
      : begin(static_cast<int>(row.first_key - first_key)), count(row.end_key - row.first_key) {}

  ATTNOPS_DEVICE bool has(int key) const {
    return static_cast<uint32_t>(key) - static_cast<uint32_t>(begin) < count;
  }
};

/// Calls apply(logit, the mask's element) for the visible pairs.
template <class Element, class Logits, class Apply>
ATTNOPS_DEVICE void read_mask(const core::View& mask, Shared<Row> rows, Index first_key,
                              Logits& logits, const Apply& apply) {
  const int64_t step = mask.first.column_stride * static_cast<int64_t>(sizeof(Element));
  for_each<Logits::kQueries>([&](int q) {
    const Row row = rows[Logits::query(q)];
    const SeenKeys seen(row, first_key);
    const std::byte* first = row.mask + (int64_t{first_key} + Logits::key(0)) * step;
    for_each<Logits::kKeys>([&](int k) {
      const std::byte* address = first + Logits::step_to_key(k) * step;
      apply(logits(q, k), load_input<Element>(address, seen.has(Logits::key(k))));
    });
  });
}

template <class Logits>
ATTNOPS_DEVICE void apply_mask(const core::View& mask, Shared<Row> rows, Index first_key,
                               Logits& logits) {
  using T = typename Logits::T;
  const core::DType dtype = mask.first.dtype;
  const auto add = [](T& logit, auto bias) { logit += bias; };
  if (dtype == core::DType::Bool) {
    read_mask<uint8_t>(mask, rows, first_key, logits,
                       [](T& logit, uint8_t sees) { logit = sees != 0 ? logit : -INFINITY; });
  } else if (dtype == core::DType::Float32) {
    read_mask<float>(mask, rows, first_key, logits, add);
  } else if constexpr (std::is_same_v<T, double>) {
    read_mask<double>(mask, rows, first_key, logits, add);
  } else {
    read_mask<uint16_t>(mask, rows, first_key, logits,
                        [&](T& logit, uint16_t bits) { logit += widen(bits, dtype); });
  }
}

/// The distance from a query to a tile's first key, cut down to 32 bits without changing a bin.
ATTNOPS_DEVICE int near_distance(const core::Problem& problem, int64_t position, Index first_key) {
  constexpr int64_t kWiderThanAnyTile = 256;
  const int64_t reach = problem.relative_radius + kWiderThanAnyTile;
  return static_cast<int>(core::clamp(first_key - position, -reach, reach));
}

template <class Logits>
ATTNOPS_DEVICE void add_position_biases(const core::Problem& problem, Shared<Row> rows,
                                        Index first_key, Logits& logits) {
  using T = typename Logits::T;
  if (problem.relative_bias) {
    const auto radius = static_cast<int>(problem.relative_radius);
    for_each<Logits::kQueries>([&](int q) {
      const Row row = rows[Logits::query(q)];
      const T* table = problem.relative_bias.row<T>(row.head);
      const int distance = near_distance(problem, row.position, first_key);
      for_each<Logits::kKeys>([&](int k) {
        logits(q, k) +=
            load_global<T>(table + core::relative_bin(distance + Logits::key(k), radius));
      });
    });
  }
  if (problem.alibi_slopes) {
    for_each<Logits::kQueries>([&](int q) {
      const Row row = rows[Logits::query(q)];
      const T slope = load_global<T>(problem.alibi_slopes.row<T>(row.head));
      // In two parts that no tile size changes, so that every kernel rounds it alike. The second
      // is exact, and the first is 0 for a query among the keys.
      const int64_t anchor = core::clamp(row.position, 0, INT32_MAX);
      const auto far = static_cast<T>(anchor - row.position);
      const auto near = static_cast<Index>(first_key - anchor);
      for_each<Logits::kKeys>([&](int k) {
        const T distance = far + static_cast<T>(static_cast<int>(near + Logits::key(k)));
        logits(q, k) += core::alibi_bias(slope, distance);
      });
    });
  }
}

/// Scales, caps, biases and masks the scores. `rows` is only read if `needs_rows`. With a cap, it
/// calls on_cap(q, k, d capped / d score) for each pair.
template <class Logits, class OnCap>
ATTNOPS_DEVICE void to_logits(const Arguments& arguments, Shared<Row> rows, Index first_key,
                              bool needs_rows, Logits& logits, const OnCap& on_cap) {
  using T = typename Logits::T;
  const Constants<T>& constants = arguments.constants<T>();
  if (arguments.scales_scores) {
    for_each<Logits::kQueries>(
        [&](int q) { for_each<Logits::kKeys>([&](int k) { logits(q, k) *= constants.scale; }); });
  }
  if constexpr (RunsPrograms<typename Logits::Owner>) {
    apply_programs(arguments, rows, first_key, logits);
    return;
  }
  if (arguments.has_softcap) {
    for_each<Logits::kQueries>([&](int q) {
      for_each<Logits::kKeys>([&](int k) {
        const T caps = logits(q, k) * constants.inverse_softcap;
        const T tanh = hyperbolic_tangent<Logits::kIsRough>(caps);
        logits(q, k) = tanh * constants.softcap;
        on_cap(q, k, Logits::kIsRough ? std::fma(-tanh, tanh, T{1}) : tanh_slope(caps, tanh));
      });
    });
  }
  if constexpr (IsOnGrid<typename Logits::Owner>) {
    apply_neighborhood(arguments, {rows.start}, first_key, logits);
  } else if (needs_rows) {
    if (arguments.problem.mask) {
      apply_mask(arguments.problem.mask, rows, first_key, logits);
    }
    add_position_biases(arguments.problem, rows, first_key, logits);
    for_each<Logits::kQueries>([&](int q) {
      const SeenKeys seen(rows[Logits::query(q)], first_key);
      for_each<Logits::kKeys>(
          [&](int k) { logits(q, k) = seen.has(Logits::key(k)) ? logits(q, k) : -INFINITY; });
    });
  }
}

template <class Logits>
ATTNOPS_DEVICE void to_logits(const Arguments& arguments, Shared<Row> rows, Index first_key,
                              bool needs_rows, Logits& logits) {
  to_logits(arguments, rows, first_key, needs_rows, logits, [](int, int, auto) {});
}

/// Multiplies what dropout keeps by `gain`, and zeroes the rest.
template <class Memory, class Values>
ATTNOPS_DEVICE void apply_dropout(Memory tables, Values& values, typename Values::T gain) {
  for_each<Values::kQueries>([&](int q) {
    for_each<Values::kKeys>([&](int k) {
      const int key = Values::key(k);
      const uint32_t run =
          tables.kept()[Values::query(q) * Memory::kRuns + key / core::kDropoutRun];
      values(q, k) = (run >> key % core::kDropoutRun & 1) != 0 ? values(q, k) * gain : 0;
    });
  });
}

/// The subtraction comes first and alone: it is exact for the largest logit, however huge.
template <class Memory, class Logits>
ATTNOPS_DEVICE void to_weights(const Arguments& arguments, Memory tables, Logits& logits) {
  using T = typename Logits::T;
  const T factor = arguments.constants<T>().exponent_factor;
  for_each<Logits::kQueries>([&](int q) {
    const RowTerms<T> terms = tables.terms()[Logits::query(q)];
    for_each<Logits::kKeys>([&](int k) {
      logits(q, k) = power_of_two(std::fma(logits(q, k) - terms.shift, factor, -terms.log2_sum));
    });
  });
}

/// For attention_weights, whose result's gradient is that of the weights.
template <class Memory, class Values>
ATTNOPS_DEVICE void read_weight_gradients(const Arguments& arguments, Memory tables,
                                          Index first_key, Values& gradients) {
  using T = typename Values::T;
  const Operand& given = arguments.out_gradient;
  const std::byte* origin = Memory::item().out_gradient;
  const T share = arguments.results.average_heads ? 1 / static_cast<T>(arguments.problem.heads) : 1;
  for_each<Values::kQueries>([&](int q) {
    const Row row = tables.rows()[Values::query(q)];
    const SeenKeys seen(row, first_key);
    const std::byte* first = origin + row.head * given.head_bytes + row.query * given.row_bytes +
                             (int64_t{first_key} + Values::key(0)) * given.column_bytes;
    T of_row[Values::kKeys];
    load_elements(of_row, given.dtype, [&](int k) {
      return ElementToLoad{first + Values::step_to_key(k) * given.column_bytes,
                           seen.has(Values::key(k))};
    });
    for_each<Values::kKeys>([&](int k) { gradients(q, k) = share * of_row[k]; });
  });
}

/// A loss such as log(weight) has no finite gradient at a weight of 0, and needs none.
template <class Engine, class T>
ATTNOPS_DEVICE T weigh(T weight, T gradient) {
  return Engine::kServesWeights && weight == 0 ? 0 : weight * gradient;
}

template <class T>
ATTNOPS_DEVICE ScoreWeight<T> score_weight_of(const Arguments& arguments, int64_t head) {
  return {arguments.problem.score_weight.row<T>(head), arguments.constants<T>().scale};
}

/// Receives nothing, for a kernel that takes no bias gradients.
struct NoBiasGradients {
  template <class Values>
  ATTNOPS_DEVICE void start(Values&) const {}
  template <class Values>
  ATTNOPS_DEVICE void weigh_by(Values&) const {}
};

/// Turns `scores` into weights, and `gradients` from those of the weights after dropout into those
/// of the scaled scores. `biases` is given the two factors of the logits' gradients, which differ
/// from the scores' under a cap.
template <class Engine, class Memory, class Values, class Biases>
ATTNOPS_DEVICE void to_score_gradients(const Arguments& arguments, Memory tables, Index first_key,
                                       bool needs_rows, Values& scores, Values& gradients,
                                       const Biases& biases) {
  using T = typename Values::T;
  if (arguments.has_dropout) {
    apply_dropout(tables, gradients, arguments.constants<T>().dropout_gain);
  }
  for_each<Values::kQueries>([&](int q) {
    const T baseline = tables.terms()[Values::query(q)].baseline;
    for_each<Values::kKeys>([&](int k) { gradients(q, k) -= baseline; });
  });
  biases.start(gradients);
  [[maybe_unused]] const Values unscaled = scores;
  to_logits(arguments, tables.rows(), first_key, needs_rows, scores,
            [&](int q, int k, T slope) { gradients(q, k) *= slope; });
  to_weights(arguments, tables, scores);
  biases.weigh_by(scores);
  for_each<Values::kQueries>([&](int q) {
    for_each<Values::kKeys>(
        [&](int k) { gradients(q, k) = weigh<Engine>(scores(q, k), gradients(q, k)); });
  });
  if constexpr (RunsPrograms<Engine>) {
    differentiate_programs(arguments, tables.rows(), first_key, unscaled, gradients);
  }
}

/// The same for a tile of the plain loop.
template <class Memory, class Values>
ATTNOPS_DEVICE void to_plain_score_gradients(const Arguments& arguments, Memory tables,
                                             Values& scores, Values& gradients) {
  to_weights(arguments, tables, scores);
  for_each<Values::kQueries>([&](int q) {
    const auto baseline = tables.terms()[Values::query(q)].baseline;
    for_each<Values::kKeys>(
        [&](int k) { gradients(q, k) = scores(q, k) * (gradients(q, k) - baseline); });
  });
}

}  // namespace attnops::cuda
