#pragma once

#include "core/dropout.h"
#include "cuda/tiles/route.h"
#include "cuda/tiles/softmax.h"

// The tiles that a block owns and passes, and the tables in shared memory that describe them.
namespace attnops::cuda {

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

  ATTNOPS_DEVICE static Item item() { return stored_item<Engine>(); }
  /// For a block whose rows are those of `heads` heads.
  ATTNOPS_DEVICE static void set_item(const Arguments& arguments, Item item, int heads = 1) {
    if (thread_index() == 0) {
      if (const core::View& regions = arguments.shown.regions) {
        item.shown =
            regions.slice(arguments.problem.batch_shape, item.batch, item.first_head / heads)
                .from(item.first_row / Engine::kRows)
                .data;
      }
      store_shared(Engine::kSharedBytes, item);
    }
  }

  ATTNOPS_DEVICE uint32_t start() const { return kFirstBuffer + buffer * kBufferBytes; }
  ATTNOPS_DEVICE Shared<Row> rows() const { return {start()}; }
  ATTNOPS_DEVICE Shared<RowTerms<T>> terms() const { return {start() + kTerms}; }
  /// Word query * kRuns + run has a bit for each key of the run that dropout keeps.
  ATTNOPS_DEVICE Shared<uint32_t> kept() const { return {start() + kKept}; }

  ATTNOPS_DEVICE static const std::byte* terms_of(const Arguments& arguments, Index head,
                                                  Index query) {
    return item().terms + head * arguments.terms.head_stride * sizeof(T) +
           query * sizeof(RowTerms<T>);
  }

  /// Starts to copy the terms of `count` queries. Those of the others are zeros.
  ATTNOPS_DEVICE void fetch_terms(const std::byte* first, int count) const {
    constexpr int kPackets = sizeof(RowTerms<T>) / 16;
    static_assert(Queries * kPackets <= kThreads);
    const int packet = thread_index();
    if (packet < Queries * kPackets) {
      copy_async(terms().start + 16 * packet, first + 16 * packet, packet < count * kPackets);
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
  Route<Engine> keys;

  /// Row r is number item.first_row + r of the (query, head) pairs. Ends with a barrier.
  ATTNOPS_DEVICE QueryTile(const Arguments& given, Item item, int heads, int splits = 1)
      : arguments(given), keys(given, start(given, item, heads, splits)) {}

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
    return arguments.checks_every_tile || keys.walk.needs_mask(first);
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
    Memory{}.fetch_terms(Memory::terms_of(arguments, item.first_head, item.first_row),
                         item.real_rows);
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
  ATTNOPS_DEVICE static Walk start(const Arguments& arguments, Item item, int heads, int splits) {
    const core::Problem& problem = arguments.problem;
    item.real_rows = core::clamp(item.sequence.queries * heads - item.first_row, 0, Engine::kRows);
    Memory::set_item(arguments, item, heads);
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
    Memory::set_item(arguments, item);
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
    tables.fetch_terms(Memory::terms_of(arguments, head, first), count);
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
