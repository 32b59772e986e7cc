#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace examples::graph {

struct Molecule {
  int64_t label = 0;
  std::vector<int64_t> atoms;  // their types
  /// A bond is listed once in each direction. Its ends count from the molecule's first atom.
  std::vector<int64_t> sources, targets, bonds;
};

struct MoleculeSet {
  std::vector<Molecule> molecules;
  int64_t classes = 0, atom_types = 0, bond_types = 0;
};

/// The TU format: NAME_A.txt, NAME_graph_indicator.txt and NAME_graph_labels.txt, with
/// NAME_node_labels.txt and NAME_edge_labels.txt if there are types. A fault throws
/// std::runtime_error, and names the file.
MoleculeSet read_molecules(const std::string& folder);

/// Chains of atoms, whose class says only whether a bond is a double one.
MoleculeSet generated_molecules();

}  // namespace examples::graph
