#include "nn/generation/ragged_cache.h"

#include <cstring>

namespace attnops::nn {
namespace {

constexpr detail::Checks kRaggedChecks("RaggedCache");

void copy_past(const at::Tensor& from, const detail::RaggedRows::Row& row, const at::Tensor& to,
               int64_t slot) {
  // A beam copies many short rows at each step, and the views would cost more than the bytes.
  constexpr int64_t kShortRow = 64;
  if (!from.is_cpu() || row.length > kShortRow) {
    to[slot].narrow(1, 0, row.length).copy_(from[row.slot].narrow(1, 0, row.length));
    return;
  }
  const auto head_of = [](const at::Tensor& buffer, int64_t number) {
    return static_cast<std::byte*>(buffer.data_ptr()) +
           number * buffer.stride(1) * buffer.element_size();
  };
  const int64_t heads = from.size(1);
  for (int64_t head = 0; head < heads; ++head) {
    std::memcpy(head_of(to, slot * heads + head), head_of(from, row.slot * heads + head),
                row.length * from.size(3) * from.element_size());
  }
}

}  // namespace

RaggedCache::RaggedCache(int64_t rows) : state_(std::make_unique<detail::RaggedRows>()) {
  kRaggedChecks.within("rows", rows, 0, int64_t{1} << 24);
  state_->slots = rows;
  for (int64_t row = 0; row < rows; ++row) {
    state_->rows.push_back({.slot = row, .length = 0, .first_row = row});
  }
}

RaggedCache::RaggedCache(const RaggedCache& other)
    : state_(std::make_unique<detail::RaggedRows>(*other.state_)) {
  state_->reallocate(state_->slots, state_->capacity);
}

RaggedCache::RaggedCache(RaggedCache&& other) noexcept
    : state_(std::exchange(other.state_, std::make_unique<detail::RaggedRows>())) {}

RaggedCache& RaggedCache::operator=(RaggedCache other) noexcept {
  state_.swap(other.state_);
  return *this;
}

RaggedCache::~RaggedCache() = default;

std::vector<int64_t> RaggedCache::lengths() const {
  detail::Indices lengths;
  for (const auto& row : state_->rows) {
    lengths.push_back(row.length);
  }
  return lengths;
}

void RaggedCache::select(const at::Tensor& rows) {
  detail::RaggedRows& state = *state_;
  const detail::Indices parents = detail::checked_rows(kRaggedChecks, rows, std::ssize(state.rows));
  state.reserve(std::ssize(parents), state.capacity);
  enum Use : uint8_t { kFree, kPromised, kTaken };
  std::vector<Use> uses(state.slots, kFree);
  for (const int64_t parent : parents) {
    uses[state.rows[parent].slot] = kPromised;
  }
  std::vector<detail::RaggedRows::Row> chosen;
  auto next_free = uses.begin();
  for (const int64_t parent : parents) {
    auto& row = chosen.emplace_back(state.rows[parent]);
    if (uses[row.slot] == kTaken) {
      next_free = std::find(next_free, uses.end(), kFree);
      for (const at::Tensor& buffer : state.buffers) {
        copy_past(buffer, row, buffer, next_free - uses.begin());
      }
      row.slot = next_free - uses.begin();
    }
    uses[row.slot] = kTaken;
  }
  state.rows = std::move(chosen);
}

void detail::RaggedRows::reserve(int64_t least_slots, int64_t least_capacity) {
  if (least_slots <= slots && least_capacity <= capacity) {
    return;
  }
  constexpr int64_t kSpare = 32;
  reallocate(std::max(slots, least_slots), least_capacity <= capacity
                                               ? capacity
                                               : std::max(least_capacity + kSpare, 2 * capacity));
}

void detail::RaggedRows::reallocate(int64_t new_slots, int64_t new_capacity) {
  for (at::Tensor& buffer : buffers) {
    const at::Tensor larger =
        buffer.new_empty({new_slots, buffer.size(1), new_capacity, buffer.size(3)});
    for (const Row& row : rows) {
      copy_past(buffer, row, larger, row.slot);
    }
    buffer = larger;
  }
  slots = new_slots;
  capacity = new_capacity;
}

detail::Indices detail::checked_rows(const Checks& checks, const at::Tensor& rows, int64_t count) {
  checks.indices({"rows", rows}, "(rows)", {"rows", rows});
  Indices numbers = to_indices(rows);
  for (const int64_t row : numbers) {
    checks.require(row >= 0 && row < count, "rows must hold values from 0 to ", count - 1,
                   " (the last row), got ", row);
  }
  return numbers;
}

}  // namespace attnops::nn
