#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace attnops::test {

using Sizes = std::vector<int64_t>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr std::array kAllDtypes{c10::kDouble, c10::kFloat, c10::kBFloat16, c10::kHalf};

/// mean_weights is attention_weights with average_heads.
enum class Operator : uint8_t { attention, with_lse, weights, mean_weights, packed };

/// How a tensor lies in memory. Memory between its elements holds NaN, so a stray read shows.
enum class Layout : uint8_t {
  contiguous,
  heads_inside,  ///< Axes -3 and -2 swapped, as after splitting a projection into heads.
  transposed,    ///< The last two axes swapped.
  padded_rows,   ///< Gaps between rows.
  strided,       ///< Gaps between all elements.
  unaligned,     ///< Contiguous, one element past an aligned address.
  expanded,      ///< Stride 0 along the first axis.
  constant,      ///< Stride 0 along every axis, like the gradient of sum().
};

enum class MaskType : uint8_t { none, boolean, floating };

/// Which keys a mask hides. A float mask holds random finite numbers elsewhere.
enum class Hidden : uint8_t {
  nothing,
  scattered,     ///< Three in ten, at random.
  whole_rows,    ///< Scattered, and every key of one row in four.
  leading_keys,  ///< All but the last eighth of the keys.
  off_diagonal,  ///< All outside three diagonal blocks, as for batched graphs.
};

struct Mask {
  MaskType type = MaskType::none;
  Sizes sizes{};
  Hidden hidden = Hidden::scattered;
};

struct Layouts {
  Layout query = Layout::contiguous;
  Layout key = Layout::contiguous;
  Layout value = Layout::contiguous;
  Layout mask = Layout::contiguous;
  Layout parameters = Layout::contiguous;  ///< score_weight, relative_bias and alibi_slopes.
  Layout lengths = Layout::contiguous;
  Layout cotangents = Layout::contiguous;
};

/// The inputs that require a gradient, where they are present and floating.
struct Gradients {
  bool query = true;
  bool key = true;
  bool value = true;
  bool attn_mask = true;
  bool score_weight = true;
  bool relative_bias = true;
};

/// The results of attention_with_lse that the loss depends on.
enum class Loss : uint8_t { output_and_lse, output, lse };

/// One call of an operator as plain data, free of tensors and devices. make_call() fills it with
/// seeded random values.
struct Case {
  std::string name{};
  Operator op = Operator::attention;
  c10::ScalarType dtype = c10::kFloat;

  /// The axes before the last two: the batch axes, then the heads. Only (H) when packed.
  Sizes query_axes{1, 2};
  std::optional<Sizes> key_axes{};    ///< Default: query_axes.
  std::optional<Sizes> value_axes{};  ///< Default: key_axes.
  int64_t queries = 4;                ///< Unused when packed.
  int64_t keys = 6;                   ///< Unused when packed.
  int64_t dim = 8;
  std::optional<int64_t> value_dim{};  ///< Default: dim.
  double magnitude = 1;                ///< The standard deviation of queries and keys.

  Mask mask{};
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<double> scale{};
  bool enable_gqa = false;
  std::string score = "dot";
  bool score_weight_per_head = false;
  std::optional<double> softcap{};
  std::optional<int64_t> window_left{};
  std::optional<int64_t> window_right{};
  bool align_end = false;
  std::optional<Sizes> relative_bias{};  ///< Its shape.
  std::optional<double> alibi_slope{};   ///< Head h gets alibi_slope / (h + 1).
  int64_t query_offset = 0;

  /// The lengths of padded samples or packed sequences. NaN and inf lie beyond them.
  std::optional<Sizes> query_lengths{};
  std::optional<Sizes> key_lengths{};
  int64_t spare_tokens = 0;  ///< Packed: tokens after the last sequence, and slack in max_seqlen.
  c10::ScalarType length_dtype = c10::kLong;
  bool float32_mask = false;        ///< Else a float mask has the query's dtype.
  bool float32_parameters = false;  ///< Likewise score_weight, relative_bias and alibi_slopes.

  Layouts layouts{};
  Gradients gradients{};
  Loss loss = Loss::output_and_lse;
  std::vector<int> threads{2};  ///< The case is run once with each count.
  uint64_t seed = 0;
};

const char* name_of(Operator op);
const char* name_of(Layout layout);

/// The case under another operator or dtype, with that appended to its name.
Case with_operator(Case original, Operator op);
Case with_dtype(Case original, c10::ScalarType dtype);
std::vector<Case> in_all_dtypes(const std::vector<Case>& cases);

/// Prints all that is needed to rebuild the case.
std::ostream& operator<<(std::ostream& out, const Case& c);

/// Names a parameterized test after its case.
struct CaseName {
  template <typename ParamInfo>
  std::string operator()(const ParamInfo& info) const {
    return info.param.name;
  }
};

}  // namespace attnops::test
