#pragma once

#include "cpu/kernels/tiles/logit_tiles.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// The random bits of each key of several runs.
inline void fill_dropout_bits(uint64_t seed, const core::DropoutRow& row, Range runs,
                              int32_t* bits) {
#ifdef __AVX2__
  // A run's four counters, side by side.
  using Word = VectorType<uint64_t, 32>::Type;
  const auto product = [](Word word, uint32_t factor) {
    return std::bit_cast<Word>(
        _mm256_mul_epu32(std::bit_cast<__m256i>(word), _mm256_set1_epi64x(factor)));
  };
  // The low two 16-bit halves of each 64-bit lane become its two 32-bit halves.
  const __m256i spread = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, -1, -1, 2, 3, -1, -1, 8, 9, -1, -1, 10, 11, -1, -1));
  for (int64_t run = runs.begin; run < runs.end; ++run) {
    Word words[4] = {Word{0, 1, 2, 3} + static_cast<uint64_t>(run * core::kCountersPerRun),
                     Word{} + row.query, Word{} + row.head, Word{} + row.batch};
    core::philox(words, seed, product);
    for (const Word word : words) {
      const __m256i eight = _mm256_shuffle_epi8(std::bit_cast<__m256i>(word), spread);
      std::memcpy(bits, &eight, sizeof eight);
      bits += 8;
    }
  }
#else
  for (int64_t run = runs.begin; run < runs.end; ++run, bits += core::kDropoutRun) {
    core::for_each_draw(seed, row, run, [&](int n, int32_t drawn) { bits[n] = drawn; });
  }
#endif
}

/// Applies the dropout mask to rows of panels. The gain of the kept weights is left to the caller.
template <class T>
class DropoutRows {
 public:
  explicit DropoutRows(const Setup<T>& setup) {
    if (setup.problem.dropout_p > 0) {
      seed_ = *setup.problem.seed;
      threshold_ = static_cast<T>(core::dropout_threshold(setup.problem.dropout_p));
      gain_ = static_cast<T>(core::dropout_gain(setup.problem.dropout_p));
      bits_ = Scratch<int32_t>(1, setup.tiling.tile_keys);
      clear<int32_t>(bits_, 1);
    }
  }

  explicit operator bool() const { return bits_.data != nullptr; }
  T gain() const { return gain_; }

  /// Draws the mask of one row of the block, for `keys` of the current tile.
  void draw(const LogitTiles<T>& tiles, int64_t block_row, Range keys) {
    const Row& row = tiles.row(block_row);
    if (tiles.patch()) {
      draw_in_patch(*tiles.patch(), row, tiles.tile());
      return;
    }
    const Range runs{keys.begin / core::kDropoutRun, core::ceil_div(keys.end, core::kDropoutRun)};
    fill_dropout_bits(seed_,
                      {static_cast<uint64_t>(row.query), static_cast<uint64_t>(row.head),
                       static_cast<uint64_t>(tiles.block().batch)},
                      runs.shifted(tiles.tile().begin / core::kDropoutRun),
                      bits_.data + runs.begin * core::kDropoutRun);
  }

  /// Zeroes what the last draw dropped.
  void apply(T* values, Range keys) const {
    const int32_t* bits = bits_.data;
    const T threshold = threshold_;
    for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
      typename VectorType<int32_t, kLanes<T> * sizeof(int32_t)>::Type drawn;
      std::memcpy(&drawn, bits + key, sizeof drawn);
      store(values + key,
            __builtin_convertvector(drawn, Vec<T>) < threshold ? Vec<T>{} : load(values + key));
    }
  }

 private:
  /// The bits go by the pixels' numbers. Those of hidden keys keep whatever they were.
  void draw_in_patch(const PatchRows& rows, const Row& row, Range tile) {
    const PatchRows::Query& query = rows.query(row.query);
    const core::Point<core::kGridAxes> point = rows.point_of(query.place, query.along);
    const core::DropoutRow coordinates{static_cast<uint64_t>(rows.pixel_of(point)),
                                       static_cast<uint64_t>(row.head),
                                       static_cast<uint64_t>(rows.patch().sample)};
    const int64_t key_step = rows.patch().keys_across();
    const int64_t pixel_step = rows.pixel_step();
    int64_t run = -1;
    int32_t drawn[core::kDropoutRun];
    rows.for_each_line(rows.section_seen_by(point), query.keys.within(tile),
                       [&](int64_t key, const core::Point<core::kGridAxes>& first, int64_t count) {
                         for (int64_t pixel = rows.pixel_of(first); count > 0;
                              --count, key += key_step, pixel += pixel_step) {
                           if (pixel / core::kDropoutRun != run) {
                             run = pixel / core::kDropoutRun;
                             fill_dropout_bits(seed_, coordinates, {run, run + 1}, drawn);
                           }
                           bits_.data[key - tile.begin] = drawn[pixel % core::kDropoutRun];
                         }
                       });
  }

  uint64_t seed_ = 0;
  T threshold_ = 0;
  T gain_ = 1;
  Scratch<int32_t> bits_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
