#pragma once

#include "cuda/tiles/logits.h"
#include "cuda/tiles/result_rows.h"

namespace attnops::cuda {

/// The gradients of the keys and values. A block takes (tile of keys, slice, group, batch), and
/// passes all the group's queries by. Its pairs have keys for rows, so that weights and their
/// gradients feed the next products from registers. Each step arrives during the one before it.
template <class Engine>
struct KeyGradientKernel {
  using T = typename Engine::T;
  using Tile = KeyTile<Engine>;
  using Memory = typename Tile::Memory;

  /// A tile of one head's queries, and the buffer that holds it.
  struct Step {
    Index head = 0;  // counted from the group's first
    Corner first{};
    int buffer = 0;

    ATTNOPS_DEVICE int query_slot() const { return 2 * buffer; }
    ATTNOPS_DEVICE int out_gradient_slot() const { return 2 * buffer + 1; }
  };

  static int shared_bytes(const Arguments&) { return Memory::kEnd; }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const Route<Engine> queries(arguments, start(arguments, block));
    Sums<Engine> key_sums;
    Sums<Engine> value_sums;
    if (!queries.walk.empty()) {
      Engine::hold(0, keys(arguments));
      Engine::hold(1, values(arguments));
    }
    int buffer = 0;
    if constexpr (Engine::kPlainColumns > 0) {
      ATTNOPS_ROLLED
      for (Index head = 0; queries.plain_tiles > 0 && head < arguments.problem.group; ++head) {
        Engine::with_plain_kind(arguments, [&](auto kind) {
          add_plain_tiles(kind, arguments, queries, {head, {queries.plain_begin}, buffer}, key_sums,
                          value_sums);
        });
        buffer = (buffer + queries.plain_tiles) % 2;
      }
    }
    Step step = fetch_from(arguments, queries, {0, queries.first(), buffer});
    ATTNOPS_ROLLED
    while (queries.has(step.first)) {
      arrive();
      const Step next = fetch_from(
          arguments, queries, {step.head, queries.after(step.first, step.head), 1 - step.buffer});
      add_step(arguments, queries, step, key_sums, value_sums);
      step = next;
    }
    wait_for_copies();  // of the own rows, if the mask hid every tile
    const Constants<T>& constants = arguments.constants<T>();
    const int64_t group = Memory::item().first_head / arguments.problem.group;
    write_gradient<Engine, Tile>(arguments, key_sums, constants.scale, arguments.gradients.key,
                                 group, arguments.key.width);
    write_gradient<Engine, Tile>(arguments, value_sums, constants.dropout_gain,
                                 arguments.gradients.value, group, arguments.value.width);
  }

 private:
  ATTNOPS_DEVICE static Walk start(const Arguments& arguments, int64_t block) {
    const core::Problem& problem = arguments.problem;
    const int64_t first = take_digit(block, arguments.row_tiles) * Engine::kRows;
    const int64_t slice = take_digit(block, arguments.slices);
    const int64_t group = take_digit(block, problem.groups());
    Item item = make_item(arguments, block, group * problem.group);
    item.first_row = first;
    item.first_column = slice * Engine::kSlice;
    return Tile::start(arguments, item);
  }

  ATTNOPS_DEVICE static Index head_of(const Step& step) {
    return Memory::item().first_head + step.head;
  }

  ATTNOPS_DEVICE static auto keys(const Arguments& arguments) {
    return Tile::own(arguments, arguments.key, Memory::item().key);
  }

  ATTNOPS_DEVICE static auto values(const Arguments& arguments) {
    return Tile::own(arguments, arguments.value, Memory::item().value);
  }

  ATTNOPS_DEVICE static auto passing(const Arguments& arguments, const Operand& operand,
                                     const std::byte* origin, const Route<Engine>& queries,
                                     const Step& step) {
    return Tile::passing(arguments, operand, origin + head_of(step) * operand.head_bytes,
                         step.first, queries.size(step.first));
  }

  ATTNOPS_DEVICE static bool needs_rows(const Arguments& arguments, const Route<Engine>& queries,
                                        const Step& step) {
    return arguments.checks_every_tile || queries.walk.needs_mask(step.first);
  }

  /// Starts to copy `step`, or if its head has ended the next one that there is, and gives that.
  ATTNOPS_DEVICE static Step fetch_from(const Arguments& arguments, const Route<Engine>& queries,
                                        Step step) {
    ATTNOPS_ROLLED
    while (!queries.has(step.first)) {
      if (++step.head == arguments.problem.group) {
        return step;
      }
      step.first = queries.first(step.head);
    }
    const Item item = Memory::item();
    Engine::fetch(step.query_slot(),
                  passing(arguments, arguments.query, item.query, queries, step));
    Engine::fetch(step.out_gradient_slot(),
                  passing(arguments, arguments.out_gradient, item.out_gradient, queries, step));
    Tile::describe(arguments, Memory{step.buffer}, head_of(step), step.first,
                   queries.size(step.first), needs_rows(arguments, queries, step));
    return step;
  }

  /// One head's, from `step` on.
  template <class Kind>
  ATTNOPS_DEVICE static void add_plain_tiles(Kind kind, const Arguments& arguments,
                                             const Route<Engine>& queries, Step step,
                                             Sums<Engine>& key_sums, Sums<Engine>& value_sums) {
    const Item item = Memory::item();
    typename Engine::Stream query_rows(
        passing(arguments, arguments.query, item.query, queries, step));
    typename Engine::Stream out_gradient_rows(
        passing(arguments, arguments.out_gradient, item.out_gradient, queries, step));
    const std::byte* terms = Memory::terms_of(arguments, head_of(step), step.first);
    const auto fetch = [&](const Step& into) {
      query_rows.fetch(into.query_slot());
      out_gradient_rows.fetch(into.out_gradient_slot());
      Memory{into.buffer}.fetch_terms(terms, Memory::kQueries);
      terms += Memory::kQueries * sizeof(RowTerms<T>);
    };
    fetch(step);
    ATTNOPS_ROLLED
    for (int left = queries.plain_tiles; left > 0; --left, step.buffer = 1 - step.buffer) {
      arrive();
      if (left > 1) {
        fetch({.buffer = 1 - step.buffer});
      }
      Pairs<Engine, true> weights;
      Engine::plain_dots(kind, weights, 0, step.query_slot());
      Pairs<Engine, true> gradients;
      Engine::plain_dots(kind, gradients, 1, step.out_gradient_slot());
      to_plain_score_gradients(arguments, Memory{step.buffer}, weights, gradients);
      Engine::add_plain_weighted(kind, value_sums, weights, step.out_gradient_slot());
      Engine::add_plain_weighted(kind, key_sums, gradients, step.query_slot());
    }
  }

  ATTNOPS_DEVICE static void add_step(const Arguments& arguments, const Route<Engine>& queries,
                                      const Step& step, Sums<Engine>& key_sums,
                                      Sums<Engine>& value_sums) {
    const Memory tables{step.buffer};
    const auto first_key = [] { return static_cast<Index>(Memory::item().first_row); };
    const auto query_rows = [&] {
      return passing(arguments, arguments.query, Memory::item().query, queries, step);
    };
    const auto out_gradient_rows = [&] {
      return passing(arguments, arguments.out_gradient, Memory::item().out_gradient, queries, step);
    };
    const auto score_weight = score_weight_of<T>(arguments, head_of(step));

    Pairs<Engine, true> gradients;
    if (Engine::kServesWeights && arguments.results.is_weights) {
      read_weight_gradients(arguments, tables, first_key(), gradients);
    } else {
      Engine::dots(gradients, 1, values(arguments), step.out_gradient_slot(), out_gradient_rows());
    }
    Pairs<Engine, true> weights;
    Engine::scores(weights, keys(arguments), step.query_slot(), query_rows(), score_weight);
    to_score_gradients<Engine>(arguments, tables, first_key(), needs_rows(arguments, queries, step),
                               weights, gradients, NoBiasGradients{});
    if (arguments.gradients.value) {
      if (arguments.has_dropout) {
        apply_dropout(tables, weights, 1);
      }
      Engine::add_weighted(value_sums, weights, Memory::item().real_rows, step.out_gradient_slot(),
                           out_gradient_rows(), Memory::item().first_column);
    }
    if (arguments.gradients.key) {
      typename Engine::ScoreWeightSums unused;
      Engine::add_score_gradient(key_sums, gradients, keys(arguments), step.query_slot(),
                                 query_rows(), Memory::item().first_column, score_weight, unused);
    }
  }
};

}  // namespace attnops::cuda
