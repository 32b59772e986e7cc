#include "cpu/edge_groups.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "cpu/aten_runtime.h"
#include "cpu/execute.h"

namespace attnops::cpu {
namespace {

using core::Link;
using core::Range;

/// A stable counting sort. for_each_link(range, visit) calls visit(node, link) for those links.
///
/// Each part of the links has a count for every node, so sparse graphs get few parts.
template <class ForEachLink>
GroupedEdges group(int64_t nodes, int64_t count, const ForEachLink& for_each_link) {
  constexpr int64_t kLeastPart = 1 << 15;
  const int64_t parts =
      core::clamp(std::min(count / kLeastPart, 4 * count / (nodes + 1)), 1, available_threads());
  std::vector<std::vector<int32_t>> places(parts);
  const auto for_each_part = [&](const auto& work) {
    share_out(parts, parts, [&](Range some) {
      for (int64_t part = some.begin; part < some.end; ++part) {
        work(places[part], Range{part * count / parts, (part + 1) * count / parts});
      }
    });
  };
  GroupedEdges groups;
  groups.own_starts.resize(nodes + 1);
  groups.own_links = std::make_unique_for_overwrite<Link[]>(count);
  groups.starts = groups.own_starts.data();
  groups.links = groups.own_links.get();
  groups.nodes = nodes;
  Link* const links = groups.own_links.get();

  // The links are written while they come in order, which may be all that is needed.
  std::atomic<bool> is_sorted = true;
  for_each_part([&](std::vector<int32_t>& counts, Range range) {
    counts.resize(nodes);
    int64_t last = 0;
    for_each_link(Range{range.begin - 1, range.begin}.within({0, count}),
                  [&](int64_t node, Link) { last = node; });
    int64_t in_order = range.begin;
    for_each_link(range, [&](int64_t node, Link link) {
      ++counts[node];
      if (node >= last) {
        links[in_order++] = link;
        last = node;
      } else {
        last = nodes;
      }
    });
    if (in_order < range.end) {
      is_sorted = false;
    }
  });
  int32_t total = 0;
  for (int64_t node = 0; node < nodes; ++node) {
    for (std::vector<int32_t>& counts : places) {
      total += std::exchange(counts[node], total);
    }
    groups.own_starts[node + 1] = total;
  }
  if (!is_sorted) {
    for_each_part([&](std::vector<int32_t>& next, Range range) {
      for_each_link(range, [&](int64_t node, Link link) { links[next[node]++] = link; });
    });
  }
  return groups;
}

}  // namespace

int64_t threads_for(const core::GraphProblem& problem) {
  constexpr int64_t kElementsPerThread = 1 << 16;
  constexpr int64_t kCostOfHead = 16;
  const int64_t row =
      std::max<int64_t>(1, problem.heads * (problem.depth + problem.value_depth + kCostOfHead));
  return core::clamp((problem.edges + problem.queries) / core::ceil_div(kElementsPerThread, row), 1,
                     available_threads());
}

GroupedEdges group_by_query(const core::GraphProblem& problem) {
  const auto for_each_link = [&](Range edges, const auto& visit) {
    const core::Lengths keys = problem.key_of_edge;
    const core::Lengths queries = problem.query_of_edge;
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
      const int64_t key = keys[edge];
      const int64_t query = queries[edge];
      if (key < 0 || key >= problem.keys || query < 0 || query >= problem.queries) {
        throw EdgeOutOfRange(edge);
      }
      visit(query, Link{static_cast<int32_t>(key), static_cast<int32_t>(edge)});
    }
  };
  try {
    return group(problem.queries, problem.edges, for_each_link);
  } catch (const EdgeOutOfRange&) {
    // The thread that failed first need not have had the first such edge.
    for_each_link({0, problem.edges}, [](int64_t, Link) {});
    throw;
  }
}

GroupedEdges group_by_key(const core::GraphProblem& problem, const GroupedEdges& by_query) {
  return group(problem.keys, problem.edges, [&](Range positions, const auto& visit) {
    const std::vector<int32_t>& starts = by_query.own_starts;
    int64_t query = std::ranges::upper_bound(starts, positions.begin) - starts.begin() - 1;
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      while (starts[query + 1] <= position) {
        ++query;
      }
      visit(by_query.links[position].other_node,
            Link{static_cast<int32_t>(query), static_cast<int32_t>(position)});
    }
  });
}

std::vector<NodeTask> share_nodes(const GroupedEdges& groups, int64_t threads) {
  constexpr int64_t kTasksPerThread = 8;
  constexpr int64_t kLeastShare = 256;
  const int64_t cost = groups.count() + groups.nodes;
  const int64_t share =
      threads == 1 ? cost : std::max(kLeastShare, cost / (kTasksPerThread * threads));
  const int32_t* const starts = groups.starts;
  const auto cost_before = [&](const int32_t& start) { return start + (&start - starts); };
  std::vector<NodeTask> tasks;
  for (int64_t node = 0; node < groups.nodes; node = tasks.back().nodes.end) {
    const Range own = groups.of(node);
    if (own.size() > share) {
      for (int64_t first = own.begin; first < own.end; first += share) {
        tasks.push_back({{node, node + 1}, Range{first, first + share}.within(own), true});
      }
      continue;
    }
    const int64_t end =
        std::ranges::upper_bound(starts + node + 2, starts + groups.nodes + 1,
                                 cost_before(starts[node]) + share, {}, cost_before) -
        starts - 1;
    tasks.push_back({{node, end}, {own.begin, starts[end]}, false});
  }
  return tasks;
}

}  // namespace attnops::cpu
