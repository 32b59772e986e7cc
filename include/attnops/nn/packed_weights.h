#pragma once

#include <torch/nn/cloneable.h>

#include <cstdint>
#include <memory>

#include "attnops/export.h"

namespace attnops::nn {

/// Speeds up float32 inference on the CPU. It keeps a second copy of the weights of the attention
/// modules, Transformer layers and models' outputs within `module`, in the order that the kernels
/// read them, and returns that copy's bytes. The module must be in eval mode.
///
/// train(), to(), loading, a call that records a weight's gradient and any write that raises its
/// version drop the copy. Pack again after any other write, as through data() or data_ptr().
ATTNOPS_API int64_t pack_weights(torch::nn::Module& module);

/// The bytes of the copies that are still in use.
ATTNOPS_API int64_t packed_bytes(const torch::nn::Module& module);

namespace detail {

class PackedWeights;

struct HoldsPackedWeights {
  std::shared_ptr<PackedWeights> packed_weights;
};

template <typename Derived>
class Packable : public torch::nn::Cloneable<Derived>, public HoldsPackedWeights {
  using Module = torch::nn::Module;
  friend Derived;
  Packable() = default;

 public:
  void train(bool on = true) override {
    if (on) {
      packed_weights.reset();
    }
    Module::train(on);
  }
  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override {
    packed_weights.reset();
    Module::to(device, dtype, non_blocking);
  }
  void to(at::ScalarType dtype, bool non_blocking = false) override {
    packed_weights.reset();
    Module::to(dtype, non_blocking);
  }
  void to(at::Device device, bool non_blocking = false) override {
    packed_weights.reset();
    Module::to(device, non_blocking);
  }
  void load(torch::serialize::InputArchive& archive) override {
    packed_weights.reset();
    Module::load(archive);
  }
};

}  // namespace detail
}  // namespace attnops::nn
