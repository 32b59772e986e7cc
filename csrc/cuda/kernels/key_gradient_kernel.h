#pragma once

#include "cuda/tiles/logits.h"
#include "cuda/tiles/softmax.h"

namespace attnops::cuda {

/// The gradients of the keys and values. A block takes (tile of keys, slice, group, batch), and
/// passes all the group's queries by. Its pairs have keys for rows, so that weights and their
/// gradients feed the next products from registers. Each step arrives during the one before it.
template <class Engine>
struct KeyGradientKernel {
  using T = typename Engine::T;
  using Tile = KeyTile<Engine>;
  using Memory = typename Tile::Memory;
  using Lanes = typename Engine::SumLanes;

  /// A tile of one head's queries, and the buffer that holds it.
  struct Step {
    Index head;
    Corner first;
    int buffer;

    ATTNOPS_DEVICE int query_slot() const { return 2 * buffer; }
    ATTNOPS_DEVICE int out_gradient_slot() const { return 2 * buffer + 1; }
  };

  static int shared_bytes(const Arguments&) { return Memory::kEnd; }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const core::Problem& problem = arguments.problem;
    const Walk queries = start(arguments, block);
    Sums<Engine> key_sums;
    Sums<Engine> value_sums;
    Step step{static_cast<Index>(Memory::item().first_head), queries.first(), 0};
    bool is_done = queries.empty();
    if (!is_done) {
      Engine::hold(0, keys(arguments));
      Engine::hold(1, values(arguments));
      fetch(arguments, queries, step);
    }
    ATTNOPS_ROLLED
    while (!is_done) {
      arrive();
      const bool ends_head = !queries.has(queries.after(step.first));
      const Step next{step.head + (ends_head ? 1 : 0),
                      ends_head ? queries.first() : queries.after(step.first), 1 - step.buffer};
      is_done = next.head == Memory::item().first_head + static_cast<Index>(problem.group);
      if (!is_done) {
        fetch(arguments, queries, next);
      }
      add_step(arguments, queries, step, key_sums, value_sums);
      step = next;
    }
    const Constants<T>& constants = arguments.constants<T>();
    write(arguments, key_sums, constants.scale, arguments.gradients.key, arguments.key.width);
    write(arguments, value_sums, constants.dropout_gain, arguments.gradients.value,
          arguments.value.width);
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

  ATTNOPS_DEVICE static auto keys(const Arguments& arguments) {
    return Tile::own(arguments, arguments.key, Memory::item().key);
  }

  ATTNOPS_DEVICE static auto values(const Arguments& arguments) {
    return Tile::own(arguments, arguments.value, Memory::item().value);
  }

  ATTNOPS_DEVICE static auto passing(const Arguments& arguments, const Operand& operand,
                                     const std::byte* origin, const Walk& queries,
                                     const Step& step) {
    return Tile::passing(arguments, operand, origin + step.head * operand.head_bytes, step.first,
                         queries.size(step.first));
  }

  ATTNOPS_DEVICE static bool needs_rows(const Arguments& arguments, const Walk& queries,
                                        const Step& step) {
    return arguments.checks_every_tile || queries.needs_mask(step.first);
  }

  ATTNOPS_DEVICE static void fetch(const Arguments& arguments, const Walk& queries,
                                   const Step& step) {
    const Item item = Memory::item();
    Engine::fetch(step.query_slot(),
                  passing(arguments, arguments.query, item.query, queries, step));
    Engine::fetch(step.out_gradient_slot(),
                  passing(arguments, arguments.out_gradient, item.out_gradient, queries, step));
    Tile::describe(arguments, Memory{step.buffer}, step.head, step.first, queries.size(step.first),
                   needs_rows(arguments, queries, step));
  }

  ATTNOPS_DEVICE static void add_step(const Arguments& arguments, const Walk& queries,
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
    const T* score_weight = arguments.problem.score_weight.row<T>(step.head);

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

  ATTNOPS_DEVICE static void write(const Arguments& arguments, const Sums<Engine>& sums, T factor,
                                   const core::View& view, int width) {
    if (!view) {
      return;
    }
    const core::Problem& problem = arguments.problem;
    const Item item = Memory::item();
    const core::Slice result =
        view.slice(problem.batch_shape, item.batch, item.first_head / problem.group);
    for_each<Lanes::kRows>([&](int i) {
      if (const OwnRow row = Tile::own_row(arguments, Lanes::row(i)); row.exists) {
        write_result<Engine>(sums, i, factor, row.is_real, result.from(row.index),
                             item.first_column, width);
      }
    });
  }
};

}  // namespace attnops::cuda
