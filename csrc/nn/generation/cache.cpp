#include "attnops/nn/cache.h"

#include "nn/generation/ragged_rows.h"

namespace attnops::nn {
namespace {

using detail::Indices;
using detail::RaggedRows;

constexpr detail::Checks kCacheChecks("RaggedCache");

Indices checked_numbers(const char* method, detail::Argument numbers) {
  kCacheChecks.untraced(method);
  kCacheChecks.indices(numbers, "(rows)", numbers);
  return detail::to_indices(numbers.tensor);
}

void check_one_for_each_row(detail::Argument numbers, const RaggedRows& state) {
  kCacheChecks.rank(numbers, 1, "(rows)");
  kCacheChecks.require(numbers.tensor.size(0) == std::ssize(state.rows), numbers.name,
                       " must have the cache's ", state.rows.size(), " rows, got shape ",
                       numbers.tensor.sizes());
}

void check_joinable(const char* what, const std::vector<at::Tensor>& own,
                    const std::vector<at::Tensor>& others) {
  kCacheChecks.require(own.size() == others.size(),
                       "other must be a cache for the same module, with ", own.size(),
                       " layers of ", what, ", got ", others.size());
  for (size_t layer = 0; layer < own.size(); ++layer) {
    const std::string wanted = detail::heads_text(own[layer]);
    const std::string given = detail::heads_text(others[layer]);
    kCacheChecks.require(wanted == given, "other must be a cache for the same module, whose ", what,
                         " has ", wanted, ", got ", given);
  }
}

std::vector<at::Tensor> tensors_of(const detail::Sources& sources) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(sources.memories.size() + 1);
  for (const ProjectedMemory& memory : sources.memories) {
    tensors.push_back(memory.keys);
  }
  if (sources.summaries.defined()) {
    tensors.push_back(sources.summaries);
  }
  return tensors;
}

/// Gives the sources that `rows` still read, and numbers them from `first` in the rows.
Indices renumber_sources(std::vector<RaggedRows::Row>& rows, int64_t first) {
  Indices kept(rows.size());
  std::ranges::transform(rows, kept.begin(), &RaggedRows::Row::source);
  std::ranges::sort(kept);
  kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
  for (RaggedRows::Row& row : rows) {
    row.source = first + (std::ranges::lower_bound(kept, row.source) - kept.begin());
  }
  return kept;
}

}  // namespace

RaggedCache::RaggedCache(int64_t rows, int64_t capacity) : state_(std::make_unique<RaggedRows>()) {
  state_->start(kCacheChecks, {.count = rows, .memories = {}, .summaries = {}}, /*beams=*/1,
                capacity);
}

RaggedCache::RaggedCache(const RaggedCache& other)
    : state_(std::make_unique<RaggedRows>(RaggedRows::of(other).compacted())) {}

RaggedCache::RaggedCache(RaggedCache&& other) noexcept
    : state_(std::exchange(other.state_, std::make_unique<RaggedRows>())) {}

RaggedCache& RaggedCache::operator=(RaggedCache other) {
  RaggedRows::of(*this);
  state_.swap(other.state_);
  return *this;
}

RaggedCache::~RaggedCache() = default;

std::vector<int64_t> RaggedCache::lengths() const {
  Indices lengths(RaggedRows::of(*this).rows.size());
  std::ranges::transform(RaggedRows::of(*this).rows, lengths.begin(), &RaggedRows::Row::length);
  return lengths;
}

void RaggedCache::select(const at::Tensor& rows) {
  const Indices parents = checked_numbers("select", {"rows", rows});
  const int64_t count = std::ssize(RaggedRows::of(*this).rows);
  for (const int64_t row : parents) {
    kCacheChecks.require(row >= 0 && row < count, "rows must hold values from 0 to ", count - 1,
                         " (the last row), got ", row);
  }
  RaggedRows::of(*this).select(parents);
}

void RaggedCache::reorder(const at::Tensor& rows) {
  kCacheChecks.untraced("reorder");
  check_one_for_each_row({"rows", rows}, RaggedRows::of(*this));
  select(rows);
}

void RaggedCache::append(const RaggedCache& other) {
  kCacheChecks.untraced("append");
  RaggedRows& own = RaggedRows::of(*this);
  const RaggedRows& from = RaggedRows::of(other);
  if (from.rows.empty()) {
    return;
  }
  if (own.rows.empty()) {
    *this = other;
    return;
  }
  check_joinable("memory", tensors_of(own.sources), tensors_of(from.sources));
  if (!own.is_blank() && !from.is_blank()) {
    check_joinable("past", own.buffers, from.buffers);
  }

  std::vector<RaggedRows::Row> rows = own.rows;
  std::vector<RaggedRows::Row> added = from.rows;
  const Indices kept = renumber_sources(rows, 0);
  detail::Sources sources =
      joined(own.sources, kept, from.sources, renumber_sources(added, std::ssize(kept)));
  if (own.is_blank() && !from.is_blank()) {
    own.renew_buffers(from.buffers);
  }
  own.reserve(own.slots, std::ranges::max(other.lengths()));
  const Indices slots = own.free_slots(rows, std::ssize(added));
  for (size_t row = 0; row < added.size(); ++row) {
    own.copy_row(from, added[row], slots[row]);
    rows.emplace_back(added[row]).slot = slots[row];
  }
  own.rows = std::move(rows);
  own.sources = std::move(sources);
}

void RaggedCache::truncate(int64_t length) {
  kCacheChecks.require(length >= 0, "length must not be negative, got ", length);
  for (RaggedRows::Row& row : RaggedRows::of(*this).rows) {
    row.length = std::min(row.length, length);
  }
}

void RaggedCache::truncate(const at::Tensor& lengths) {
  const Indices wanted = checked_numbers("truncate", {"lengths", lengths});
  check_one_for_each_row({"lengths", lengths}, RaggedRows::of(*this));
  std::vector<RaggedRows::Row> rows = RaggedRows::of(*this).rows;
  for (size_t row = 0; row < rows.size(); ++row) {
    kCacheChecks.require(wanted[row] >= 0 && wanted[row] <= rows[row].length, "lengths[", row,
                         "] must be from 0 to ", rows[row].length, " (that row's length), got ",
                         wanted[row]);
    rows[row].length = wanted[row];
  }
  RaggedRows::of(*this).rows = std::move(rows);
}

}  // namespace attnops::nn
