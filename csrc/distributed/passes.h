#pragma once

#include "distributed/plan.h"
#include "ops/sequence/declarations.h"

// In step s, each rank reads the block of the rank s places before it in the ring, while the block
// of step s + 1 arrives. A block comes straight from its owner, so one that is out of a rank's
// reach never passes through it, and its gradients go straight back.
namespace attnops::distributed {

namespace sequence = ops::sequence;

struct Ring {
  c10::intrusive_ptr<c10d::ProcessGroup> group;
  Plan plan;
};

/// `call` holds this rank's slices. The softmax states are those of the whole sequence.
sequence::Results ring_forward(const Ring& ring, const sequence::Call& call);

/// The wanted gradients, in the inputs' shapes and the accumulation type.
ops::Tensors ring_backward(const Ring& ring, const sequence::Backward& whole);

}  // namespace attnops::distributed
