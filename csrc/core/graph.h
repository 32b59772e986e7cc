#pragma once

#include "core/dropout.h"
#include "core/problem.h"

// Attention over the edges of a graph. Both devices group the edges by query, and keep a few
// numbers for each edge and head in that order. An edge's place in it is its position.
namespace attnops::core {

/// The first three are those of Score.
enum class EdgeScore : uint8_t { Dot, Cosine, Additive, Leaky };

/// Nodes and edges are numbered in 32 bits, with one number to spare for the end of a list.
constexpr int64_t kMaxGraphSize = INT32_MAX - 1;

/// A row is a node or an edge. edge_bias has one head, and a column for each of the query's heads.
struct GraphTensors {
  View query, key, value, edge_bias, edge_key, edge_value;
};

struct GraphProblem {
  int64_t queries = 0;  // N
  int64_t keys = 0;     // M
  int64_t edges = 0;    // E
  int64_t heads = 0, key_heads = 0, value_heads = 0;
  int64_t depth = 0, value_depth = 0;
  GraphTensors inputs;
  Lengths key_of_edge, query_of_edge;

  EdgeScore score = EdgeScore::Dot;
  double scale = 1;
  double softcap = 0;  // 0 for none
  double negative_slope = 0;
  HeadTable score_weight;
  double dropout_p = 0;
  const int64_t* seed = nullptr;

  /// The result is then the weights, shaped as edge_bias.
  bool is_weights = false;
  /// The forward pass's result, or in the backward pass its gradient.
  View out;
  /// (E, Hq) by position, in the accumulation type: what the forward pass leaves for the backward
  /// pass. It is each softmax weight, negated where dropout has taken it.
  Slice weights;

  ATTNOPS_HOST_DEVICE DType dtype() const { return inputs.query.first.dtype; }
  ATTNOPS_HOST_DEVICE bool has_score_weight() const { return score >= EdgeScore::Additive; }
};

/// Each is optional. edge_bias is in the accumulation type.
struct GraphGradients : GraphTensors {
  double* score_weight = nullptr;  // (Hq, D), zeroed
};

/// An edge as one of its ends sees it. Grouped by key, `edge` is the edge's position.
struct alignas(8) Link {
  int32_t other_node, edge;
};

/// Node n has the links from starts[n] to starts[n + 1], in their original order.
struct EdgeGroups {
  const int32_t* starts = nullptr;
  const Link* links = nullptr;
  int64_t nodes = 0;
};

constexpr int kHeadsPerDraw = 8;

/// Dropout's 16 bits for each of 8 heads of an edge, from head 8 * run on.
struct EdgeDraw {
  ATTNOPS_HOST_DEVICE EdgeDraw(uint64_t seed, uint64_t edge, uint64_t run)
      : words{run, edge, 0, 0} {
    philox(words, seed, ScalarProduct{});
  }
  ATTNOPS_HOST_DEVICE int32_t operator[](int64_t head) const {
    return static_cast<uint16_t>(words[head % kHeadsPerDraw / 2] >> (head % 2 * 16));
  }

  uint64_t words[4];
};

}  // namespace attnops::core
