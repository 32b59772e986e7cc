// Labels the nodes of one graph, or whole molecules, by attention over edges.

#include "common/program.h"
#include "graph/commands.h"

int main(int argc, char** argv) {
  using namespace examples;
  using namespace examples::graph;
  CLI::App app("Labels nodes or molecules. With no files, it runs on a small generated graph.",
               "graph");
  CommonFlags common;
  common.add_to(app);
  app.fallthrough()->require_subcommand(0, 1);

  std::string nodes_path;
  std::string edges_path;
  int64_t node_epochs = 10'000;
  CLI::App* nodes = app.add_subcommand("nodes", "Trains GAT to label the nodes of one graph");
  auto* nodes_flag =
      nodes->add_option("--nodes", nodes_path, "A line for each node: split, class and words");
  auto* edges_flag =
      nodes->add_option("--edges", edges_path, "A line for each edge: two nodes, from 0");
  nodes_flag->needs(edges_flag);
  edges_flag->needs(nodes_flag);
  nodes->add_option("--epochs", node_epochs, "At most")->check(CLI::Range(1, INT32_MAX));

  std::string folder;
  int64_t molecule_epochs = 60;
  int64_t folds = 10;
  CLI::App* molecules =
      app.add_subcommand("molecules", "Cross-validates a classifier of molecules");
  const auto* folder_flag = molecules->add_option("--data", folder, "A folder in the TU format")
                                ->check(CLI::ExistingDirectory);
  molecules->add_option("--epochs", molecule_epochs, "For each fold")
      ->check(CLI::Range(1, INT32_MAX));
  molecules->add_option("--folds", folds, "Parts that are tested in turn")
      ->check(CLI::Range(2, INT32_MAX));

  return run_program(app, argc, argv, [&] {
    const at::Device device = common.start();
    if (molecules->parsed()) {
      label_molecules(folder_flag->empty() ? generated_molecules() : read_molecules(folder),
                      molecule_epochs, folds, device);
    } else {
      label_nodes(nodes_flag->empty() ? generated_network() : read_network(nodes_path, edges_path),
                  node_epochs, device);
    }
    return 0;
  });
}
