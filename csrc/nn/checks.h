#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string_view>

#include "attnops/nn/layer_options.h"

namespace attnops::nn::detail {

/// A tensor argument, under the name that the caller knows it by.
struct Argument {
  std::string_view name;
  const at::Tensor& tensor;
};

/// Validates a module's options and inputs. A failure throws a c10::Error that names the module,
/// the argument, the rule and the value. Checks that read a tensor's values run on the CPU only,
/// where they cost no synchronisation.
class Checks {
 public:
  explicit constexpr Checks(std::string_view module) : module_(module) {}

  void positive(std::string_view name, int64_t value) const;
  void probability(std::string_view name, double value) const;
  void heads(int64_t embed_dim, int64_t num_heads) const;
  void layer_options(const LayerOptions& options) const;

  /// `input` is (B, length, E) and can be multiplied with `weight`, whose last size is E.
  void features(Argument input, const at::Tensor& weight) const;
  /// `input` is an integer (B, length) on the device of the embedding `table`.
  void tokens(Argument input, const at::Tensor& table) const;
  void tokens_in_vocabulary(Argument input, int64_t vocab_size) const;
  /// `counts` is undefined, or holds a length for each sample of `input`.
  void lengths(Argument counts, Argument input) const;
  void same_batch_size(Argument first, Argument second) const;
  void same_length(Argument first, Argument second) const;

 private:
  void rank(Argument input, int64_t expected, std::string_view shape) const;
  void device(Argument input, at::Device expected, std::string_view owner) const;
  void integer(Argument input) const;
  void values_up_to(Argument input, int64_t limit, std::string_view meaning) const;

  template <typename... Parts>
  void require(bool condition, const Parts&... message) const {
    TORCH_CHECK(condition, "attnops::nn::", module_, ": ", message...);
  }

  std::string_view module_;
};

}  // namespace attnops::nn::detail
