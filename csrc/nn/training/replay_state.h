#pragma once

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>

#include <mutex>

// The state outside a layer that decides its results, read and set for one device.
namespace attnops::nn::detail {

struct AutocastState {
  static AutocastState of(at::Device device) {
    const at::DeviceType type = device.type();
    return {type, at::autocast::is_autocast_enabled(type), at::autocast::get_autocast_dtype(type)};
  }

  void set() const {
    at::autocast::set_autocast_enabled(device, is_enabled);
    at::autocast::set_autocast_dtype(device, dtype);
  }

  at::DeviceType device;
  bool is_enabled;
  at::ScalarType dtype;
};

/// Of the device's default generator, from which all dropout draws.
struct RandomState {
  static RandomState of(at::Device device) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    return {generator, generator.get_state()};
  }

  void set() const {
    at::Generator shared = generator;
    const std::scoped_lock lock(shared.mutex());
    shared.set_state(bytes);
  }

  at::Generator generator;
  at::Tensor bytes;
};

}  // namespace attnops::nn::detail
