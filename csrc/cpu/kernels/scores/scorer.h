#pragma once

#include <span>

#include "cpu/kernels/setup.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// One row of a block.
struct Row {
  int64_t head;
  int64_t query;
};

/// Where a panel's share of the gradients goes. Each is null if it is not wanted.
template <class T>
struct ScoreGradients {
  Matrix<T> query;  // a row per row of the panel
  Matrix<T> key;    // a row per key of the tile
  double* score_weight;
};

/// A score family: scaled scores between a block's rows and a tile's keys, and their gradients.
/// `rows` indexes the block, and `keys` the tile as in products.h.
template <class T>
class Scorer {
 public:
  virtual ~Scorer() = default;
  /// May overwrite `queries`. Both arguments must stay as they are until the next call.
  virtual void load_queries(Matrix<T> queries, std::span<const Row> rows) = 0;
  virtual void load_keys(const Slice& keys, int64_t count) = 0;
  virtual void compute(Range rows, Range keys, Matrix<T> scores) = 0;
  virtual void add_gradients(Range rows, Range keys, Matrix<T> score_gradient,
                             const ScoreGradients<T>& targets) = 0;
};

/// Also scores cosines, as dot products of unit vectors. The gradients are then those of the unit
/// vectors: pass their totals through unnormalize_gradient.
template <class T>
std::unique_ptr<Scorer<T>> make_dot_scorer(const Setup<T>& setup, Lookahead& lookahead);

template <class T>
std::unique_ptr<Scorer<T>> make_additive_scorer(const Setup<T>& setup);

/// Turns the gradients of x / max(norm(x), kMinCosineNorm) into those of the rows x of `inputs`.
template <class T>
void unnormalize_gradient(const Slice& inputs, int64_t rows, int64_t width, Matrix<T> gradient);

}  // namespace attnops::cpu::ATTNOPS_ISA
