#pragma once

#include <memory>

#include "cpu/kernels/engines/lookahead.h"

// The three matrix products of attention, between a panel of rows and a tile X of keys or values.
// Implementations differ in how they hold X.
//
// `keys` is the part of the tile that the panel sees; it starts at a whole vector. Matrices with a
// column per key are indexed from the start of the tile, and hold zeros from keys.end to the end of
// that vector.
namespace attnops::cpu::ATTNOPS_ISA {

/// The most that one product is asked to handle, and what it fetches meanwhile.
struct ProductShape {
  int64_t rows;
  int64_t keys;
  int64_t width;       // of X
  int64_t block_rows;  // all that meet a tile
  Lookahead* lookahead;
  bool keeps_bits = false;  // whether weighted sums must have the same bits for any layout of X
};

/// out[row][key] = alpha * (a[row] . X[key]): the scores, and the gradient of the weights.
template <class T>
class DotProducts {
 public:
  virtual ~DotProducts() = default;
  /// Shows the engine all the rows, and the alpha, that `compute` gets until the next such call.
  /// They must stay as they are until then.
  virtual void load_rows(Matrix<T> /*a*/, int64_t /*rows*/, T /*alpha*/) {}
  /// X must stay as it is until the next load.
  virtual void load(const Slice& x, int64_t keys) = 0;
  /// Fills the last vector up with zeros or with the products of other keys of the tile.
  virtual void compute(Matrix<T> a, int64_t rows, Range keys, T alpha, Matrix<T> out) = 0;
};

/// out[row] += alpha * sum of weights[row][key] * X[key]: the output, and the query's gradient.
template <class T>
class WeightedSums {
 public:
  virtual ~WeightedSums() = default;
  /// X must stay as it is until the next load.
  virtual void load(const Slice& x, int64_t keys) = 0;
  virtual void add(Matrix<T> weights, int64_t rows, Range keys, T alpha, Matrix<T> out) = 0;
};

/// out[key] += alpha * sum of weights[row][key] * b[row]: the gradients of keys and values.
template <class T>
class KeySums {
 public:
  virtual ~KeySums() = default;
  virtual void add(Matrix<T> weights, Matrix<T> b, int64_t rows, Range keys, T alpha,
                   Matrix<T> out) = 0;
};

template <class T>
struct Products {
  std::unique_ptr<DotProducts<T>> (*dot_products)(const ProductShape&);
  std::unique_ptr<WeightedSums<T>> (*weighted_sums)(const ProductShape&);
  std::unique_ptr<KeySums<T>> (*key_sums)(const ProductShape&);
  int64_t panel_rows = 0;  // if the engine needs another number than choose_tiling's
  bool is_int8 = false;
  bool fetches_dense_rows = false;  // of X by itself, so that the lookahead need not
};

template <class Interface, class Implementation>
std::unique_ptr<Interface> create(const ProductShape& shape) {
  return std::make_unique<Implementation>(shape);
}

/// Packs X once for many rows.
template <class T>
Products<T> packed_products();

/// Streams X from its tensor, for the few rows of a decoding step.
template <class T>
Products<T> streaming_products();

/// Rounds both operands to bfloat16 and multiplies them in pairs. Only in the AVX-512 and NEON
/// builds.
Products<float> bfloat16_pair_products();

/// Streams X and multiplies it in pairs. In the same builds. The backward pass keeps its weighted
/// sums in float, since their terms cancel.
Products<float> streaming_pair_products(bool for_backward);

/// Multiplies pairs on Intel's matrix unit. Only in the AVX-512 build.
Products<float> amx_products();

/// Quantizes both operands to 8 bits, for the forward pass alone. A tile that this would spoil goes
/// to the pairs' engine, or else the packed one. Not in the portable build.
Products<float> int8_products(bool falls_back_on_pairs);

}  // namespace attnops::cpu::ATTNOPS_ISA
