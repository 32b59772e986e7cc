"""Draws the README's chart from the reports of attnops_bench and peers_bench.py."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot  # type: ignore[import-not-found, unused-ignore]
from outputs import output_holding

TICKS = [0.5, 1, 2, 4, 8, 16, 32, 64]
PEERS = {"ONNX Runtime": "s", "OpenVINO": "D", "zentorch": "v", "FlexAttention": "^"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("native", type=Path, help="from attnops_bench --json")
    parser.add_argument("peers", type=Path, help="from peers_bench.py --json")
    parser.add_argument(
        "chart", type=output_holding("ONNX Runtime</text>"), help="the picture to write"
    )
    arguments = parser.parse_args()
    report = json.loads(arguments.native.read_text())
    rows = [row for row in report["rows"] if row["dtype"] == "float32"]
    peers = json.loads(arguments.peers.read_text())
    for path, parts in [(arguments.native, [report]), (arguments.peers, peers.values())]:
        if any(part.get("baseline") != "fair" for part in parts):
            parser.error(f"{path} was not measured against the fair baseline")

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "attnops"})
    figure, axes = pyplot.subplots(figsize=(7.5, 5), layout="constrained")
    for mode, label in [("forward", "PyTorch"), ("train", "PyTorch, with backward")]:
        ratios = {row["case"]: row["ratio"] for row in rows if row["mode"] == mode}
        axes.plot(list(ratios.values()), list(ratios), "o", label=label)
    for peer, marker in PEERS.items():
        speedups = [seconds[peer] / seconds["attnops"] for seconds in peers.values()]
        axes.plot(speedups, list(peers), marker, fillstyle="none", label=peer)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [str(tick) for tick in TICKS])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_xlabel("How many times as fast attnops is, in float32")
    axes.set_title(
        "Fair baseline: PyTorch runs MKL's tuned code, whoever made the CPU\n"
        f"{report['threads']} threads of {report['cpu']}",
        fontsize="medium",
    )
    axes.legend(title="Against", loc="upper right")
    figure.savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
