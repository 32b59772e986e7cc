#pragma once

#include "core/pair_interpreter.h"
#include "cuda/tiles/item.h"

// flex_attention's plans over a tile. Each thread runs them for its own pairs, one after another.
namespace attnops::cuda {

struct GlobalReader {
  template <class X>
  ATTNOPS_DEVICE X read(const X* address) const {
    return load_global<X>(address);
  }
};

/// Runs a plan that adds to no gradient.
struct ReadingMachine : GlobalReader {
  ATTNOPS_DEVICE void accumulate(const core::Step&, int64_t, core::Value) const {}
};

/// Adds to captured tensors' gradients with no atomics. All the threads post their terms in shared
/// memory, and each then adds, in the threads' order, those for the elements that it owns. So every
/// thread of the block must run the same steps.
template <class Engine>
struct AddingMachine : GlobalReader {
  struct alignas(16) Term {
    int64_t element;
    double value;
  };
  static_assert(Engine::kLendsPairTile &&
                Engine::kThreads * sizeof(Term) <= Engine::kRows * Engine::kColumns * 4);

  double* sums;  // null if this block adds nothing

  ATTNOPS_DEVICE void accumulate(const core::Step& step, int64_t index, core::Value value) const {
    if (sums == nullptr) {
      return;
    }
    const Shared<Term> terms{0};
    sync_block();
    terms.store(thread_index(), {step.immediate + index, value.as<typename Engine::T>()});
    sync_block();
    Term run{};  // of terms for one element
    ATTNOPS_ROLLED
    for (int thread = 0; thread < Engine::kThreads; ++thread) {
      const Term term = terms[thread];
      if (term.value != 0 && term.element % Engine::kThreads == thread_index()) {
        if (term.element != run.element) {
          add(run);
          run = {term.element, 0};
        }
        run.value += term.value;
      }
    }
    add(run);
  }

  ATTNOPS_DEVICE void add(const Term& term) const {
    if (term.value != 0) {
      add_to_global(sums + term.element, term.value);
    }
  }
};

ATTNOPS_DEVICE void fail_at_fault() {
  fail_assertion(
      "attnops: a score_mod or a mask_mod must index within its tensors, and must not divide an "
      "integer by 0, at every visible pair");
}

/// Replaces each value by change(place, whether the pair exists, value, the same pair of `other`).
/// A pair that does not exist is given the nearest place that does, since plans count on that. The
/// loop is rolled, to hold one copy of the interpreter, so the values pass through local memory.
template <class Values, class Change>
ATTNOPS_DEVICE void change_pairs(const core::Problem& problem, Shared<Row> rows, Index first_key,
                                 Values& values, Values other, const Change& change) {
  constexpr int kPairs = Values::kQueries * Values::kKeys;
  typename Values::T own[kPairs];
  typename Values::T others[kPairs];
  for_each<kPairs>([&](int n) {
    own[n] = values(n / Values::kKeys, n % Values::kKeys);
    others[n] = other(n / Values::kKeys, n % Values::kKeys);
  });
  const int64_t batch = stored_item<typename Values::Owner>().batch;
  ATTNOPS_ROLLED
  for (int n = 0; n < kPairs; ++n) {
    const Row row = rows[Values::query(n / Values::kKeys)];
    const int64_t key = int64_t{first_key} + Values::key(n % Values::kKeys);
    const core::Place place{batch, row.head, lesser<int64_t>(row.query, problem.queries - 1),
                            lesser(key, problem.keys - 1)};
    own[n] = change(place, key < row.end_key, own[n], others[n]);
  }
  for_each<kPairs>([&](int n) { values(n / Values::kKeys, n % Values::kKeys) = own[n]; });
}

/// From scaled scores to logits.
template <class Logits>
ATTNOPS_DEVICE void apply_programs(const Arguments& arguments, Shared<Row> rows, Index first_key,
                                   Logits& logits) {
  using T = typename Logits::T;
  const core::Programs& programs = arguments.problem.programs;
  const core::BlockMap& map = programs.blocks;
  const auto logit_of = [&](const core::Place& place, bool exists, T score, T) -> T {
    core::BlockKind kind = exists ? core::BlockKind::Full : core::BlockKind::Hidden;
    if (exists && map) {
      kind = load_global<core::BlockKind>(
          map.row(place.batch, place.head, place.query / map.block_queries) +
          place.key / map.block_keys);
    }
    if (kind == core::BlockKind::Hidden) {
      return -INFINITY;
    }
    core::Value slots[kMaxPlanSlots];
    core::Value logit = core::Value::of(score);
    ATTNOPS_ROLLED
    for (int n = 0; n < (kind == core::BlockKind::Partial ? 2 : 1); ++n) {
      if (const core::Plan& plan = n == 0 ? programs.score : programs.mask; plan) {
        logit = core::run_for_pair(plan, place, logit, {}, slots, ReadingMachine{});
      }
    }
    if (core::is_fault(logit.as<T>())) {
      fail_at_fault();
    }
    return logit.as<T>();
  };
  change_pairs(arguments.problem, rows, first_key, logits, logits, logit_of);
}

/// From the logits' gradients to those of the scaled scores. The query-gradient kernel also adds to
/// the captured tensors' gradients, in its first slice.
template <class Values>
ATTNOPS_DEVICE void differentiate_programs(const Arguments& arguments, Shared<Row> rows,
                                           Index first_key, const Values& unscaled_scores,
                                           Values& gradients) {
  using T = typename Values::T;
  using Engine = typename Values::Owner;
  const core::Plan& plan = arguments.problem.programs.derivative;
  if (!plan) {
    return;
  }
  const Item item = stored_item<Engine>();
  std::conditional_t<Values::kKeysAreRows, ReadingMachine, AddingMachine<Engine>> machine{};
  if constexpr (!Values::kKeysAreRows) {
    if (arguments.gradients.captured && item.first_column == 0) {
      machine.sums =
          arguments.wave.captured_copies + item.table_copy * arguments.gradients.captured.elements;
    }
  }
  const T scale = arguments.constants<T>().scale;
  const auto gradient_of = [&](const core::Place& place, bool exists, T given, T score) {
    const T gradient = exists ? given : 0;
    core::Value slots[kMaxPlanSlots];
    const core::Value result = core::run_for_pair(plan, place, core::Value::of(score * scale),
                                                  core::Value::of(gradient), slots, machine);
    return plan.has_result ? result.as<T>() : gradient;
  };
  change_pairs(arguments.problem, rows, first_key, gradients, unscaled_scores, gradient_of);
}

}  // namespace attnops::cuda
