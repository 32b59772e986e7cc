#pragma once

#include <type_traits>

#include "cuda/device.h"

// What the launch plan hands to the attention kernels. T is the accumulation type.
namespace attnops::cuda {

/// How to read the rows of an input.
struct Operand {
  int64_t head_bytes = 0;
  int64_t row_bytes = 0;
  int64_t column_bytes = 0;
  int32_t width = 0;
  core::DType dtype = core::DType::Float32;
  /// Whether each row is a whole number of aligned 16-byte packets.
  bool is_aligned = false;
  int64_t axis_bytes[core::kGridAxes] = {};  // of a grid
};

/// A tile on a grid. Its sides are powers of two, so a row's bits give its place.
struct BoxShape {
  int32_t bits[core::kGridAxes] = {};
};

/// Without a cap or a bias, logits stay unscaled scores and the scale joins the exponent's factor.
/// The saved maxima are in the same unit.
template <class T>
struct Constants {
  T scale;
  T logit_unit;       // the scale or 1
  T exponent_factor;  // weight = 2^((logit - max) * exponent_factor) / sum
  T softcap, inverse_softcap;
  T dropout_gain;
};

/// What the backward pass needs of a row: weight = 2^((logit - shift) * exponent_factor -
/// log2_sum), and d logit = weight * (d weight - baseline). baseline_error is the usual size of
/// what a 16-bit output's rounding adds to the baseline.
template <class T>
struct alignas(16) RowTerms {
  T shift, log2_sum, baseline, baseline_error;
};

/// One launch of the query-gradient kernel. Its tiles are indexed by (row tile, head, batch axes
/// from the last), and tiles that differ only in shared axes add to the same part of a bias's
/// gradient. So each sharer in a wave has a copy of that gradient, and waves run in turn.
struct Wave {
  static constexpr int kRowTileAxis = 0;
  static constexpr int kHeadAxis = 1;

  int axes = 0;
  int64_t sizes[core::kMaxBatchAxes + 2] = {};
  bool is_shared[core::kMaxBatchAxes + 2] = {};
  int64_t owners = 1;  // the product of the other axes
  int64_t first_sharer = 0;
  int64_t sharers = 1;

  /// In the accumulation type, and null where not wanted. A copy of a table has a row for each
  /// head, and serves one block or the blocks of different heads.
  void* mask_copies = nullptr;
  void* relative_bias_copies = nullptr;
  void* score_weight_copies = nullptr;
  /// Of core::CapturedGradients::sums, one for each sharer.
  double* captured_copies = nullptr;

  ATTNOPS_HOST_DEVICE bool has_bias_gradients() const {
    return mask_copies != nullptr || relative_bias_copies != nullptr;
  }
};

/// Whether the dense mask shows any pair of a block's own rows and a region of passing ones. There
/// is a row of bytes for each block, in whole words.
struct ShownRegions {
  static constexpr int kSize = 32;
  static constexpr int kPerWord = 8;

  core::View regions;
  /// Whether the mask is broadcast along the passing rows, so that one word stands for them all.
  bool repeats = false;
};

/// The keys for which one block writes attention_weights' result, in tiles of `columns`.
ATTNOPS_HOST_DEVICE constexpr int weights_run(const core::Results& results, int columns) {
  return results.average_heads ? columns : 512;
}

/// With at most this many keys, a row's baseline is worth correcting: see BaselineKernel.
constexpr int64_t kFewKeys = 128;

struct Arguments {
  core::Problem problem;
  core::Results results;
  core::Gradients gradients;
  Operand query, key, value, out_gradient;

  Constants<float> float_constants{};
  Constants<double> double_constants{};
  int32_t dropout_threshold = 0;
  bool has_dropout = false;
  bool has_softcap = false;
  bool scales_scores = false;
  /// Whether even the tiles that every row sees whole need their rows' details.
  bool checks_every_tile = false;
  /// Whether such tiles take no option at all, and come from aligned rows.
  bool has_plain_tiles = false;
  /// For attention_weights, which has no other baselines, and for the gradients of parameters.
  bool corrects_every_baseline = false;
  /// One float column, if the query-gradient kernel is to mark the rows whose baseline_error could
  /// spoil their gradients. With `redoes_doubts`, blocks that have no such row end at once.
  core::View doubts;
  bool redoes_doubts = false;

  /// Four columns, a RowTerms for each row.
  core::View terms;
  /// Where the keys are split, each split's unnormalized sums and its two columns of state.
  core::View split_sums, split_states;
  int32_t splits = 1;
  /// This many consecutive heads share the forward pass's tiles, as rows (query, head).
  int32_t heads_per_tile = 1;
  int64_t row_tiles = 0;  // of queries, or in the key-gradient kernel of keys
  int32_t slices = 1;     // of the result's columns
  Wave wave;
  ShownRegions shown;
  BoxShape own_box, passing_box;
  bool owns_keys = false;

  template <class T>
  ATTNOPS_HOST_DEVICE const Constants<T>& constants() const {
    if constexpr (std::is_same_v<T, float>) {
      return float_constants;
    } else {
      return double_constants;
    }
  }
};

/// A compiled kernel. A block computes up to `rows` rows and `slice` columns of the result, and
/// passes tiles of `columns` rows by them.
struct TiledKernel {
  int rows = 0;
  int columns = 0;
  int slice = 0;
  int shared_bytes = 0;  // with no bias gradients
  void (*launch)(const Device&, int64_t blocks, const Arguments&) = nullptr;
};

/// Kernels that round the logits alike, so that a backward pass rebuilds the forward's weights.
struct KernelSet {
  TiledKernel forward, forward_of_few_rows, query_gradient, key_gradient, baselines;
  TiledKernel weights;  // not for grids
  /// Whether a row's weights are not rounded to 16 bits, which would swamp its baseline's error.
  bool is_precise = false;
};

constexpr int64_t kMaxTensorCoreHeadSize = 256;

/// For 16-bit dot products on sm_80 and later, with both head sizes at most that number.
KernelSet tensor_core_kernels_64();
KernelSet tensor_core_kernels_128();
KernelSet tensor_core_kernels_256();

inline KernelSet tensor_core_kernels(int64_t head_size) {
  if (head_size > 128) {
    return tensor_core_kernels_256();
  }
  return head_size > 64 ? tensor_core_kernels_128() : tensor_core_kernels_64();
}

/// The same for float32. Heads wider than 64 need more shared memory than sm_86 and sm_89 have.
constexpr int64_t max_tf32_head_size(const Limits& limits) {
  return limits.shared_bytes >= 128 << 10 ? 128 : 64;
}
KernelSet tf32_kernels(int64_t head_size);

/// For any problem with that accumulation type.
KernelSet general_float_kernels();
KernelSet general_double_kernels();

/// For flex_attention.
KernelSet program_kernels(core::DType dtype);

/// The same for grids. Their heads are small, so one size serves them on tensor cores.
constexpr int64_t kMaxTensorCoreGridHeadSize = 64;
KernelSet tensor_core_grid_kernels();
KernelSet general_float_grid_kernels();
KernelSet general_double_grid_kernels();

}  // namespace attnops::cuda
