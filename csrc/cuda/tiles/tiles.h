#pragma once

#include "core/dropout.h"
#include "core/sequence.h"
#include "cuda/arguments.h"
#include "cuda/basics.h"
#include "cuda/tiles/softmax.h"

// A block's place in the problem, and the tiles that it walks. Details live in shared memory and
// are read where they are needed, which leaves the registers to the sums.
namespace attnops::cuda {

/// A query's or key's number. Unsigned, since a tile may reach past 2^31.
using Index = uint32_t;
using Walk = core::Walk<1, Index>;
using Corner = Walk::Corner;

/// What a block works on.
struct alignas(16) Item {
  core::Sequence sequence;
  int64_t batch;
  /// At head 0 and the sequence's first query.
  const std::byte *query, *out_gradient, *mask, *terms;
  /// At the block's own head and the sequence's first key.
  const std::byte *key, *value;
  int64_t first_row;
  int64_t mask_offset;  // of the first row, in the copies of the mask gradient
  int64_t table_copy;
  int32_t first_head;
  int32_t real_rows;
  int32_t first_column;
  int32_t split;
};

/// A query of a tile.
struct alignas(16) Row {
  Index first_key, end_key;  // visible, the dense mask aside
  Index head, query;
  int64_t position;
  const std::byte* mask;
};

ATTNOPS_DEVICE Item make_item(const Arguments& arguments, int64_t batch, int64_t head) {
  const core::Problem& problem = arguments.problem;
  Item item{};
  item.sequence = core::sequence_of(problem, batch);
  item.batch = batch;
  item.first_head = static_cast<int32_t>(head);
  const auto query_rows = [&](const core::View& view) {
    return item.sequence.query_rows(view.slice(problem.batch_shape, batch, 0)).origin.data;
  };
  const auto key_rows = [&](const core::View& view, int64_t own_head) {
    return item.sequence.key_rows(view.slice(problem.batch_shape, batch, own_head)).origin.data;
  };
  item.query = query_rows(problem.query);
  item.out_gradient = query_rows(arguments.gradients.out);
  item.terms = query_rows(arguments.terms);
  item.mask = problem.mask.slice(problem.batch_shape, batch, 0).data;
  item.key = key_rows(problem.key, head / problem.heads_per_key_head);
  item.value = key_rows(problem.value, head / problem.heads_per_value_head);
  return item;
}

/// A row beyond the sequence sees no key.
ATTNOPS_DEVICE Row make_row(const core::Problem& problem, const Item& item, Index head,
                            Index query) {
  const core::Range keys = query < item.sequence.queries
                               ? item.sequence.band(problem.window).seen_by(0, query)
                               : core::Range{};
  const int64_t mask_offset =
      head * problem.mask.head_stride + query * problem.mask.first.row_stride;
  return {static_cast<Index>(keys.begin),
          static_cast<Index>(keys.end),
          head,
          query,
          item.sequence.first_position + query,
          item.mask + (mask_offset << core::size_shift(problem.mask.first.dtype))};
}

/// Where the results of one of a block's own rows go.
struct OwnRow {
  bool exists;   // in the results
  bool is_real;  // and not padding
  int64_t head, index;
};

/// Consecutive rows of an input. Engines read zeros from `count` on.
struct InputRows {
  const Operand& operand;
  const std::byte* first;
  int count;

  ATTNOPS_DEVICE const std::byte* address(int row) const { return first + row * operand.row_bytes; }
};

/// The rows of an input that a table names.
struct ListedRows {
  const Operand& operand;
  const std::byte* origin;
  Shared<Row> table;
  int count;

  ATTNOPS_DEVICE const std::byte* address(int row) const {
    const Row listed = table[row];
    return origin + listed.head * operand.head_bytes + listed.query * operand.row_bytes;
  }
};

/// What a block knows of a tile of Queries x Keys pairs. It follows the engine's shared memory.
template <class Engine, int Queries, int Keys, int Buffers = 1>
struct Tables {
  using T = typename Engine::T;
  static constexpr int kQueries = Queries;
  static constexpr int kKeys = Keys;
  static constexpr int kThreads = Engine::kThreads;
  static constexpr int kRuns = Keys / core::kDropoutRun;
  static_assert(Keys % core::kDropoutRun == 0 && Queries <= kThreads);

  static constexpr uint32_t kTerms = Queries * sizeof(Row);
  static constexpr uint32_t kKept = kTerms + Queries * sizeof(RowTerms<T>);
  static constexpr uint32_t kBufferBytes = kKept + Queries * kRuns * sizeof(uint32_t);
  static constexpr uint32_t kFirstBuffer = Engine::kSharedBytes + sizeof(Item);
  static constexpr uint32_t kEnd = kFirstBuffer + Buffers * kBufferBytes;

  int buffer = 0;

  ATTNOPS_DEVICE static Item item() { return load_shared<Item>(Engine::kSharedBytes); }
  ATTNOPS_DEVICE static void set_item(const Item& item) {
    if (thread_index() == 0) {
      store_shared(Engine::kSharedBytes, item);
    }
  }

  ATTNOPS_DEVICE uint32_t start() const { return kFirstBuffer + buffer * kBufferBytes; }
  ATTNOPS_DEVICE Shared<Row> rows() const { return {start()}; }
  ATTNOPS_DEVICE Shared<RowTerms<T>> terms() const { return {start() + kTerms}; }
  /// Word query * kRuns + run has a bit for each key of the run that dropout keeps.
  ATTNOPS_DEVICE Shared<uint32_t> kept() const { return {start() + kKept}; }

  /// Starts to copy the terms of `count` queries of one head. Those of the others are zeros.
  ATTNOPS_DEVICE void fetch_terms(const Arguments& arguments, Index head, Index first_query,
                                  int count, const std::byte* origin) const {
    constexpr int kChunks = sizeof(RowTerms<T>) / 16;
    static_assert(Queries * kChunks <= kThreads);
    const std::byte* first =
        origin + head * arguments.terms.head_stride * sizeof(T) + first_query * sizeof(RowTerms<T>);
    const int chunk = thread_index();
    if (chunk < Queries * kChunks) {
      copy_async(terms().start + 16 * chunk, first + 16 * chunk, chunk < count * kChunks);
    }
  }

  /// `place_of(row)` gives the DropoutRow of each of the first `count` rows.
  template <class PlaceOf>
  ATTNOPS_DEVICE void draw_dropout(const Arguments& arguments, Index first_key, int count,
                                   const PlaceOf& place_of) const {
    const auto seed = load_global<uint64_t>(arguments.problem.seed);
    ATTNOPS_ROLLED
    for (int word = thread_index(); word < count * kRuns; word += kThreads) {
      kept().store(word, core::kept_keys(seed, place_of(word / kRuns),
                                         first_key / core::kDropoutRun + word % kRuns,
                                         arguments.dropout_threshold));
    }
  }
};

/// A block whose rows are queries. All of its threads construct it together.
template <class Engine>
struct QueryTile {
  using Memory = Tables<Engine, Engine::kRows, Engine::kColumns>;
  static constexpr int kKeys = Engine::kColumns;

  const Arguments& arguments;
  Walk keys;

  /// Row r is number item.first_row + r of the (query, head) pairs. Ends with a barrier.
  ATTNOPS_DEVICE QueryTile(const Arguments& given, Item item, int heads, int splits = 1)
      : arguments(given), keys(start(given.problem, item, heads, splits)) {}

  ATTNOPS_DEVICE ListedRows listed(const Operand& operand, const std::byte* origin) const {
    return {operand, origin, Memory{}.rows(), Memory::item().real_rows};
  }
  ATTNOPS_DEVICE ListedRows queries() const {
    return listed(arguments.query, Memory::item().query);
  }
  ATTNOPS_DEVICE ListedRows out_gradients() const {
    return listed(arguments.out_gradient, Memory::item().out_gradient);
  }
  ATTNOPS_DEVICE InputRows keys_from(Corner first) const {
    return {arguments.key, Memory::item().key + first * arguments.key.row_bytes, keys.size(first)};
  }
  ATTNOPS_DEVICE InputRows values_from(Corner first) const {
    return {arguments.value, Memory::item().value + first * arguments.value.row_bytes,
            keys.size(first)};
  }

  ATTNOPS_DEVICE bool needs_rows(Corner first) const {
    return arguments.checks_every_tile || keys.needs_mask(first);
  }

  ATTNOPS_DEVICE static OwnRow own_row(const Arguments& arguments, int number) {
    const core::Problem& problem = arguments.problem;
    const core::Sequence sequence = Memory::item().sequence;
    const Row row = Memory{}.rows()[number];
    return {has_row(problem, row.query, sequence.queries, problem.queries),
            row.query < sequence.queries, row.head, sequence.first_query_row + row.query};
  }

  /// For a tile of one head.
  ATTNOPS_DEVICE void fetch_terms() const {
    const Item item = Memory::item();
    Memory{}.fetch_terms(arguments, item.first_head, item.first_row, item.real_rows, item.terms);
  }

  ATTNOPS_DEVICE void draw_dropout(Index first_key) const {
    if (arguments.has_dropout) {
      const Item item = Memory::item();
      Memory{}.draw_dropout(arguments, first_key, item.real_rows, [&](int index) {
        const Row row = Memory{}.rows()[index];
        return core::DropoutRow{row.query, row.head, static_cast<uint64_t>(item.batch)};
      });
    }
  }

 private:
  /// Fills the block's tables, and gives its share of the walk.
  ATTNOPS_DEVICE static Walk start(const core::Problem& problem, Item item, int heads, int splits) {
    item.real_rows = core::clamp(item.sequence.queries * heads - item.first_row, 0, Engine::kRows);
    Memory::set_item(item);
    if (thread_index() < Engine::kRows) {
      const int64_t row = item.first_row + thread_index();
      Memory{}.rows().store(thread_index(),
                            make_row(problem, item, item.first_head + row % heads, row / heads));
    }
    sync_block();
    core::Box<1> own;
    if (item.real_rows > 0) {
      own = {{{Memory{}.rows()[0].query, Memory{}.rows()[item.real_rows - 1].query + 1}}};
    }
    return {core::reach_of(item.sequence.band(problem.window), own), core::key_tiles(kKeys),
            item.split, splits};
  }
};

/// A block whose rows are keys, and which passes tiles of queries by them in two buffers.
template <class Engine>
struct KeyTile {
  static constexpr int kQueries = Engine::kColumns;
  using Memory = Tables<Engine, kQueries, Engine::kRows, 2>;

  /// Stores the item, and gives the walk over the queries. Ends with a barrier.
  ATTNOPS_DEVICE static Walk start(const Arguments& arguments, Item item) {
    const core::Range own =
        core::Range{item.first_row, item.first_row + Engine::kRows}.within({0, item.sequence.keys});
    item.real_rows = own.size();
    Memory::set_item(item);
    sync_block();
    return {
        core::reach_of(item.sequence.band(arguments.problem.window).inverse(), core::Box<1>{own}),
        {{kQueries}}};
  }

  ATTNOPS_DEVICE static InputRows own(const Arguments&, const Operand& operand,
                                      const std::byte* origin) {
    const Item item = Memory::item();
    return {operand, origin + item.first_row * operand.row_bytes, item.real_rows};
  }

  /// `origin` is at the queries' head.
  ATTNOPS_DEVICE static InputRows passing(const Arguments&, const Operand& operand,
                                          const std::byte* origin, Index first, int count) {
    return {operand, origin + first * operand.row_bytes, count};
  }

  /// Starts to fill the tables of a tile of queries.
  ATTNOPS_DEVICE static void describe(const Arguments& arguments, Memory tables, Index head,
                                      Index first, int count, bool needs_rows) {
    const Item item = Memory::item();
    tables.fetch_terms(arguments, head, first, count, item.terms);
    if (needs_rows && thread_index() < kQueries) {
      tables.rows().store(thread_index(), make_row(arguments.problem, Memory::item(), head,
                                                   first + thread_index()));
    }
    if (arguments.has_dropout) {
      tables.draw_dropout(arguments, item.first_row, count, [&](int index) {
        return core::DropoutRow{first + index, head, static_cast<uint64_t>(item.batch)};
      });
    }
  }

  ATTNOPS_DEVICE static OwnRow own_row(const Arguments& arguments, int number) {
    const core::Problem& problem = arguments.problem;
    const Item item = Memory::item();
    const int64_t key = item.first_row + number;
    return {has_row(problem, key, item.sequence.keys, problem.keys), key < item.sequence.keys,
            item.first_head, item.sequence.first_key_row + key};
  }
};

/// Completes the block's copies, and orders all that came before ahead of all that follows.
ATTNOPS_DEVICE void arrive() {
  wait_for_copies();
  sync_block();
}

}  // namespace attnops::cuda
