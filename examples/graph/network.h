#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace examples::graph {

enum Split : uint8_t { kTrain, kValid, kTest };

/// One graph, such as papers and their citations, in which some nodes have a class.
struct Network {
  int64_t nodes = 0, classes = 0, words = 0;
  std::array<std::vector<int64_t>, 3> members, labels;  // by Split
  /// Node word_nodes[n] has the word word_numbers[n]. The pairs are distinct and in order.
  std::vector<int64_t> word_nodes, word_numbers;
  /// Each edge, once in each direction.
  std::vector<int64_t> sources, targets;
};

/// A line for each node: its split, its class and the numbers of its words. A line for each edge:
/// two nodes, counted from 0. A fault throws std::runtime_error, and names the file and the line.
Network read_network(const std::string& nodes_path, const std::string& edges_path);

/// Three communities. A node's own words say little, and its neighbours' say much.
Network generated_network();

}  // namespace examples::graph
