#include "nn/generation/ragged_rows.h"

#include <cstring>

namespace attnops::nn::detail {
namespace {

void copy_past(const at::Tensor& from, const RaggedRows::Row& row, const at::Tensor& to,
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
  for (int64_t head = 0; head < heads && row.length > 0; ++head) {
    std::memcpy(head_of(to, slot * heads + head), head_of(from, row.slot * heads + head),
                row.length * from.size(3) * from.element_size());
  }
}

/// The kept samples, `length` long, with lengths and with a mask if `has_mask`.
ProjectedMemory padded_to(const ProjectedMemory& memory, const Indices& kept, int64_t length,
                          bool has_mask) {
  const at::Tensor index = to_tensor(kept, memory.keys.device());
  const int64_t own = memory.keys.size(2);
  const auto pad = [&](const at::Tensor& heads) {
    return at::constant_pad_nd(heads.index_select(0, index), {0, 0, 0, length - own});
  };
  ProjectedMemory result{pad(memory.keys),
                         pad(memory.values),
                         memory.lengths.defined()
                             ? memory.lengths.index_select(0, index).to(at::kLong)
                             : at::full_like(index, own),
                         {}};
  if (has_mask) {
    result.mask = memory.mask.defined()
                      ? at::constant_pad_nd(memory.mask.index_select(0, index), {0, length - own})
                      : index.new_ones({index.size(0), length}, at::kBool);
  }
  return result;
}

}  // namespace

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
  reallocate(sources.count * beams, capacity_hint);
  for (int64_t row = 0; row < slots; ++row) {
    rows.push_back({.slot = row, .source = row / beams});
  }
}

bool RaggedRows::is_blank() const {
  return parked.empty() &&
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
  for (const auto* each : {&live, &std::as_const(parked)}) {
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
  for (size_t layer = 0; layer < buffers.size() && row.length > 0; ++layer) {
    copy_past(from.buffers[layer], row, buffers[layer], slot);
  }
  tokens[slot] = from.tokens[row.slot];
}

void RaggedRows::reserve(int64_t least_slots, int64_t least_capacity) {
  if (least_slots <= slots && least_capacity <= capacity) {
    return;
  }
  constexpr int64_t kSpare = 32;
  reallocate(std::max(slots, least_slots), least_capacity <= capacity
                                               ? capacity
                                               : std::max(least_capacity + kSpare, 2 * capacity));
}

void RaggedRows::reallocate(int64_t new_slots, int64_t new_capacity) {
  for (at::Tensor& buffer : buffers) {
    const at::Tensor larger = new_buffer(buffer, new_slots, new_capacity);
    for (const auto* each : {&rows, &parked}) {
      for (const Row& row : *each) {
        copy_past(buffer, row, larger, row.slot);
      }
    }
    buffer = larger;
  }
  tokens.resize(new_slots);
  slots = new_slots;
  capacity = new_capacity;
}

at::Tensor new_buffer(const at::Tensor& like, int64_t slots, int64_t capacity) {
  const c10::InferenceMode for_later_steps_outside_it(false);
  return at::empty({slots, like.size(1), capacity, like.size(-1)}, like.options());
}

Sources joined(const Sources& first, const Indices& kept_first, const Sources& second,
               const Indices& kept_second) {
  Sources result{
      .count = std::ssize(kept_first) + std::ssize(kept_second), .memories = {}, .summaries = {}};
  for (size_t layer = 0; layer < first.memories.size(); ++layer) {
    const ProjectedMemory& one = first.memories[layer];
    const ProjectedMemory& other = second.memories[layer];
    const int64_t length = std::max(one.keys.size(2), other.keys.size(2));
    const bool has_mask = one.mask.defined() || other.mask.defined();
    const ProjectedMemory a = padded_to(one, kept_first, length, has_mask);
    const ProjectedMemory b = padded_to(other, kept_second, length, has_mask);
    result.memories.push_back({at::cat({a.keys, b.keys}), at::cat({a.values, b.values}),
                               at::cat({a.lengths, b.lengths}),
                               has_mask ? at::cat({a.mask, b.mask}) : at::Tensor()});
  }
  if (first.summaries.defined()) {
    const at::Device device = first.summaries.device();
    result.summaries = at::cat({first.summaries.index_select(0, to_tensor(kept_first, device)),
                                second.summaries.index_select(0, to_tensor(kept_second, device))});
  }
  return result;
}

std::string heads_text(const at::Tensor& stored) {
  return c10::str(stored.size(1), " vectors of size ", stored.size(-1), " in ",
                  stored.scalar_type(), " on ", stored.device());
}

}  // namespace attnops::nn::detail
