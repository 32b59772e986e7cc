#include "cuda/kernels/shown_regions.h"

#include "cuda/engines/registers.h"
#include "cuda/kernels/warp_per_row.h"

namespace attnops::cuda {
namespace {

/// `batch_shape` has size 1 where the mask is broadcast.
struct MaskScan {
  core::BatchShape batch_shape;
  core::View mask, regions;
  int64_t queries, keys;
  int64_t regions_per_row;
  int32_t rows, heads_per_tile;
  Owner owner;
};

/// A warp takes one region, and stops at the first pair that is shown. So a mask that hides nothing
/// is hardly read.
template <class T>
struct ScanRegion {
  static constexpr int kQueriesAtOnce = 4;

  ATTNOPS_DEVICE static void run(const MaskScan& scan, const RowPlace& place) {
    int64_t tile = place.row;
    const int64_t region = take_digit(tile, scan.regions_per_row);
    const core::Range own{tile * scan.rows / scan.heads_per_tile,
                          core::ceil_div((tile + 1) * scan.rows, scan.heads_per_tile)};
    const auto passing = core::Range{0, ShownRegions::kSize}.shifted(region * ShownRegions::kSize);
    const bool owns_keys = scan.owner == Owner::Keys;
    core::Range queries = (owns_keys ? passing : own).within({0, scan.queries});
    const core::Range keys = (owns_keys ? own : passing).within({0, scan.keys});
    if (scan.mask.first.row_stride == 0) {
      queries.end = lesser(queries.end, queries.begin + 1);
    }
    const int heads = scan.mask.head_stride == 0 ? 1 : scan.heads_per_tile;
    bool is_shown = false;
    for (int head = 0; head < heads && !is_shown; ++head) {
      is_shown = shows_any(
          scan.mask.slice(scan.batch_shape, place.batch, place.head * scan.heads_per_tile + head),
          queries, keys);
    }
    if (lane_index() == 0) {
      store_global(
          scan.regions.slice(scan.batch_shape, place.batch, place.head).from(tile, region).data,
          static_cast<uint8_t>(is_shown));
    }
  }

 private:
  ATTNOPS_DEVICE static bool shows(const core::Slice& mask, int64_t query, int64_t key) {
    const std::byte* address = mask.from(query, key).data;
    if (mask.dtype == core::DType::Bool) {
      return load_global<uint8_t>(address) != 0;
    }
    return mask.dtype == core::DType::Float64
               ? load_global<double>(address) != -INFINITY
               : load_element<float>(address, mask.dtype) != -INFINITY;
  }

  ATTNOPS_DEVICE static bool shows_any(const core::Slice& mask, core::Range queries,
                                       core::Range keys) {
    for (int64_t first = queries.begin; first < queries.end; first += kQueriesAtOnce) {
      int shown = 0;
      for (int64_t key = keys.begin + lane_index(); key < keys.end; key += kWarpSize) {
        for_each<kQueriesAtOnce>(
            [&](int n) { shown += shows(mask, lesser(first + n, queries.end - 1), key); });
      }
      if (sum_across<kWarpSize>(shown) > 0) {
        return true;
      }
    }
    return false;
  }
};

}  // namespace

ShownRegions find_shown_regions(Device& device, const Arguments& arguments, Owner owner, int rows) {
  constexpr int64_t kLeastKeys = 4 * ShownRegions::kSize;
  const core::Problem& problem = arguments.problem;
  const core::View& mask = problem.mask;
  if (!mask || problem.keys <= kLeastKeys) {
    return {};
  }
  const bool owns_keys = owner == Owner::Keys;
  const int32_t heads_per_tile = arguments.heads_per_tile;
  const bool repeats = (owns_keys ? mask.first.row_stride : mask.first.column_stride) == 0;
  const int64_t passing = repeats ? 1 : (owns_keys ? problem.queries : problem.keys);
  const int64_t regions_per_row =
      core::round_up(core::ceil_div(passing, ShownRegions::kSize), ShownRegions::kPerWord);
  MaskScan scan{problem.batch_shape, mask, {}, problem.queries, problem.keys, regions_per_row, rows,
                heads_per_tile,      owner};

  // The regions are broadcast as the mask is.
  int64_t bytes = regions_per_row;
  const auto add_axis = [&](int64_t size, int64_t mask_stride, int64_t& stride) {
    const int64_t kept = mask_stride == 0 ? 1 : size;
    stride = mask_stride == 0 ? 0 : bytes;
    bytes *= kept;
    return kept;
  };
  core::View& regions = scan.regions;
  regions.first = {nullptr, core::DType::Bool, 0, 1};
  const int64_t tiles = add_axis(
      core::ceil_div(owns_keys ? problem.keys : problem.queries * heads_per_tile, rows),
      owns_keys ? mask.first.column_stride : mask.first.row_stride, regions.first.row_stride);
  const int64_t heads =
      add_axis(problem.heads / heads_per_tile, mask.head_stride, regions.head_stride);
  int64_t batches = 1;
  for (int axis = 0; axis < problem.batch_shape.axes; ++axis) {
    int64_t& size = scan.batch_shape.sizes[axis];
    size = add_axis(size, mask.batch_strides[axis], regions.batch_strides[axis]);
    batches *= size;
  }
  regions.first.data = device.allocate(bytes);
  launch_rows<ScanRegion>(device, core::DType::Float32,
                          RowJob<MaskScan>{scan, batches, heads, tiles * regions_per_row});
  return {regions, repeats};
}

}  // namespace attnops::cuda
