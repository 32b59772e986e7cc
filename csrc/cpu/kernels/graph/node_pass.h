#pragma once

#include <atomic>
#include <span>

#include "cpu/aten_runtime.h"
#include "cpu/edge_groups.h"
#include "cpu/kernels/graph/edge_rows.h"

// Runs a pass over every node's links. A worker takes a node in three steps:
//
//     measure(node, links, is_whole) leaves in `measures` what the second step needs of all links
//     add_up(node, links, is_whole)  leaves its sums in `sums`
//     finish(node)                   writes them
//
// The parts of a hub take each of the first two on many threads, and are joined in order.
namespace attnops::cpu::ATTNOPS_ISA {

template <class T>
class NodeWorker {
 public:
  /// Adds another part's measures.
  void join(const std::vector<T>& other) {
    add_row(measures.data(), other.data(), std::ssize(other));
  }
  void end_task(int64_t /*task*/) {}

  std::vector<T> measures, sums;

 protected:
  NodeWorker(const core::GraphProblem& problem, const GroupedEdges& groups)
      : problem_(problem), groups_(groups), batch_(batch_edges(problem)), heads_(problem.heads) {}

  /// A row for each edge of a batch, and a column for each head.
  Scratch<T> make_table() const { return {batch_, heads_}; }

  template <class Visit>
  ATTNOPS_INLINE void for_each_batch(Range links, const Visit& visit) const {
    for (int64_t first = links.begin; first < links.end; first += batch_) {
      visit(Range{first, std::min(first + batch_, links.end)});
    }
  }

  /// Calls read(slot, link) for each link of the batch, and expect(link) for as many later ones.
  template <class Read, class Expect>
  ATTNOPS_INLINE void for_each_link(Range batch, const Read& read, const Expect& expect) const {
    constexpr int64_t kLinksAhead = 16;
    const int64_t last = problem_.edges - 1;
    for (int64_t index = batch.begin; index < batch.end; ++index) {
      expect(groups_.links[std::min(index + kLinksAhead, last)]);
      read(index - batch.begin, groups_.links[index]);
    }
  }

  ATTNOPS_INLINE void read_others(Range batch, EdgeRows<T>& rows) const {
    for_each_link(
        batch, [&](int64_t slot, core::Link link) { rows.read(slot, link.other_node, link.edge); },
        [&](core::Link link) { rows.expect(link.other_node, link.edge); });
  }

  /// Whether a node's one batch is still in the tables from its first step.
  bool is_held(Range links, bool is_whole) const { return is_whole && links.size() <= batch_; }

  const core::GraphProblem& problem_;
  const GroupedEdges& groups_;
  const int64_t batch_, heads_;
};

template <class T, class MakeWorker>
void run_node_pass(const GroupedEdges& groups, const std::vector<NodeTask>& tasks, int64_t threads,
                   const MakeWorker& make_worker) {
  const int64_t count = std::ssize(tasks);
  const auto for_each_task = [&](const auto& work) {
    std::atomic<int64_t> next = 0;
    run_on_threads(std::min(threads, count), [&] {
      auto worker = make_worker();
      for (int64_t task = next++; task < count; task = next++) {
        work(worker, tasks[task], task);
        worker.end_task(task);
      }
    });
  };
  std::vector<std::vector<T>> of_parts(count);
  for_each_task([&](auto& worker, const NodeTask& task, int64_t number) {
    for (int64_t node = task.nodes.begin; node < task.nodes.end; ++node) {
      const Range links = task.is_part ? task.links : groups.of(node);
      worker.measure(node, links, !task.is_part);
      if (task.is_part) {
        of_parts[number] = worker.measures;
      } else {
        worker.add_up(node, links, true);
        worker.finish(node);
      }
    }
  });
  if (std::ranges::none_of(tasks, &NodeTask::is_part)) {
    return;
  }

  const auto for_each_hub = [&](const auto& visit) {
    for (int64_t first = 0, end = 0; first < count; first = end) {
      while (end < count && tasks[end].nodes.begin == tasks[first].nodes.begin) {
        ++end;
      }
      if (tasks[first].is_part) {
        visit(tasks[first].nodes.begin, std::span(of_parts).subspan(first, end - first));
      }
    }
  };
  auto joiner = make_worker();
  for_each_hub([&](int64_t, std::span<std::vector<T>> parts) {
    joiner.measures = parts[0];
    for (const std::vector<T>& part : parts.subspan(1)) {
      joiner.join(part);
    }
    std::ranges::fill(parts, joiner.measures);
  });
  for_each_task([&](auto& worker, const NodeTask& task, int64_t number) {
    if (task.is_part) {
      worker.measures = of_parts[number];
      worker.add_up(task.nodes.begin, task.links, false);
      of_parts[number] = worker.sums;
    }
  });
  for_each_hub([&](int64_t node, std::span<std::vector<T>> parts) {
    std::ranges::fill(joiner.sums, 0);
    for (const std::vector<T>& part : parts) {
      add_row(joiner.sums.data(), part.data(), std::ssize(part));
    }
    joiner.finish(node);
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
