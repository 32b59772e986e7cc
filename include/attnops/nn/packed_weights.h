#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "attnops/export.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

/// Speeds up float32 inference on the CPU. It keeps a second copy of the weights of the attention
/// modules, Transformer layers and models' outputs within `module`, in the order that the kernels
/// read them, and returns that copy's bytes. The module must be in eval mode.
///
/// The results always follow the weights: a write of any kind drops that weight's copy, and so do
/// train(), loading and a to() that changes it. The first write also moves the weight in memory, so
/// a raw pointer or an accessor that was taken before this call must not be used after it.
///
/// `precision` is "float32", which keeps the arithmetic exact; "bfloat16", which narrows the
/// products, attention and the cache; or "int8", which also stores the weights in 8 bits.
ATTNOPS_API int64_t pack_weights(torch::nn::Module& module, std::string_view precision = "float32");

/// The bytes of the copies that are still in use.
ATTNOPS_API int64_t packed_bytes(const torch::nn::Module& module);

/// Reads again the parameters that load_for_inference left out, if any, and keeps their packed
/// copies. train(), to(), pack_weights, saving, loading, cloning and to_torchscript do so too. If
/// the stored values have changed, it throws and changes nothing. No other thread may be running
/// the model.
ATTNOPS_API void restore_weights(const torch::nn::Module& module);

namespace detail {

struct PackedWeights;

struct Matrix {
  at::Tensor weight;  // may be undefined
  bool is_gated = false;
};

struct ATTNOPS_API HoldsPackedWeights {
  virtual ~HoldsPackedWeights() = default;

  /// Those that the module itself multiplies with.
  virtual std::vector<Matrix> matrices() const = 0;
  /// Drops the packed copies, once the parameters are whole.
  void unpack();
  /// The same, unless the matrices have that device and dtype already.
  void unpack_to_move(std::optional<at::Device> device, std::optional<at::ScalarType> dtype);

  std::shared_ptr<PackedWeights> packed_weights;
};

template <typename Derived>
class Packable : public Storable<Derived>, public HoldsPackedWeights {
  using Module = torch::nn::Module;
  friend Derived;
  Packable() = default;

 public:
  void train(bool on = true) override {
    if (on) {
      unpack();
    }
    Module::train(on);
  }
  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override {
    unpack_to_move(device, dtype);
    Storable<Derived>::to(device, dtype, non_blocking);
  }
  void to(at::ScalarType dtype, bool non_blocking = false) override {
    unpack_to_move({}, dtype);
    Storable<Derived>::to(dtype, non_blocking);
  }
  void to(at::Device device, bool non_blocking = false) override {
    unpack_to_move(device, {});
    Storable<Derived>::to(device, non_blocking);
  }
  void load(torch::serialize::InputArchive& archive) override {
    unpack();
    Storable<Derived>::load(archive);
  }
};

}  // namespace detail
}  // namespace attnops::nn
