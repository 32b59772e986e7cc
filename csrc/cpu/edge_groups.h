#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "core/graph.h"

// Groups a graph's edges by one end, and shares the groups out between threads.
namespace attnops::cpu {

/// The first edge that names a node which does not exist.
struct EdgeOutOfRange : std::exception {
  explicit EdgeOutOfRange(int64_t number) : edge(number) {}
  int64_t edge;
};

struct GroupedEdges : core::EdgeGroups {
  core::Range of(int64_t node) const { return {starts[node], starts[node + 1]}; }
  int64_t count() const { return starts[nodes]; }

  std::vector<int32_t> own_starts;
  std::unique_ptr<core::Link[]> own_links;
};

/// No more than the work repays.
int64_t threads_for(const core::GraphProblem& problem);

GroupedEdges group_by_query(const core::GraphProblem& problem);
GroupedEdges group_by_key(const core::GraphProblem& problem, const GroupedEdges& by_query);

/// Some nodes with all their links, or a part of one hub's.
struct NodeTask {
  core::Range nodes, links;
  bool is_part;
};

/// Tasks of about equal cost, in order. A node costs as much as an edge.
std::vector<NodeTask> share_nodes(const GroupedEdges& groups, int64_t threads);

}  // namespace attnops::cpu
