#include "ops/layers/packed_weight.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "attnops/layers.h"
#include "ops/common/check.h"
#include "ops/layers/plain_floats.h"

namespace attnops::ops::layers {
namespace {

/// The context of a packed tensor's storage. Saving or cloning that tensor leaves it behind, so no
/// stored file ever holds a layout that depends on the CPU.
struct Carried {
  std::mutex mutex;
  std::shared_ptr<const PackedWeight> copy;

  static void release(void* context) { delete static_cast<Carried*>(context); }
};

std::shared_ptr<const PackedWeight> packed_copy(const at::Tensor& weight, cpu::Precision precision,
                                                int64_t parts) {
  if (!are_plain_floats(weight) || !weight.is_contiguous() || weight.numel() == 0) {
    return nullptr;
  }
  auto copy = std::make_shared<PackedWeight>(PackedWeight{torch_internals::WriteWatch::of(weight),
                                                          weight.storage_offset(),
                                                          cpu::current_path().kernels,
                                                          {}});
  if (!copy->watch) {
    return nullptr;
  }
  const int64_t rows = weight.size(0) / parts;
  for (int64_t part = 0; part < parts; ++part) {
    copy->parts.push_back(
        copy->kernels->pack_matrix(weight.const_data_ptr<float>() + part * rows * weight.size(1),
                                   rows, weight.size(1), precision));
    ATTNOPS_CHECK("pack_weight", copy->parts.back().is_valid,
                  R"(precision "int8" needs finite weights, got NaN or infinity in weight)");
  }
  return copy;
}

}  // namespace

std::shared_ptr<const PackedWeight> PackedWeight::of(const at::Tensor& packed) {
  if (!packed.defined() || !torch_internals::is_plain_cpu_tensor(packed)) {
    return nullptr;
  }
  auto* carried = packed.storage().data_ptr().cast_context<Carried>(Carried::release);
  if (carried == nullptr) {
    return nullptr;
  }
  const std::scoped_lock lock(carried->mutex);
  if (carried->copy && carried->copy->watch->saw_a_write()) {
    carried->copy.reset();
  }
  return carried->copy;
}

std::optional<int64_t> PackedWeight::first_row_of(const at::Tensor& weight) const {
  const int64_t inputs = parts[0].inputs;
  const int64_t offset = weight.storage_offset() - storage_offset;
  const bool is_run = watch->is_watching(weight) && weight.dim() == 2 && weight.size(1) == inputs &&
                      weight.is_contiguous() && offset >= 0 && offset % inputs == 0 &&
                      offset / inputs + weight.size(0) <= std::ssize(parts) * parts[0].outputs;
  return is_run ? std::optional(offset / inputs) : std::nullopt;
}

std::optional<cpu::Precision> precision_named(std::string_view name) {
  constexpr std::array<std::string_view, 3> kNames{"float32", "bfloat16", "int8"};
  const auto index = std::ranges::find(kNames, name) - kNames.begin();
  return index < std::ssize(kNames) ? std::optional(static_cast<cpu::Precision>(index))
                                    : std::nullopt;
}

}  // namespace attnops::ops::layers

namespace attnops {

at::Tensor pack_weight(const at::Tensor& weight, std::string_view precision, bool gated) {
  using ops::layers::Carried;
  const std::optional<cpu::Precision> wanted = ops::layers::precision_named(precision);
  ATTNOPS_CHECK("pack_weight", wanted,
                R"(precision must be "float32", "bfloat16" or "int8", got "{}")", precision);
  ATTNOPS_CHECK("pack_weight", weight.defined() && weight.dim() == 2,
                "weight must have 2 axes (outputs, inputs), got {}", ops::value_text(weight));
  ATTNOPS_CHECK("pack_weight", !gated || weight.size(0) % 2 == 0,
                "weight must have an even number of rows when gated, got {}",
                ops::shape_text(weight));
  auto carried = std::make_unique<Carried>();
  carried->copy = ops::layers::packed_copy(weight, *wanted, gated ? 2 : 1);
  // TorchScript keeps only one of several constants that are equal, so no two have one shape.
  static std::atomic<int64_t> made;
  return at::for_blob(nullptr, {0, ++made})
      .context(carried.release(), Carried::release)
      .options(at::kByte)
      .target_device(at::kCPU)
      .make_tensor();
}

int64_t packed_size(const at::Tensor& packed) {
  const auto copy = ops::layers::PackedWeight::of(packed);
  return copy ? std::ssize(copy->parts) * copy->parts[0].bytes : 0;
}

}  // namespace attnops
