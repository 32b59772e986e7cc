#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "attnops/nn/masks.h"

namespace attnops::nn::detail {

/// The limits on lengths and distances, and on the outputs of one prompt.
constexpr int64_t kMaxPositions = int64_t{1} << 20;
constexpr int64_t kMaxBeams = int64_t{1} << 16;

/// A tensor argument, under the name that the caller knows it by.
struct Argument {
  std::string_view name;
  const at::Tensor& tensor;
};

/// The two ways to mark one input's padding. Either may be undefined.
struct Padding {
  Argument lengths;
  Argument mask;
};

Padding source_padding(const SequenceMasks& masks);
Padding target_padding(const SequenceMasks& masks);

/// The dtype that a linear map with this weight gives under the present autocast state.
at::ScalarType projected_dtype(const at::Tensor& weight);

/// Validates a module's options and inputs. A failure throws a c10::Error that names the module,
/// the argument, the rule and the value. On another device than the CPU, a check of a tensor's
/// values is an assertion there, which needs no wait.
class Checks {
 public:
  explicit constexpr Checks(std::string_view module) : module_(module) {}

  template <typename... Parts>
  void require(bool condition, const Parts&... message) const {
    TORCH_CHECK(condition, "attnops::nn::", module_, ": ", message...);
  }

  void positive(std::string_view name, std::optional<int64_t> value) const;
  void within(std::string_view name, std::optional<int64_t> value, int64_t low, int64_t high) const;
  void probability(std::string_view name, double value) const;
  /// For a method with a loop or a state, which a trace would record at one length.
  void untraced(std::string_view method) const;

  void rank(Argument input, int64_t expected, std::string_view shape) const;
  /// `input` is (B, length, width) and can be multiplied with `weight`, whose last size is width.
  void features(Argument input, const at::Tensor& weight,
                std::string_view width = "embed_dim") const;
  /// The same for (tokens, width).
  void packed_features(Argument input, const at::Tensor& weight, std::string_view width) const;
  /// The same for any rank.
  void multipliable(Argument input, const at::Tensor& weight, std::string_view width) const;
  /// `input` is an integer (B, length) on the device of the embedding `table`.
  void tokens(Argument input, const at::Tensor& table) const;
  /// `input` is an integer vector on the device of `other`.
  void indices(Argument input, std::string_view shape, Argument other) const;
  void values_up_to(Argument input, int64_t limit, std::string_view meaning) const;
  /// `counts` is undefined, or holds a length for each sample of `input`.
  void lengths(Argument counts, Argument input) const;
  void padding(const Padding& marks, Argument input) const;
  void same_batch_size(Argument first, Argument second) const;
  void same_length(Argument first, Argument second) const;
  void device(Argument input, at::Device expected, std::string_view owner) const;

 private:
  void integer(Argument input) const;

  std::string_view module_;
};

}  // namespace attnops::nn::detail
