#include "nn/generation/ragged_rows.h"

#include <cstring>
#include <utility>

namespace attnops::nn::detail {
namespace {

/// Positions from `begin` to `end` of one slot of a buffer, to the same of another.
void copy_past(const at::Tensor& from, int64_t from_slot, const at::Tensor& to, int64_t to_slot,
               int64_t begin, int64_t end) {
  // A beam copies a few positions of many rows at each step, and the views would cost more.
  constexpr int64_t kFew = 64;
  if (!from.is_cpu() || end - begin > kFew) {
    to[to_slot].slice(1, begin, end).copy_(from[from_slot].slice(1, begin, end));
    return;
  }
  const int64_t heads = from.size(1);
  const int64_t bytes = from.size(3) * from.element_size();
  const auto start_of = [&](const at::Tensor& buffer, int64_t head) {
    return static_cast<std::byte*>(buffer.data_ptr()) + (head * buffer.size(2) + begin) * bytes;
  };
  for (int64_t head = 0; head < heads && begin < end; ++head) {
    std::memcpy(start_of(to, to_slot * heads + head), start_of(from, from_slot * heads + head),
                (end - begin) * bytes);
  }
}

/// The kept samples of two tensors, one after the other, with zeros after the shorter on any axis.
at::Tensor join_samples(const at::Tensor& first, const Indices& kept_first,
                        const at::Tensor& second, const Indices& kept_second) {
  at::DimVector sizes(first.dim());
  std::ranges::transform(first.sizes(), second.sizes(), sizes.begin(), std::ranges::max);
  sizes[0] = std::ssize(kept_first) + std::ssize(kept_second);
  at::Tensor all = first.new_zeros(sizes);
  int64_t next = 0;
  for (const auto& [part, kept] : {std::pair(&first, &kept_first), {&second, &kept_second}}) {
    at::Tensor target = all;
    for (int64_t axis = 1; axis < all.dim(); ++axis) {
      target = target.narrow(axis, 0, part->size(axis));
    }
    for (const int64_t sample : *kept) {
      target[next++].copy_((*part)[sample]);
    }
  }
  return all;
}

at::Tensor lengths_of(const ProjectedMemory& memory) {
  return memory.lengths.defined()
             ? memory.lengths
             : memory.keys.new_full({memory.keys.size(0)}, memory.keys.size(2), at::kLong);
}

at::Tensor mask_of(const ProjectedMemory& memory) {
  return memory.mask.defined()
             ? memory.mask
             : memory.keys.new_ones({memory.keys.size(0), memory.keys.size(2)}, at::kBool);
}

}  // namespace

const RaggedRows& RaggedRows::of(const RaggedCache& cache) {
  Checks("RaggedCache")
      .require(!cache.state_->is_lent,
               "a cache must not be used while generate is filling it, got a use by a callback");
  return *cache.state_;
}

RaggedRows& RaggedRows::of(RaggedCache& cache) {
  of(std::as_const(cache));
  return *cache.state_;
}

RaggedCache RaggedRows::borrow(RaggedCache& cache) {
  of(cache);
  RaggedCache borrowed(0);
  borrowed.state_->is_lent = true;
  borrowed.state_.swap(cache.state_);
  return borrowed;
}

void RaggedRows::start(const Checks& checks, Sources all, int64_t beams, int64_t capacity_hint) {
  constexpr int64_t kMaxRows = int64_t{1} << 24;
  checks.within("beams", beams, 1, kMaxBeams);
  checks.within("rows", all.count * beams, 0, kMaxRows);
  checks.within("capacity", capacity_hint, 0, kMaxPositions);
  sources = std::move(all);
  for (ProjectedMemory& memory : sources.memories) {
    // These are the caller's, who may write to them later.
    for (at::Tensor* marks : {&memory.lengths, &memory.mask}) {
      *marks = marks->defined() ? marks->clone() : *marks;
    }
  }
  slots = sources.count * beams;
  capacity = capacity_hint;
  renew_buffers({});
  for (int64_t row = 0; row < slots; ++row) {
    rows.push_back({.slot = row, .source = row / beams});
  }
}

bool RaggedRows::is_blank() const {
  return retired.empty() &&
         std::ranges::all_of(rows, [](const Row& row) { return row.length == 0; });
}

void RaggedRows::select(const Indices& parents) {
  std::vector<Row> chosen;
  std::vector<bool> is_chosen(rows.size());
  Indices forks;
  for (const int64_t parent : parents) {
    if (is_chosen[parent]) {
      forks.push_back(std::ssize(chosen));
    }
    is_chosen[parent] = true;
    chosen.push_back(rows[parent]);
  }
  if (!forks.empty()) {
    const Indices targets = free_slots(chosen, std::ssize(forks));
    for (size_t fork = 0; fork < forks.size(); ++fork) {
      Row& row = chosen[forks[fork]];
      copy_row(*this, row, targets[fork]);
      row.slot = targets[fork];
    }
  }
  rows = std::move(chosen);
}

Indices RaggedRows::free_slots(const std::vector<Row>& live, int64_t count) {
  std::vector<bool> is_taken(slots);
  for (const auto* each : {&live, &std::as_const(retired)}) {
    for (const Row& row : *each) {
      is_taken[row.slot] = true;
    }
  }
  Indices found;
  int64_t slot = 0;
  for (; std::ssize(found) < count; ++slot) {
    if (slot >= slots || !is_taken[slot]) {
      found.push_back(slot);
    }
  }
  reserve(slot, capacity);
  return found;
}

void RaggedRows::copy_row(const RaggedRows& from, const Row& row, int64_t slot) {
  const std::vector<Entry>& wanted = from.entries[row.slot];
  std::vector<Entry>& held = entries[slot];
  int64_t shared = std::min<int64_t>(std::ssize(held), row.length);
  while (shared > 0 && held[shared - 1].stamp != wanted[shared - 1].stamp) {
    --shared;
  }
  held.resize(shared);
  for (size_t layer = 0; layer < buffers.size() && shared < row.length; ++layer) {
    copy_past(from.buffers[layer], row.slot, buffers[layer], slot, shared, row.length);
  }
  held.insert(held.end(), wanted.begin() + shared, wanted.begin() + row.length);
}

void RaggedRows::reserve(int64_t least_slots, int64_t least_capacity) {
  if (least_slots <= slots && least_capacity <= capacity) {
    return;
  }
  // So that a long prompt is not copied again as soon as its answer has begun.
  const int64_t spare = 32 + least_capacity / 8;
  const int64_t new_slots = std::max(slots, least_slots);
  const int64_t new_capacity =
      least_capacity <= capacity ? capacity : std::max(least_capacity + spare, 2 * capacity);
  Indices lengths(new_slots);
  for (const auto* each : {&rows, &retired}) {
    for (const Row& row : *each) {
      lengths[row.slot] = row.length;
    }
  }
  entries.resize(new_slots);
  for (int64_t slot = 0; slot < slots; ++slot) {
    entries[slot].resize(lengths[slot]);
  }
  // A layer at a time, so that the memory of only one is held twice.
  for (at::Tensor& buffer : buffers) {
    const at::Tensor larger = new_buffer(buffer, new_slots, new_capacity);
    for (int64_t slot = 0; slot < slots; ++slot) {
      copy_past(buffer, slot, larger, slot, 0, lengths[slot]);
    }
    buffer = larger;
  }
  slots = new_slots;
  capacity = new_capacity;
}

void RaggedRows::renew_buffers(std::vector<at::Tensor> like) {
  for (at::Tensor& buffer : like) {
    buffer = new_buffer(buffer, slots, capacity);
  }
  buffers = std::move(like);
  entries.assign(slots, {});
}

RaggedRows RaggedRows::compacted() const {
  RaggedRows copy;
  copy.rows = rows;
  copy.slots = std::ssize(rows);
  copy.capacity = capacity;
  copy.sources = sources;
  copy.renew_buffers(buffers);
  for (int64_t slot = 0; slot < copy.slots; ++slot) {
    copy.copy_row(*this, rows[slot], slot);
    copy.rows[slot].slot = slot;
  }
  return copy;
}

at::Tensor new_buffer(const at::Tensor& like, int64_t slots, int64_t capacity) {
  const c10::InferenceMode for_later_steps_outside_it(false);
  return at::empty({slots, like.size(1), capacity, like.size(-1)}, like.options());
}

Sources joined(const Sources& first, const Indices& kept_first, const Sources& second,
               const Indices& kept_second) {
  const auto join = [&](const at::Tensor& one, const at::Tensor& other) {
    return join_samples(one, kept_first, other, kept_second);
  };
  Sources result;
  result.count = std::ssize(kept_first) + std::ssize(kept_second);
  for (size_t layer = 0; layer < first.memories.size(); ++layer) {
    const ProjectedMemory& one = first.memories[layer];
    const ProjectedMemory& other = second.memories[layer];
    const bool has_mask = one.mask.defined() || other.mask.defined();
    result.memories.push_back({join(one.keys, other.keys), join(one.values, other.values),
                               join(lengths_of(one), lengths_of(other)),
                               has_mask ? join(mask_of(one), mask_of(other)) : at::Tensor()});
  }
  if (first.summaries.defined()) {
    result.summaries = join(first.summaries, second.summaries);
  }
  return result;
}

std::string heads_text(const at::Tensor& stored) {
  return c10::str(stored.size(1), " vectors of size ", stored.size(-1), " in ",
                  stored.scalar_type(), " on ", stored.device());
}

}  // namespace attnops::nn::detail
