"""The graph example, on its generated graphs and on small files."""

import re

import pytest
from programs import fail, succeed

# Node 6 has no word, and node 7 no edge.
NODES = [
    *(
        f"{split}\t{label}\t{words}"
        for split in ("train", "valid", "test")
        for label, words in [(-4, "5 900000000000"), (70, "3")]
    ),
    "test\t70\t",
    "none\t0\t3",
]
EDGES = ["0\t2", "2\t4", "1\t3", "3\t5", "6\t1", "6\t5"]
MOLECULES = {
    "A": ["1, 2", "2, 1", "3, 4", "4, 3"],
    "edge_labels": ["0", "0", "7", "7"],
    "graph_indicator": ["1", "1", "2", "2", "3"],
    "graph_labels": ["1", "-1", "1"],
    "node_labels": ["0", "2", "0", "2", "5"],
}


def accuracy(report):
    return float(re.fullmatch(r"\S+ accuracy: (\S+)%", report.splitlines()[-1])[1])


def node_flags(folder, nodes=NODES, edges=EDGES, save="\n".join):
    for name, lines in [("nodes", nodes), ("edges", edges)]:
        (folder / name).write_bytes(save(lines).encode())
    return "nodes", "--nodes", folder / "nodes", "--edges", folder / "edges", "--epochs", 40


def molecule_flags(folder, **changes):
    for name, lines in (MOLECULES | changes).items():
        if lines is not None:
            (folder / f"TOY_{name}.txt").write_text("\n".join(lines))
    return "molecules", "--data", folder, "--folds", 3, "--epochs", 1


def test_neighbours_label_the_generated_nodes():
    # A node's own word gives its class 73% of the time.
    assert accuracy(succeed("graph", "nodes", "--epochs", 100)) >= 85


def test_bond_types_label_the_generated_molecules():
    assert accuracy(succeed("graph", "molecules", "--folds", 2, "--epochs", 40)) >= 90


def test_files_as_people_save_them(tmp_path):
    clean = succeed("graph", *node_flags(tmp_path))
    assert clean.startswith("8 nodes, 12 directed edges, 3 words and 2 classes")
    assert clean.endswith("test accuracy: 100.0%\n")

    def as_a_spreadsheet(lines):
        return "\ufeff" + "\r\n\r\n".join(line.replace("\t", ",") for line in lines) + "\r\n"

    both_ways = EDGES + [line[::-1] for line in EDGES]
    assert succeed("graph", *node_flags(tmp_path, NODES, both_ways, as_a_spreadsheet)) == clean

    def as_floats(lines):
        return re.sub(r"\d+", r"\g<0>.0", "\n".join(lines))

    assert succeed("graph", *node_flags(tmp_path, NODES, EDGES, as_floats)) == clean


def test_a_graph_with_no_word_and_no_edge(tmp_path):
    nodes = ["train\t0", "valid\t0", "test\t0"]
    assert accuracy(succeed("graph", *node_flags(tmp_path, nodes, []))) == 100


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (
            [*NODES, "dev\t1\t2"],
            EDGES,
            'nodes:9: the split must be train, valid, test or none, got "dev"',
        ),
        ([*NODES, "test\t\t2 3"], EDGES, "nodes:9: a class must follow the split, got none"),
        ([*NODES, "test\t1\t2.5"], EDGES, "nodes:9: a word must be a whole number"),
        ([*NODES, "test\t1\t1,744"], EDGES, 'nodes:9: "1,744" could be one number or several'),
        ([*NODES, "test\t1\t1,000.0"], EDGES, '"1,000.0" could be one number or several'),
        ([*NODES, "test\t1\t1.000"], EDGES, 'no mark for thousands, got "1.000"'),
        (NODES[:2], EDGES, "nodes must have a node of the split valid, got none"),
        (NODES, ["", "1\t8"], "edges:2: a node must be from 0 to 7, got 8"),
        (NODES, ["1\t2\t3"], "edges:1: an edge must have 2 nodes, got 3"),
    ],
)
def test_a_fault_in_a_network_names_its_place(tmp_path, nodes, edges, message):
    assert message in fail("graph", *node_flags(tmp_path, nodes, edges))


@pytest.mark.parametrize(
    ("changes", "types"),
    [
        ({}, "3 atom types, 2 bond"),
        ({"node_labels": None, "edge_labels": None}, "1 atom types, 1 bond"),
    ],
)
def test_molecules_with_and_without_types(tmp_path, changes, types):
    report = succeed("graph", *molecule_flags(tmp_path, **changes))
    assert report.startswith(f"3 molecules, {types} types and 2 classes")
    assert "commonest class: 66.7%" in report


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": ["1, 6"]}, "TOY_A.txt:1: a node must be from 1 to 5, got 6"),
        (
            {"A": ["1, 2", "2, 3"]},
            "TOY_A.txt:2: an edge must lie within one graph, got graphs 1 and 2",
        ),
        ({"A": None}, "must have one file named NAME_A.txt, got none"),
        ({"edge_labels": ["0"]}, "TOY_edge_labels.txt must have a label for each of the 4 lines"),
        (
            {"graph_labels": ["1", "1"]},
            "TOY_graph_indicator.txt:5: a graph must be from 1 to 2, got 3",
        ),
        (
            {"graph_labels": ["1"] * 4},
            "must give each of the 4 graphs a node, got none for graph 4",
        ),
    ],
)
def test_a_fault_in_molecules_names_its_place(tmp_path, changes, message):
    assert message in fail("graph", *molecule_flags(tmp_path, **changes))
