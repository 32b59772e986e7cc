#include "attnops/nn/cache.h"

#include "nn/checks.h"

namespace attnops::nn {
namespace {

/// `rows` picks a row of `stored` for each row, from among those of the same source.
void check_rows(const detail::Checks& checks, const at::Tensor& rows, const at::Tensor& stored,
                int64_t sources) {
  checks.untraced("reorder");
  checks.require(stored.defined(), "the cache must come from make_cache, got an empty one");
  checks.indices({"rows", rows}, "(rows)", {"the cache", stored});
  checks.same_batch_size({"the cache", stored}, {"rows", rows});
  checks.values_up_to({"rows", rows}, stored.size(0) - 1, "the cache's last row");
  if (sources <= 1 || !rows.is_cpu()) {
    return;
  }
  const int64_t beams = stored.size(0) / sources;
  const at::Tensor wide = rows.to(at::kLong);
  const auto parents = wide.accessor<int64_t, 1>();
  for (int64_t row = 0; row < parents.size(0); ++row) {
    checks.require(parents[row] / beams == row / beams, "rows must stay within each source's ",
                   beams, " beams, got rows[", row, "] = ", parents[row]);
  }
}

int64_t sources_of(const ProjectedMemory& memory) {
  return memory.keys.defined() ? memory.keys.size(0) : 1;
}

}  // namespace

KeyValueCache::KeyValueCache(const KeyValueCache& other)
    : keys(other.keys.defined() ? other.keys.clone() : at::Tensor()),
      values(other.values.defined() ? other.values.clone() : at::Tensor()),
      length(other.length) {}

void KeyValueCache::reorder(const at::Tensor& rows) {
  constexpr detail::Checks kChecks("KeyValueCache");
  check_rows(kChecks, rows, keys, /*sources=*/1);
  kChecks.within("length", length, 0, keys.size(2));
  for (const at::Tensor* stored : {&keys, &values}) {
    const at::Tensor filled = stored->narrow(2, 0, length);
    filled.copy_(filled.index_select(0, rows));
  }
}

void DecoderCache::reorder(const at::Tensor& rows) {
  for (DecoderLayerCache& layer : layers) {
    check_rows(detail::Checks("DecoderCache"), rows, layer.past.keys, sources_of(layer.memory));
    layer.past.reorder(rows);
  }
}

void RecurrentCache::reorder(const at::Tensor& rows) {
  check_rows(detail::Checks("RecurrentCache"), rows, state, sources_of(memory));
  state = state.index_select(0, rows);
  summary = summary.index_select(0, rows);
}

}  // namespace attnops::nn
