// AMX multiplies tiles of 16 x 16 pairs. oneDNN writes code for each shape and set of strides that
// it meets, and keeps it for the thread's life. So it only meets whole tiles, and strides that do
// not depend on a call's lengths: about a hundred shapes for each head size.
#include "cpu/aten_runtime.h"
#include "cpu/kernels/engines/pair_products.h"
#include "cpu/schedule.h"

namespace attnops::cpu::ATTNOPS_ISA {
namespace {

constexpr int64_t kTile = 16;
constexpr int64_t kPanelRows = 64;

class TileMultiplier {
 public:
  explicit TileMultiplier(const ProductShape& shape) : lookahead_(*shape.lookahead) {}
  TileMultiplier(const TileMultiplier&) = delete;
  TileMultiplier& operator=(const TileMultiplier&) = delete;
  ~TileMultiplier() { release_onednn_tiles(); }

  /// Reads A's rows up to a whole tile. Every row takes the same steps, so a logit's bits do not
  /// depend on its panel.
  void operator()(Product<float> product, int64_t rows, int64_t width) {
    const int64_t depth = width == 0 ? 0 : core::round_down(product.depth, kTile);
    if (depth > 0) {
      multiply_whole_tiles(product, rows, width, depth);
      product.a += depth * product.a_depth_stride;
      product.b += depth * product.b_stride;
      product.depth -= depth;
      product.accumulate = true;
    }
    if (product.depth > 0 || depth == 0) {
      multiply<PairStep, float>(product, rows, width, lookahead_);
    }
  }

 private:
  void multiply_whole_tiles(const Product<float>& product, int64_t rows, int64_t width,
                            int64_t depth) {
    const bool has_row_per_key = product.a_depth_stride != 1;
    if (sums_.data == nullptr) {
      // B's rows are as long as C's can be.
      sums_ = Scratch<float>(has_row_per_key ? kMostTileKeys : kPanelRows, product.b_stride);
      a_ = Scratch<float>(has_row_per_key ? kMostTileKeys : 0, pairs(kPanelRows));
    }
    if (has_row_per_key) {
      read_transposed<float>(
          Matrix<float>{const_cast<float*>(product.a), product.a_depth_stride}.slice(), depth, rows,
          a_);
    }
    multiply_tiles({.rows = core::round_up(rows, kTile),
                    .columns = core::round_up(width, kTile),
                    .depth = depth,
                    .a = has_row_per_key ? a_.data : product.a,
                    .a_stride = has_row_per_key ? a_.stride : product.a_row_stride,
                    .b = product.b,
                    .b_stride = product.b_stride,
                    .c = sums_.data,
                    .c_stride = sums_.stride});
    const Vec<float> alpha = splat(product.alpha);
    for (int64_t row = 0; row < rows; ++row) {
      lookahead_.fetch(width);
      const float* sums = sums_[row];
      float* c = product.c[row];
      for (int64_t column = 0; column < width; column += kWidth) {
        store(c + column, multiply_add(load(sums + column), alpha,
                                       product.accumulate ? load(c + column) : Floats{}));
      }
    }
  }

  Lookahead& lookahead_;
  Scratch<float> a_, sums_;
};

template <class Interface, class Implementation>
std::unique_ptr<Interface> create_at_full_size(const ProductShape& shape) {
  ProductShape full = shape;
  full.rows = kPanelRows;
  full.keys = kMostTileKeys;
  return create<Interface, Implementation>(full);
}

}  // namespace

void multiply_tiles(const PairProduct& product) {
#ifdef __AVX512BF16__
  multiply_with_onednn(product);
#else
  // The build that tests these kernels on any CPU.
  Lookahead nothing;
  multiply<PairStep, float>({product.a,
                             product.a_stride,
                             1,
                             product.b,
                             product.b_stride,
                             product.depth,
                             {product.c, product.c_stride},
                             1,
                             false},
                            product.rows, product.columns, nothing);
#endif
}

Products<float> amx_products() {
  return {create_at_full_size<DotProducts<float>, PairDotProducts<TileMultiplier>>,
          create_at_full_size<WeightedSums<float>, PairWeightedSums<TileMultiplier>>,
          create_at_full_size<KeySums<float>, PairKeySums<TileMultiplier>>, kPanelRows};
}

}  // namespace attnops::cpu::ATTNOPS_ISA
