#include "graph/network.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <set>
#include <stdexcept>

#include "graph/fields.h"

namespace examples::graph {
namespace {

constexpr std::array<std::string_view, 4> kSplitNames = {"train", "valid", "test", "none"};

void add_node(Network& network, std::string_view line) {
  const Words fields = split_fields(line);
  if (fields.empty()) {
    return;
  }
  const size_t split = std::ranges::find(kSplitNames, lower_case(fields[0])) - kSplitNames.begin();
  if (split == kSplitNames.size()) {
    throw std::invalid_argument(
        fmt::format("the split must be train, valid, test or none, got \"{}\"", fields[0]));
  }
  // An empty column would otherwise make the first word the class.
  const size_t mark = line.find_first_of("\t,;");
  if (fields.size() < 2 || (mark != line.npos && split_fields(line.substr(0, mark)).size() == 1 &&
                            split_fields(split_at(line, line[mark])[1]).empty())) {
    throw std::invalid_argument("a class must follow the split, got none");
  }
  const int64_t label = read_number(fields[1], "the class");
  if (split <= kTest) {
    network.members.at(split).push_back(network.nodes);
    network.labels.at(split).push_back(label);
  }
  std::set<int64_t> words;
  for (size_t n = 2; n < fields.size(); ++n) {
    words.insert(read_number(fields[n], "a word", 0));
  }
  network.word_nodes.insert(network.word_nodes.end(), words.size(), network.nodes++);
  network.word_numbers.insert(network.word_numbers.end(), words.begin(), words.end());
}

void number_classes(Network& network) {
  std::vector<int64_t> all;
  for (const std::vector<int64_t>& labels : network.labels) {
    all.insert(all.end(), labels.begin(), labels.end());
  }
  network.classes = renumber(all);
  auto next = all.begin();
  for (std::vector<int64_t>& labels : network.labels) {
    std::ranges::generate(labels, [&] { return *next++; });
  }
}

Network parse_network(std::string_view nodes, const std::string& nodes_name, std::string_view edges,
                      const std::string& edges_name) {
  Network network;
  for_each_line(nodes, nodes_name, [&](std::string_view line) { add_node(network, line); });
  for (const Split split : {kTrain, kValid, kTest}) {
    if (network.members.at(split).empty()) {
      throw std::runtime_error(fmt::format("{} must have a node of the split {}, got none",
                                           nodes_name, kSplitNames.at(split)));
    }
  }
  number_classes(network);
  network.words = std::max<int64_t>(1, renumber(network.word_numbers));

  std::vector<std::pair<int64_t, int64_t>> pairs;
  for_each_line(edges, edges_name, [&](std::string_view line) {
    const Words ends = split_fields(line);
    if (ends.size() == 2) {
      const int64_t first = read_number(ends[0], "a node", 0, network.nodes - 1);
      const int64_t second = read_number(ends[1], "a node", 0, network.nodes - 1);
      pairs.insert(pairs.end(), {{first, second}, {second, first}});
    } else if (!ends.empty()) {
      throw std::invalid_argument(fmt::format("an edge must have 2 nodes, got {}", ends.size()));
    }
  });
  std::ranges::sort(pairs);
  pairs.erase(std::ranges::unique(pairs).begin(), pairs.end());
  for (const auto& [target, source] : pairs) {
    network.sources.push_back(source);
    network.targets.push_back(target);
  }
  return network;
}

}  // namespace

Network read_network(const std::string& nodes_path, const std::string& edges_path) {
  return parse_network(read_text(nodes_path), nodes_path, read_text(edges_path), edges_path);
}

Network generated_network() {
  constexpr uint32_t kClasses = 3;
  constexpr uint32_t kMembers = 100;
  std::mt19937 draw;  // NOLINT(bugprone-random-generator-seed): always the same graph
  std::string nodes;
  std::string edges;
  for (uint32_t node = 0; node < kClasses * kMembers; ++node) {
    const uint32_t own = node % kClasses;
    // One of `count` things that belong to the node's class, or at times to any.
    const auto mostly_own = [&](uint32_t count, uint32_t percent) {
      const uint64_t label = draw() % 100 < percent ? own : draw() % kClasses;
      return draw() % count * kClasses + label;
    };
    const auto word = mostly_own(4, 60);
    nodes += fmt::format("{}\t{}\t{}\n", kSplitNames.at(node / kMembers), own, word);
    for (int edge = 0; edge < 4; ++edge) {
      edges += fmt::format("{}\t{}\n", node, mostly_own(kMembers, 90));
    }
  }
  return parse_network(nodes, "generated nodes", edges, "generated edges");
}

}  // namespace examples::graph
