#include "distributed/passes.h"

#include <ATen/TensorOperators.h>

#include <optional>

#include "attnops/attention.h"
#include "distributed/transfer.h"

namespace attnops::distributed {
namespace {

using at::Tensor;
/// For each segment of a block, its keys and then its values, or their gradients.
using Block = std::vector<Tensor>;

// Unlike any that a user's own transfers are likely to have.
constexpr int kBlockTag = 0x61747400;
constexpr int kGradientTag = kBlockTag + 1;

Tensor rows_of(const Tensor& tensor, core::Range rows) {
  return tensor.slice(2, rows.begin, rows.end);
}

Block cut_block(const std::vector<Piece>& segments, const Tensor& keys, const Tensor& values) {
  Block block;
  for (const Piece& segment : segments) {
    block.push_back(rows_of(keys, segment.rows));
    block.push_back(rows_of(values, segment.rows));
  }
  return block;
}

Block allocate_block(const std::vector<Piece>& segments, const sequence::Call& call,
                     at::ScalarType dtype) {
  Block block;
  for (const Piece& segment : segments) {
    for (const Tensor& model : {call.key, call.value}) {
      block.push_back(at::empty({model.size(0), model.size(1), segment.rows.size(), model.size(3)},
                                model.options().dtype(dtype)));
    }
  }
  return block;
}

/// Who reads whose block.
struct Step {
  Step(const Ring& ring, int number)
      : rank(ring.group->getRank()),
        owner((rank - number + ring.group->getSize()) % ring.group->getSize()),
        reader((rank + number) % ring.group->getSize()) {}

  int rank;
  int owner;   // of the block that this rank reads
  int reader;  // of this rank's block
};

/// Calls visit(step, block) for this rank's own block, and then for each other rank's.
template <class Visit>
void for_each_block(const Ring& ring, const sequence::Call& call, const Visit& visit) {
  const int rank = ring.group->getRank();
  Block block = cut_block(ring.plan.block(rank, rank), call.key, call.value);
  for (int number = 1; number < ring.group->getSize(); ++number) {
    const Step next(ring, number);
    Block sent = cut_block(ring.plan.block(rank, next.reader), call.key, call.value);
    for (Tensor& tensor : sent) {
      tensor = tensor.contiguous();
    }
    Transfer transfer(
        *ring.group, kBlockTag, std::move(sent), next.reader,
        allocate_block(ring.plan.block(next.owner, rank), call, call.key.scalar_type()),
        next.owner);
    visit(Step(ring, number - 1), block);
    block = std::move(transfer).finish();
  }
  visit(Step(ring, ring.group->getSize() - 1), block);
}

sequence::Call call_for(sequence::Call call, const Step& step, const Block& block,
                        const Meeting& meeting) {
  call.op = "attention_with_lse";
  call.query = rows_of(call.query, meeting.query_rows);
  call.key = rows_of(block[2 * meeting.segment], meeting.key_rows);
  call.value = rows_of(block[2 * meeting.segment + 1], meeting.key_rows);
  call.align_end = false;
  call.query_offset = meeting.query_offset;
  if (call.seed.defined()) {
    // The kernel counts rows from each call's first, and ranks often share one seed.
    constexpr int kRankBits = 24;
    const int64_t ranks = (int64_t{step.rank} << kRankBits) + step.owner;
    call.seed = call.seed.bitwise_xor(4 * ranks + meeting.number);
  }
  return call;
}

/// Joins a result over other keys into these rows of the whole.
void absorb(const sequence::Results& whole, core::Range rows, const sequence::Results& part) {
  const Tensor out = rows_of(whole.out, rows);
  const Tensor lse = rows_of(whole.lse, rows);
  const Tensor softmax = rows_of(whole.softmax, rows);
  const auto [joined, joined_lse] =
      merge_attention({out, part.out.to(out.scalar_type())}, {lse, part.lse});
  // A state's maximum is in the kernel's own unit, and rebuilding it from lse would round huge
  // logits. So the heavier side's is kept, and its sum grows to cover both.
  softmax.copy_(at::where((part.lse > lse).unsqueeze(3), part.softmax, softmax));
  softmax.select(3, 1).mul_((joined_lse - at::maximum(lse, part.lse)).exp().nan_to_num(1));
  out.copy_(joined);
  lse.copy_(joined_lse);
}

/// The kernel gives a head for each run of query heads that share their keys and values.
void add_heads(const Tensor& sum, const Tensor& gradient) {
  const bool is_folded = gradient.size(1) == sum.size(1);
  sum.add_(is_folded ? gradient : gradient.unflatten(1, {sum.size(1), -1}).sum(2));
}

}  // namespace

sequence::Results ring_forward(const Ring& ring, const sequence::Call& call) {
  const Tensor& query = call.query;
  const at::TensorOptions sums = query.options().dtype(ops::accumulation_type(query.scalar_type()));
  const auto [batch, heads, queries] = std::tuple(query.size(0), query.size(1), query.size(2));
  // The result over no keys.
  sequence::Results whole{at::zeros({batch, heads, queries, call.value.size(3)}, sums),
                          at::full({batch, heads, queries}, -INFINITY, sums),
                          at::zeros({batch, heads, queries, 2}, sums)};
  whole.softmax.select(3, 0).copy_(whole.lse);

  for_each_block(ring, call, [&](const Step& step, const Block& block) {
    for (const Meeting& meeting : ring.plan.meetings(step.owner, step.rank)) {
      absorb(whole, meeting.query_rows,
             sequence::Dispatch::forward(call_for(call, step, block, meeting)));
    }
  });
  whole.out = whole.out.to(query.scalar_type());
  return whole;
}

ops::Tensors ring_backward(const Ring& ring, const sequence::Backward& whole) {
  const sequence::Call& call = whole.call;
  const at::ScalarType sums = ops::accumulation_type(call.query.scalar_type());
  ops::Wanted wanted = whole.wanted;
  const bool returns_blocks = wanted[1] || wanted[2];
  wanted[1] = wanted[2] = returns_blocks;
  ops::Tensors totals(wanted.size());
  for (size_t n = 0; n < totals.size(); ++n) {
    if (wanted[n]) {
      totals[n] = at::zeros_like(call.*ops::kInputs<sequence::Call>[n], sums);
    }
  }

  // The gradients of this rank's block, from the rank that read it in the step before.
  std::optional<Transfer> returning;
  Block places;
  const auto collect = [&] {
    const Block returned = returning ? std::move(*returning).finish() : Block();
    for (size_t n = 0; n < returned.size(); ++n) {
      places[n].add_(returned[n]);
    }
  };

  for_each_block(ring, call, [&](const Step& step, const Block& block) {
    const std::vector<Piece> segments = ring.plan.block(step.owner, step.rank);
    const bool is_own = step.owner == step.rank;
    Block gradients;
    if (returns_blocks) {
      gradients =
          is_own ? cut_block(segments, totals[1], totals[2]) : allocate_block(segments, call, sums);
      std::ranges::for_each(gradients, &Tensor::zero_);
    }
    for (const Meeting& meeting : ring.plan.meetings(step.owner, step.rank)) {
      const core::Range rows = meeting.query_rows;
      const ops::Tensors part = sequence::Dispatch::backward({call_for(call, step, block, meeting),
                                                              rows_of(whole.out, rows),
                                                              rows_of(whole.softmax, rows),
                                                              rows_of(whole.out_gradient, rows),
                                                              {},
                                                              wanted,
                                                              /*is_part=*/true});
      for (size_t n = 0; n < part.size(); ++n) {
        if (!wanted[n]) {
          continue;
        }
        if (n == 1 || n == 2) {
          add_heads(rows_of(gradients[2 * meeting.segment + n - 1], meeting.key_rows), part[n]);
        } else {
          (n == 0 ? rows_of(totals[n], rows) : totals[n]).add_(part[n]);
        }
      }
    }
    if (returns_blocks && !is_own) {
      collect();
      const std::vector<Piece> read = ring.plan.block(step.rank, step.reader);
      places = cut_block(read, totals[1], totals[2]);
      returning.emplace(*ring.group, kGradientTag, std::move(gradients), step.owner,
                        allocate_block(read, call, sums), step.reader);
    }
  });
  collect();
  return totals;
}

}  // namespace attnops::distributed
