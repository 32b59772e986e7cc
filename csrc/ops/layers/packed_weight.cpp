#include "ops/layers/packed_weight.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "attnops/layers.h"
#include "ops/common/check.h"
#include "ops/layers/plain_floats.h"
#include "torch_internals/absent_memory.h"

namespace attnops::ops::layers {
namespace {

/// The context of a packed tensor's storage. Saving or cloning that tensor leaves it behind, so no
/// stored file ever holds a layout that depends on the CPU.
struct Carried {
  std::mutex mutex;
  std::shared_ptr<PackedWeight> copy;

  static void release(void* context) { delete static_cast<Carried*>(context); }
  /// Null if it is any other tensor.
  static Carried* by(const at::Tensor& packed) {
    return packed.storage().data_ptr().cast_context<Carried>(release);
  }
};

cpu::Precision checked_precision(std::string_view name) {
  const std::optional<cpu::Precision> precision = precision_named(name);
  ATTNOPS_CHECK("pack_weight", precision,
                R"(precision must be "float32", "bfloat16" or "int8", got "{}")", name);
  return *precision;
}

/// It is yet to be told which weight it is a copy of.
std::shared_ptr<PackedWeight> packed_copy(const at::Tensor& values, cpu::Precision precision,
                                          bool gated) {
  auto copy = std::make_shared<PackedWeight>();
  copy->kernels = cpu::current_path().kernels;
  const int64_t parts = gated ? 2 : 1;
  const int64_t rows = values.size(0) / parts;
  for (int64_t part = 0; part < parts; ++part) {
    copy->parts.push_back(
        copy->kernels->pack_matrix(values.const_data_ptr<float>() + part * rows * values.size(1),
                                   rows, values.size(1), precision));
    ATTNOPS_CHECK("pack_weight", copy->parts.back().is_valid,
                  R"(precision "int8" needs finite weights, got NaN or infinity in weight)");
  }
  return copy;
}

at::Tensor carrying(std::shared_ptr<PackedWeight> copy) {
  auto carried = std::make_unique<Carried>();
  carried->copy = std::move(copy);
  // TorchScript keeps only one of several constants that are equal, so no two have one shape.
  static std::atomic<int64_t> made;
  return at::for_blob(nullptr, {0, ++made})
      .context(carried.release(), Carried::release)
      .options(at::kByte)
      .target_device(at::kCPU)
      .make_tensor();
}

}  // namespace

std::shared_ptr<const PackedWeight> PackedWeight::of(const at::Tensor& packed) {
  if (!packed.defined() || !torch_internals::is_plain_cpu_tensor(packed)) {
    return nullptr;
  }
  Carried* carried = Carried::by(packed);
  if (carried == nullptr) {
    return nullptr;
  }
  const std::scoped_lock lock(carried->mutex);
  if (carried->copy && carried->copy->watch && carried->copy->watch->saw_a_write()) {
    carried->copy.reset();
  }
  return carried->copy;
}

std::optional<int64_t> PackedWeight::first_row_of(const at::Tensor& weight) const {
  const int64_t inputs = parts[0].inputs;
  const int64_t offset = weight.storage_offset() - storage_offset;
  const bool is_same_memory =
      watch ? watch->is_watching(weight) : torch_internals::has_storage(weight, unwatched);
  const bool is_run = is_same_memory && weight.dim() == 2 && weight.size(1) == inputs &&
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

bool can_pack(const at::Tensor& weight) {
  return are_plain_floats(weight) && weight.is_contiguous() && weight.numel() > 0;
}

at::Tensor pack_unwatched(const at::Tensor& weight, const at::Tensor& values,
                          std::string_view precision, bool gated) {
  const cpu::Precision wanted = checked_precision(precision);
  if (!can_pack(weight)) {
    return carrying(nullptr);
  }
  const auto copy = packed_copy(values, wanted, gated);
  copy->unwatched = weight.storage();
  copy->storage_offset = weight.storage_offset();
  return carrying(copy);
}

void start_watching(const at::Tensor& packed, const at::Tensor& weight) {
  std::shared_ptr<PackedWeight>& copy = Carried::by(packed)->copy;
  copy->watch = torch_internals::WriteWatch::of(weight);
  copy->unwatched = {};
  if (!copy->watch) {
    copy.reset();
  }
}

}  // namespace attnops::ops::layers

namespace attnops {

at::Tensor pack_weight(const at::Tensor& weight, std::string_view precision, bool gated) {
  using namespace ops::layers;
  const cpu::Precision wanted = checked_precision(precision);
  ATTNOPS_CHECK("pack_weight", weight.defined() && weight.dim() == 2,
                "weight must have 2 axes (outputs, inputs), got {}", ops::value_text(weight));
  ATTNOPS_CHECK("pack_weight", !gated || weight.size(0) % 2 == 0,
                "weight must have an even number of rows when gated, got {}",
                ops::shape_text(weight));
  auto watch = can_pack(weight) ? torch_internals::WriteWatch::of(weight) : nullptr;
  if (!watch) {
    return carrying(nullptr);
  }
  const auto copy = packed_copy(weight, wanted, gated);
  copy->watch = std::move(watch);
  copy->storage_offset = weight.storage_offset();
  return carrying(copy);
}

int64_t packed_size(const at::Tensor& packed) {
  const auto copy = ops::layers::PackedWeight::of(packed);
  return copy ? std::ssize(copy->parts) * copy->parts[0].bytes : 0;
}

}  // namespace attnops
