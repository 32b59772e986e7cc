#include "graph/molecules.h"

#include <fmt/ranges.h>

#include <filesystem>
#include <random>
#include <set>
#include <stdexcept>

#include "graph/fields.h"

namespace examples::graph {
namespace {

/// The path up to the end of NAME.
std::string find_stem(const std::string& folder) {
  constexpr std::string_view kEnding = "_A.txt";
  std::set<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    // macOS leaves hidden companions of each file.
    if (const std::string name = entry.path().filename();
        name.ends_with(kEnding) && !name.starts_with('.')) {
      found.insert(entry.path());
    }
  }
  if (found.size() != 1) {
    throw std::runtime_error(
        fmt::format("{} must have one file named NAME{}, got {}", folder, kEnding,
                    found.empty() ? "none" : fmt::to_string(fmt::join(found, " and "))));
  }
  return found.begin()->substr(0, found.begin()->size() - kEnding.size());
}

/// Calls read(fields) for each line that is not blank.
void for_each_row(const std::string& path, size_t columns,
                  const std::function<void(const Words&)>& read) {
  for_each_line(read_text(path), path, [&](std::string_view line) {
    const Words fields = split_fields(line);
    if (fields.size() == columns) {
      read(fields);
    } else if (!fields.empty()) {
      throw std::invalid_argument(fmt::format("a line must have {} {}, got {}", columns,
                                              columns == 1 ? "number" : "numbers", fields.size()));
    }
  });
}

std::vector<int64_t> read_labels(const std::string& path) {
  std::vector<int64_t> labels;
  for_each_row(path, 1,
               [&](const Words& row) { labels.push_back(read_number(row[0], "a label")); });
  return labels;
}

/// Without the file, all are of one type.
std::vector<int64_t> read_types(const std::string& path, size_t count, const std::string& of_what) {
  std::vector types =
      std::filesystem::exists(path) ? read_labels(path) : std::vector<int64_t>(count);
  if (types.size() != count) {
    throw std::runtime_error(
        fmt::format("{} must have a label for each of the {} lines of {}, got {}", path, count,
                    of_what, types.size()));
  }
  return types;
}

}  // namespace

MoleculeSet read_molecules(const std::string& folder) {
  const std::string stem = find_stem(folder);
  const std::string owners_path = stem + "_graph_indicator.txt";
  std::vector<int64_t> labels = read_labels(stem + "_graph_labels.txt");
  MoleculeSet set{std::vector<Molecule>(labels.size()), renumber(labels)};

  std::vector<int64_t> owners;
  for_each_row(owners_path, 1, [&](const Words& row) {
    owners.push_back(read_number(row[0], "a graph", 1, std::ssize(labels)) - 1);
  });
  std::vector<int64_t> atoms = read_types(stem + "_node_labels.txt", owners.size(), owners_path);
  set.atom_types = renumber(atoms);
  std::vector<int64_t> places;
  for (size_t atom = 0; atom < atoms.size(); ++atom) {
    places.push_back(std::ssize(set.molecules[owners[atom]].atoms));
    set.molecules[owners[atom]].atoms.push_back(atoms[atom]);
  }
  for (size_t n = 0; n < labels.size(); ++n) {
    set.molecules[n].label = labels[n];
    if (set.molecules[n].atoms.empty()) {
      throw std::runtime_error(
          fmt::format("{} must give each of the {} graphs a node, got none for graph {}",
                      owners_path, labels.size(), n + 1));
    }
  }

  std::vector<int64_t> bond_owners;
  for_each_row(stem + "_A.txt", 2, [&](const Words& row) {
    const int64_t source = read_number(row[0], "a node", 1, std::ssize(atoms)) - 1;
    const int64_t target = read_number(row[1], "a node", 1, std::ssize(atoms)) - 1;
    if (owners[source] != owners[target]) {
      throw std::invalid_argument(
          fmt::format("an edge must lie within one graph, got graphs {} and {}", owners[source] + 1,
                      owners[target] + 1));
    }
    Molecule& molecule = set.molecules[bond_owners.emplace_back(owners[source])];
    molecule.sources.push_back(places[source]);
    molecule.targets.push_back(places[target]);
  });
  std::vector bonds = read_types(stem + "_edge_labels.txt", bond_owners.size(), stem + "_A.txt");
  set.bond_types = std::max<int64_t>(1, renumber(bonds));
  for (size_t bond = 0; bond < bonds.size(); ++bond) {
    set.molecules[bond_owners[bond]].bonds.push_back(bonds[bond]);
  }
  return set;
}

MoleculeSet generated_molecules() {
  MoleculeSet set{std::vector<Molecule>(60), 2, 3, 2};
  std::mt19937 engine;  // NOLINT(bugprone-random-generator-seed): always the same set
  const auto below = [&](int64_t count) { return static_cast<int64_t>(engine() % count); };
  for (Molecule& molecule : set.molecules) {
    const int64_t size = 4 + below(6);
    molecule.label = below(2);
    const int64_t doubled = molecule.label == 1 ? 1 + below(size - 1) : 0;
    molecule.atoms.push_back(below(set.atom_types));
    for (int64_t atom = 1; atom < size; ++atom) {
      molecule.atoms.push_back(below(set.atom_types));
      molecule.sources.insert(molecule.sources.end(), {atom - 1, atom});
      molecule.targets.insert(molecule.targets.end(), {atom, atom - 1});
      molecule.bonds.insert(molecule.bonds.end(), 2, atom == doubled ? 1 : 0);
    }
  }
  return set;
}

}  // namespace examples::graph
