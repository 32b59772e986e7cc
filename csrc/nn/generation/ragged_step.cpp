#include "nn/generation/ragged_step.h"

#include <atomic>
#include <cstring>
#include <numeric>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"
#include "nn/layers/positions.h"

namespace attnops::nn::detail {
namespace {

/// Attention pads a step's queries to all the slots. So before a step of many positions, a cache
/// gives back the slots that a beam or a larger batch has left.
RaggedCache& tidied(RaggedCache& cache, const at::Tensor& input) {
  RaggedRows& state = RaggedRows::of(cache);
  if (input.size(1) > 1 && state.slots > 2 * std::ssize(state.rows)) {
    state = state.compacted();
  }
  return cache;
}

/// One pass, where the operators take three and cost a decoding step more to call than to run.
void rotate_floats(const at::Tensor& heads, const at::Tensor& cosines,
                   const at::Tensor& signed_sines) {
  const int64_t count = heads.size(1);
  const int64_t half = heads.size(2) / 2;
  auto* const values = heads.data_ptr<float>();
  const auto rotate_positions = [&](core::Range positions) {
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const float* cosine = cosines.const_data_ptr<float>() + position * half;
      const float* sine = signed_sines.const_data_ptr<float>() + (2 * position + 1) * half;
      for (int64_t head = 0; head < count; ++head) {
        float* first = values + position * heads.stride(0) + head * heads.stride(1);
#pragma omp simd
        for (int64_t n = 0; n < half; ++n) {
          const float x = first[n];
          const float y = first[half + n];
          first[n] = x * cosine[n] - y * sine[n];
          first[half + n] = y * cosine[n] + x * sine[n];
        }
      }
    }
  };
  const int64_t threads =
      core::clamp(core::ceil_div(heads.size(0), 64), 1, cpu::available_threads());
  cpu::share_out(heads.size(0), threads, std::cref(rotate_positions));
}

}  // namespace

NewPositions::NewPositions(const Checks& checks, const RaggedCache& cache, Argument input,
                           const at::Tensor& lengths)
    : width_(input.tensor.size(1)) {
  checks.untraced("step");
  checks.lengths({"lengths", lengths}, input);
  const std::vector<RaggedRows::Row>& rows = RaggedRows::of(cache).rows;
  checks.require(input.tensor.size(0) == std::ssize(rows), input.name, " must have the cache's ",
                 rows.size(), " rows, got shape ", input.tensor.sizes());
  counts = lengths.defined() ? to_indices(lengths) : Indices(rows.size(), width_);
  Indices real;
  for (int64_t number = 0; number < std::ssize(rows); ++number) {
    // Checks::lengths does not wait for another device's verdict.
    checks.within("each of lengths", counts[number], 0, width_);
    for (int64_t n = 0; n < counts[number]; ++n) {
      real.push_back(number * width_ + n);
      slots_.push_back(rows[number].slot);
      places_.push_back(rows[number].length + n);
    }
    longest = std::max(longest, rows[number].length + counts[number]);
  }
  positions = to_tensor(places_, input.tensor.device());
  if (std::ssize(real) < std::ssize(rows) * width_) {
    real_ = to_tensor(real, input.tensor.device());
  }
}

at::Tensor NewPositions::pack(const at::Tensor& padded) const {
  if (!padded.defined()) {
    return {};
  }
  return real_.defined() ? padded.flatten(0, 1).index_select(0, real_) : padded.flatten(0, 1);
}

at::Tensor NewPositions::pad(const at::Tensor& packed) const {
  if (!packed.defined()) {
    return {};
  }
  const int64_t rows = std::ssize(counts);
  at::Tensor all = packed;
  if (real_.defined()) {
    at::DimVector sizes(packed.sizes());
    sizes[0] = rows * width_;
    all = packed.new_zeros(sizes).index_copy_(0, real_, packed);
  }
  return all.unflatten(0, {rows, width_});
}

at::Tensor NewPositions::last_of_each_row(const at::Tensor& packed) const {
  if (!packed.defined() || slots_.size() == counts.size()) {
    return packed;
  }
  Indices last(counts.size());
  std::inclusive_scan(counts.begin(), counts.end(), last.begin(), std::plus(), int64_t{-1});
  return packed.index_select(0, to_tensor(last, packed.device()));
}

RaggedStep::RaggedStep(const Checks& checks, RaggedCache& cache, Argument input,
                       const at::Tensor& lengths)
    : NewPositions(checks, tidied(cache, input.tensor), input, lengths),
      checks_(checks),
      cache_(RaggedRows::of(cache)),
      tokens_(slots_.size(), -1) {
  Indices totals(cache_.slots);
  for (size_t number = 0; number < counts.size(); ++number) {
    const RaggedRows::Row& row = cache_.rows[number];
    totals[row.slot] = row.length + counts[number];
    // The step writes over what follows, even if it then fails.
    cache_.entries[row.slot].resize(row.length);
  }
  slot_lengths = to_tensor(totals, positions.device());
}

void RaggedStep::expect_layers(size_t layers, size_t memories) {
  const size_t held = cache_.sources.memories.size();
  checks_.require(held == memories, "cache must ",
                  memories > 0 ? "come from this module's make_cache, with" : "hold",
                  " a source's memory for ", memories, " layers, got ", held);
  if (cache_.is_blank()) {
    cache_.renew_buffers({});
  } else {
    checks_.require(cache_.buffers.size() == layers, "cache must have ", layers, " layers, got ",
                    cache_.buffers.size());
  }
  cache_.reserve(cache_.slots, longest);
}

at::Tensor RaggedStep::take_tokens(Argument tokens, const at::Tensor& table) {
  at::Tensor real = pack(tokens.tensor);
  tokens_ = to_indices(real);
  for (const int64_t token : tokens_) {
    checks_.require(token >= 0 && token < table.size(0), tokens.name,
                    " must hold values from 0 to ", table.size(0) - 1,
                    " (the vocabulary's last token), got ", token);
  }
  return real;
}

const Placement& RaggedStep::by_slot() {
  return by_slot_ ? *by_slot_ : by_slot_.emplace(slots_, cache_.slots, positions.device());
}

const Placement& RaggedStep::by_source() {
  if (by_source_) {
    return *by_source_;
  }
  Indices sources;
  for (size_t row = 0; row < counts.size(); ++row) {
    sources.insert(sources.end(), counts[row], cache_.rows[row].source);
  }
  return by_source_.emplace(sources, cache_.sources.count, positions.device());
}

void RaggedStep::rotate(const at::Tensor& heads, const RelativePositionOptions& options) {
  const int64_t half = heads.size(2) / 2;
  if (options != rotary_ || cosines_.size(3) != half) {
    const at::Tensor angles =
        rotary_angles(positions, 2 * half, options).view({heads.size(0), 1, 1, half});
    const at::Tensor sines = angles.sin().to(heads.scalar_type());
    cosines_ = angles.cos().to(heads.scalar_type());
    signed_sines_ = at::cat({-sines, sines}, 2);
    rotary_ = options;
  }
  if (heads.is_cpu() && heads.scalar_type() == at::kFloat && heads.stride(2) == 1) {
    rotate_floats(heads, cosines_, signed_sines_);
    return;
  }
  const at::Tensor halves = heads.unflatten(2, {2, half});
  const at::Tensor swapped = halves.flip(2);
  halves.mul_(cosines_).addcmul_(swapped, signed_sines_);
}

const at::Tensor& RaggedStep::stored(size_t layer, const at::Tensor& heads) const {
  const at::Tensor& buffer = cache_.buffers[layer];
  if (buffer.size(1) != heads.size(1) || buffer.size(3) != heads.size(2) ||
      buffer.dtype() != heads.dtype() || buffer.device() != heads.device()) {
    checks_.require(false, "cache must have been filled by this module, as it is now: layer ",
                    layer, " stores ", heads_text(heads), ", got ", heads_text(buffer));
  }
  return buffer;
}

const at::Tensor& RaggedStep::store(size_t layer, const at::Tensor& heads) {
  if (layer == cache_.buffers.size()) {
    cache_.buffers.push_back(new_buffer(heads, cache_.slots, cache_.capacity));
  }
  const at::Tensor& buffer = stored(layer, heads);
  const int64_t count = heads.size(1);
  const int64_t depth = heads.size(2);
  // A decoding step's few positions cost less to copy than an operator does to call.
  constexpr int64_t kFewPositions = 64;
  if (!heads.is_cpu() || heads.size(0) > kFewPositions || heads.stride(2) != 1) {
    buffer.transpose(1, 2).index_put_({to_tensor(slots_, heads.device()), positions}, heads);
    return buffer;
  }
  const int64_t element = heads.element_size();
  const auto* const source = static_cast<const std::byte*>(heads.const_data_ptr());
  auto* const target = static_cast<std::byte*>(buffer.data_ptr());
  for (int64_t n = 0; n < heads.size(0); ++n) {
    for (int64_t head = 0; head < count; ++head) {
      const int64_t line = slots_[n] * count + head;
      std::memcpy(target + (line * buffer.size(2) + places_[n]) * depth * element,
                  source + (n * heads.stride(0) + head * heads.stride(1)) * element,
                  depth * element);
    }
  }
  return buffer;
}

void RaggedStep::commit() {
  static std::atomic<int64_t> stamps;
  int64_t stamp = stamps.fetch_add(std::ssize(counts));
  auto token = tokens_.begin();
  for (size_t number = 0; number < counts.size(); ++number, ++stamp) {
    RaggedRows::Row& row = cache_.rows[number];
    for (int64_t n = 0; n < counts[number]; ++n) {
      cache_.entries[row.slot].push_back({*token++, stamp});
    }
    row.length += counts[number];
  }
}

}  // namespace attnops::nn::detail
