#pragma once

#include "cuda/tiles/boxes.h"

// The tiles of tiles.h, for boxes of pixels.
namespace attnops::cuda {

/// A query of a box. It takes the place of a Row.
struct alignas(16) GridRow {
  int32_t first_key[kAxes];
  uint32_t keys[kAxes];  // 0 for a pixel outside the grid
  uint32_t bin;          // all but the key's share, in the whole table
  uint32_t unused;
};
static_assert(sizeof(GridRow) == sizeof(Row));

/// These fill a buffer of `tables`, for a box of one head's queries.
template <class Engine, class Memory>
ATTNOPS_DEVICE void describe_queries(Memory tables, const PixelBox<Engine>& queries, Index head) {
  if (thread_index() >= Memory::kQueries) {
    return;
  }
  const core::Problem& problem = queries.arguments.problem;
  const Pixel query = queries.pixel(thread_index());
  GridRow row{};
  if (queries.is_real(query)) {
    for_each<kAxes>([&](int axis) {
      const core::Range keys =
          problem.neighborhood.axes[axis].seen_by(query.at[axis], queries.boxes().length[axis]);
      row.first_key[axis] = keys.begin;
      row.keys[axis] = keys.size();
    });
  }
  row.bin = head * problem.relative_bias.head_stride + problem.relative_radius -
            queries.share_of_bin(query);
  Shared<GridRow>{tables.rows().start}.store(thread_index(), row);
}

template <class Engine, class Memory>
ATTNOPS_DEVICE void fetch_box_terms(Memory tables, const PixelBox<Engine>& queries, Index head) {
  using T = typename Engine::T;
  constexpr int kPackets = sizeof(RowTerms<T>) / 16;
  const int packet = thread_index();
  if (packet < Memory::kQueries * kPackets) {
    const core::View& terms = queries.arguments.terms;
    const Pixel query = queries.pixel(packet / kPackets);
    const int64_t first = head * terms.head_stride + queries.number(query) * terms.first.row_stride;
    copy_async(tables.terms().start + 16 * packet,
               Memory::item().terms + first * sizeof(T) + 16 * (packet % kPackets),
               queries.is_real(query));
  }
}

template <class Engine, class Memory>
ATTNOPS_DEVICE void draw_box_dropout(Memory tables, const PixelBox<Engine>& queries,
                                     const PixelBox<Engine>& keys, Index head) {
  const Arguments& arguments = queries.arguments;
  const auto seed = load_global<uint64_t>(arguments.problem.seed);
  ATTNOPS_ROLLED
  for (int word = thread_index(); word < Memory::kQueries * Memory::kRuns;
       word += Engine::kThreads) {
    const core::DropoutRow row{
        static_cast<uint64_t>(queries.number(queries.pixel(word / Memory::kRuns))), head,
        static_cast<uint64_t>(Memory::item().batch)};
    Index run = ~Index{0};
    uint32_t of_run = 0;
    uint32_t kept = 0;
    ATTNOPS_ROLLED
    for (int bit = 0; bit < core::kDropoutRun; ++bit) {
      const Index key = keys.number(keys.pixel(word % Memory::kRuns * core::kDropoutRun + bit));
      if (key / core::kDropoutRun != run) {
        run = key / core::kDropoutRun;
        of_run = core::kept_keys(seed, row, run, arguments.dropout_threshold);
      }
      kept |= (of_run >> key % core::kDropoutRun & 1) << bit;
    }
    tables.kept().store(word, kept);
  }
}

template <class Engine>
ATTNOPS_DEVICE OwnRow own_pixel(const Arguments& arguments, int64_t head, int number) {
  const auto box = PixelBox<Engine>::own(arguments);
  const Pixel pixel = box.pixel(number);
  return {box.is_real(pixel), box.is_real(pixel), head, box.number(pixel)};
}

template <IsOnGrid Engine>
struct QueryTile<Engine> {
  using Memory = Tables<Engine, Engine::kRows, Engine::kColumns>;
  using Box = PixelBox<Engine>;

  const Arguments& arguments;
  Route<Engine> keys;

  /// Of one head, and with all its keys.
  ATTNOPS_DEVICE QueryTile(const Arguments& given, const Item& item, int /*heads*/,
                           int /*splits*/ = 1)
      : arguments(given),
        keys(given, start_boxes<Engine, Memory>(given, item, /*owns_keys=*/false)) {
    describe_queries(Memory{}, Box::own(arguments), item.first_head);
    sync_block();
  }

  ATTNOPS_DEVICE BoxRows<Engine> queries() const {
    return own(arguments.query, Memory::item().query);
  }
  ATTNOPS_DEVICE BoxRows<Engine> out_gradients() const {
    return own(arguments.out_gradient, Memory::item().out_gradient);
  }
  ATTNOPS_DEVICE BoxRows<Engine> keys_from(Corner first) const {
    return {arguments.key, Memory::item().key, Box::passing(arguments, first), Engine::kColumns};
  }
  ATTNOPS_DEVICE BoxRows<Engine> values_from(Corner first) const {
    return {arguments.value, Memory::item().value, Box::passing(arguments, first),
            Engine::kColumns};
  }

  ATTNOPS_DEVICE bool needs_rows(Corner) const { return true; }

  ATTNOPS_DEVICE static OwnRow own_row(const Arguments& arguments, int number) {
    return own_pixel<Engine>(arguments, Memory::item().first_head, number);
  }

  ATTNOPS_DEVICE void fetch_terms() const {
    fetch_box_terms(Memory{}, Box::own(arguments), Memory::item().first_head);
  }

  ATTNOPS_DEVICE void draw_dropout(Index first_key) const {
    if (arguments.has_dropout) {
      draw_box_dropout(Memory{}, Box::own(arguments), Box::passing(arguments, first_key),
                       Memory::item().first_head);
    }
  }

 private:
  ATTNOPS_DEVICE BoxRows<Engine> own(const Operand& operand, const std::byte* origin) const {
    return {operand, origin + Memory::item().first_head * operand.head_bytes, Box::own(arguments),
            Engine::kRows};
  }
};

template <IsOnGrid Engine>
struct KeyTile<Engine> {
  using Memory = Tables<Engine, Engine::kColumns, Engine::kRows, 2>;
  using Box = PixelBox<Engine>;

  ATTNOPS_DEVICE static Walk start(const Arguments& arguments, const Item& item) {
    return start_boxes<Engine, Memory>(arguments, item, /*owns_keys=*/true);
  }

  ATTNOPS_DEVICE static BoxRows<Engine> own(const Arguments& arguments, const Operand& operand,
                                            const std::byte* origin) {
    return {operand, origin, Box::own(arguments), Engine::kRows};
  }

  ATTNOPS_DEVICE static BoxRows<Engine> passing(const Arguments& arguments, const Operand& operand,
                                                const std::byte* origin, Index first, int count) {
    return {operand, origin, Box::passing(arguments, first), count};
  }

  ATTNOPS_DEVICE static void describe(const Arguments& arguments, Memory tables, Index head,
                                      Index first, int /*count*/, bool /*needs_rows*/) {
    const Box queries = Box::passing(arguments, first);
    fetch_box_terms(tables, queries, head);
    describe_queries(tables, queries, head);
    if (arguments.has_dropout) {
      draw_box_dropout(tables, queries, Box::own(arguments), head);
    }
  }

  ATTNOPS_DEVICE static OwnRow own_row(const Arguments& arguments, int number) {
    return own_pixel<Engine>(arguments, Memory::item().first_head, number);
  }
};

/// Adds the relative bias, and hides what the windows and key_mask do.
template <class Logits>
ATTNOPS_DEVICE void apply_neighborhood(const Arguments& arguments, Shared<GridRow> rows,
                                       Index first_key, Logits& logits) {
  using T = typename Logits::T;
  using Engine = typename Logits::Owner;
  using Box = PixelBox<Engine>;
  const core::View& mask = arguments.problem.key_mask;
  const T* table = arguments.problem.relative_bias.row<T>(0);
  const Box keys = Logits::kKeysAreRows ? Box::own(arguments) : Box::passing(arguments, first_key);
  for_each<Logits::kKeys>([&](int k) {
    const Pixel key = keys.pixel(Logits::key(k));
    bool is_shown = true;
    if (mask) {
      const int64_t offset =
          stored_item<Engine>().batch * mask.batch_strides[0] +
          keys.offset(key, [&](int axis) { return mask.batch_strides[1 + axis]; });
      is_shown = load_global<uint8_t>(mask.first.data + offset) != 0;
    }
    const uint32_t bin = keys.share_of_bin(key);
    for_each<Logits::kQueries>([&](int q) {
      const GridRow row = rows[Logits::query(q)];
      bool sees = is_shown;
      for_each<kAxes>([&](int axis) {
        sees = sees && static_cast<uint32_t>(key.at[axis] - row.first_key[axis]) < row.keys[axis];
      });
      const T bias = load_input<T>(table + (row.bin + bin), sees && table != nullptr);
      logits(q, k) = sees ? logits(q, k) + bias : -INFINITY;
    });
  });
}

}  // namespace attnops::cuda
