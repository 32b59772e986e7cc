#pragma once

#include "core/range.h"
#include "core/view.h"
#include "cpu/weight_memory.h"

// The layers around attention, on float32 rows. A matrix that is no Slice is contiguous.
namespace attnops::cpu {

/// What a weight is rounded to. With either narrow one, a path that has a bfloat16 dot product
/// rounds the inputs to bfloat16 too. Sums are always float32.
enum class Precision : uint8_t { Float32, BFloat16, Int8 };

/// With Int8, each output's weights have a scale for every this many inputs.
constexpr int64_t kInputsPerScale = 64;

enum class Storage : uint8_t { Float32, BFloat16, Float16, Int8, BFloat16Pairs, Int8Pairs };

/// A linear map's weight, in the order that one path's kernel reads it.
struct PackedMatrix {
  int64_t outputs = 0, inputs = 0;
  /// With Precision::Float32, the narrowest type that holds every weight exactly. Many checkpoints
  /// were made in 16 bits.
  Storage storage = Storage::Float32;
  /// False if Int8 was asked of a weight that is NaN or infinite. The data is then of no use.
  bool is_valid = true;
  int64_t bytes = 0;
  WeightMemory data;
};

enum class Activation : uint8_t { None, Relu, Gelu, GeluTanh, Silu };

struct Affine {
  const PackedMatrix* packed = nullptr;
  core::Slice weight;           // (outputs, inputs), and read only where nothing is packed
  const float* bias = nullptr;  // optional, and from the first of the problem's columns on

  bool is_set() const { return packed != nullptr || weight.data != nullptr; }
};

/// out = activation(map(input)) * multiplier(input), in some of the outputs. The last is optional.
struct LinearProblem {
  core::Slice input;
  int64_t rows = 0, inputs = 0;
  core::Range columns;
  Affine map;
  Activation activation = Activation::None;
  Affine multiplier;
  float* out = nullptr;
  bool adds_to_out = false;
};

/// RMSNorm of each row, or LayerNorm if it `is_centred`.
struct NormProblem {
  const float* input;
  int64_t rows, width;
  bool is_centred;
  float eps;
  const float* weight;
  const float* bias;  // optional
  float* out;
};

}  // namespace attnops::cpu
