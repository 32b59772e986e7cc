#pragma once

#include <cstdint>

#include "core/block_map.h"

// A plan is a user's program as the kernels run it: straight-line steps that turn one pair's score
// into its logit. csrc/program makes it for the sizes and the tensors of one call. No step can fail
// or leave a tensor, whatever the values are, so kernels run it on hidden pairs too.
namespace attnops::core {

/// The dtypes of captured tensors.
enum class Element : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64
};

/// How a value is held. A bool is an Int32 of 0 or 1, and an integer is an Int32 wherever its range
/// is known to fit.
enum class Type : uint8_t { Int32, Int64, Float32, Float64 };

/// What a value depends on, beside the sample and the head: nothing more, the query, the key, the
/// distance between those two, or both of them in any way.
enum class Domain : uint8_t { Head, Row, Column, Diagonal, Pair };

enum class Op : uint8_t {
  Constant,  // the bits of `immediate`
  Batch,
  Head,
  // These three never exceed `immediate`, even in the lanes that fill up a vector.
  Query,
  Key,
  Distance,  // key minus query
  Score,
  Gradient,  // of the logit
  Spread,    // a Row's value, for each of its pairs
  Convert,
  Select,      // (condition, if true, if false)
  Load,        // (base, offset): that many elements on from the address `immediate`
  Sum,         // over the pairs of each Column or Diagonal. To run one pair is to copy it
  Accumulate,  // (base, offset, value): adds to a captured tensor's gradient
  // For every type.
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Add,
  Subtract,
  Multiply,
  Minimum,
  Maximum,
  FloorDivide,
  Remainder,
  Power,
  Abs,
  // For integers.
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  // For floats.
  Divide,
  Floor,
  Sqrt,
  Exp,
  Exp2,
  Log,
  Log2,
  Log1p,
  Tanh,
  Sigmoid,
  Sin,
  Cos,
  RoundToFloat16,
  RoundToBFloat16
};

struct alignas(16) Step {
  Op op = Op::Constant;
  Type type = Type::Int32;          // of the result, or of what Accumulate adds
  Type operand_type = Type::Int32;  // of the operands, or of the offset
  Domain domain = Domain::Head;
  Element element = Element::Float64;  // of the memory that Load and Accumulate address
  /// Whether Accumulate's `immediate` is an address, and not a place in CapturedGradients::sums.
  bool has_own_sums = false;
  /// Where the result is kept, and where the operands are. An absent operand is in slot 0.
  int32_t slot = 0;
  int32_t operands[3] = {};
  int64_t immediate = 0;
};

struct Plan {
  const Step* steps = nullptr;
  int32_t count = 0;
  int32_t slots = 0;
  /// If so, the last step gives it. If not, the score or its gradient stays as it is.
  bool has_result = false;
  bool reads_score = false;
  /// Whether a result can be a fault.
  bool may_fault = false;

  ATTNOPS_HOST_DEVICE explicit operator bool() const { return count > 0; }
};

/// A pair at which an index was out of range, or an integer was divided by 0, gets this NaN as its
/// logit. A mask may still hide it. If none does, the call fails.
constexpr uint32_t kFloatFault = 0x7FD5A3C1;
constexpr uint64_t kDoubleFault = 0x7FFAB47835A3C1E9;

struct Place {
  int64_t batch, head, query, key;
};

/// What the CPU's kernels throw for such a pair.
struct ProgramFault {
  Place place;
};

/// Each part is optional.
struct Programs {
  Plan score;
  /// Gives the logit, or -inf. It runs in the partial blocks alone.
  Plan mask;
  /// From the score and the logit's gradient to the score's, and to the captured tensors'.
  Plan derivative;
  BlockMap blocks;

  ATTNOPS_HOST_DEVICE explicit operator bool() const { return score || blocks; }
};

/// The indices that a tensor has an axis for, so that pairs which differ in one of them never add
/// to the same element of its gradient.
struct Owners {
  bool batch = true;
  bool head = true;
  bool query = true;
};

struct CapturedGradients {
  /// Zeroed. The gradients that any pair may add to, one after another.
  double* sums = nullptr;
  int64_t elements = 0;
  /// On the CPU, a large tensor that has an axis for the query has sums of its own.
  bool has_own_sums = false;
  /// Those that all such tensors have in common. On a GPU, those of all the tensors in `sums`.
  Owners owners;

  ATTNOPS_HOST_DEVICE explicit operator bool() const { return elements > 0 || has_own_sums; }
};

/// create_block_mask's work: to fill `blocks` from the mask, whose score is a float.
struct BlockSurvey {
  Plan mask;
  BlockMap blocks;
  int64_t queries = 0;
  int64_t keys = 0;
};

}  // namespace attnops::core
