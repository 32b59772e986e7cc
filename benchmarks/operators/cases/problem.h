#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace attnops::bench {

enum class Dtype : uint8_t { Float32, BFloat16, Float16, Float64 };
enum class Mode : uint8_t { Forward, Train };
/// The order of the axes in memory.
enum class Layout : uint8_t {
  Bhld,
  Blhd,    ///< what modules produce
  Lbhd,    ///< the same without batch_first
  Bhds,    ///< the keys alone are transposed, as in some caches
  Sliced,  ///< Bhld, cut from longer and wider tensors
};
enum class Operator : uint8_t { Attention, Packed, Weights, AveragedWeights, Merge };
enum class Score : uint8_t { Dot, Cosine, Additive };
enum class Mask : uint8_t {
  None,
  Padding,         ///< bool (B, 1, 1, S): samples keep from half of their keys to all of them
  Random,          ///< bool (L, S): each pair is visible with probability 1/2
  BlockDiagonal,   ///< bool (L, S): 8 equal blocks
  Learned,         ///< float (1, H, L, S), with a gradient in training
  Bias,            ///< float (L, S), with none
  TransposedBias,  ///< the same, stored as (S, L)
  Rows,            ///< bool (B, 1, L, 1): samples keep from half of their queries to all of them
  PerSample,       ///< bool (B, 1, L, S): as Random
};

std::string name_of(Dtype dtype);
std::string name_of(Mode mode);
std::string name_of(Layout layout);
std::string name_of(Score score);
std::string name_of(Mask mask);

struct Shape {
  int64_t batch;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t head_size;
};

/// One call of an operator. Merge joins two results of shape (B, H, L, D).
struct Problem {
  Shape shape;
  Operator op = Operator::Attention;
  std::optional<int64_t> key_heads{};
  Score score = Score::Dot;
  Mask mask = Mask::None;
  bool causal = false;
  bool align_end = false;
  std::optional<int64_t> window{};  ///< keys seen on each side
  double dropout = 0;
  std::optional<double> softcap{};
  std::optional<int64_t> relative_reach{};  ///< R of a learned (H, 2R+1) bias
  bool alibi = false;
  /// Empty, or each sample's count of both queries and keys. Needs L = S and no mask.
  std::vector<int64_t> lengths{};
  /// Lets native call its operator once per sequence, instead of once on the padded batch.
  bool native_may_loop = false;

  int64_t key_head_count() const { return key_heads.value_or(shape.heads); }
  int64_t first_query_position() const { return align_end ? shape.keys - shape.queries : 0; }
  bool has_float_mask() const {
    return mask == Mask::Learned || mask == Mask::Bias || mask == Mask::TransposedBias;
  }
  bool has_mask_per_sample() const {
    return mask == Mask::Padding || mask == Mask::Rows || mask == Mask::PerSample;
  }
  bool is_banded() const { return causal || window.has_value(); }
  bool returns_weights() const {
    return op == Operator::Weights || op == Operator::AveragedWeights;
  }
};

/// How a problem is run.
struct Setup {
  Dtype dtype;
  Mode mode;
  Layout layout;
};

/// `count` lengths in equal steps from `shortest` to `longest`.
std::vector<int64_t> spread_lengths(int64_t count, int64_t shortest, int64_t longest);

/// The query-key pairs of one head, over the whole batch, that lengths and the band leave visible.
double pairs_in_band(const Problem& problem);

/// Useful floating-point operations per visible pair and head. Any score counts as a dot product.
double flops_per_pair(const Problem& problem, Mode mode);

// Sizes are doubles, since the products of a shape that is to be refused can overflow an integer.

/// The elements of a (B, H, L, S) tensor.
double score_count(const Problem& problem);
int element_bytes(Dtype dtype);
/// A generous bound on the inputs, results and gradients, and on the temporaries that make them.
double tensor_bytes(const Problem& problem, Dtype dtype);

}  // namespace attnops::bench
