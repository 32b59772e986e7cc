#pragma once

#include <c10/core/Device.h>

#include "graph/molecules.h"
#include "graph/network.h"

// Each trains, shows its progress, and ends standard output with the test accuracy.
namespace examples::graph {

/// `epochs` is a bound: it stops once the validation loss no longer falls.
void label_nodes(const Network& network, int64_t epochs, at::Device device);

void label_molecules(const MoleculeSet& set, int64_t epochs, int64_t folds, at::Device device);

}  // namespace examples::graph
