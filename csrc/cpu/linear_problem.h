#pragma once

#include <cstdlib>
#include <memory>

#include "core/range.h"
#include "core/view.h"

// The float32 layers around attention, in inference. Every matrix is contiguous.
namespace attnops::cpu {

/// A linear map's weight, in the order that one path's kernel reads it.
struct PackedMatrix {
  struct Release {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  int64_t outputs = 0, inputs = 0;
  /// The narrowest type that holds every weight exactly. Many checkpoints were made in 16 bits.
  core::DType dtype = core::DType::Float32;
  int64_t bytes = 0;
  std::unique_ptr<std::byte, Release> data;
};

enum class Activation : uint8_t { None, Relu, Gelu, GeluTanh, Silu };

struct Affine {
  const PackedMatrix* weight = nullptr;
  const float* bias = nullptr;  // optional, and from the first of the problem's columns on
};

/// out = activation(map(input)) * multiplier(input), in some of the outputs. The last is optional.
struct LinearProblem {
  const float* input;
  int64_t rows;
  core::Range columns;
  Affine map;
  Activation activation;
  Affine multiplier;
  float* out;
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
