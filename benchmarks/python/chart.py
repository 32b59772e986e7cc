"""Draws the README's chart from the reports of attnops_bench and two Python benchmarks."""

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
    parser.add_argument("cheaper", type=Path, help="from cheaper_bench.py --json")
    parser.add_argument(
        "chart", type=output_holding("ONNX Runtime</text>"), help="the picture to write"
    )
    arguments = parser.parse_args()
    report = json.loads(arguments.native.read_text())
    rows = [row for row in report["rows"] if row["dtype"] == "float32"]
    peers = json.loads(arguments.peers.read_text())
    cheaper = json.loads(arguments.cheaper.read_text())
    for path, parts in [
        (arguments.native, [report]),
        (arguments.peers, peers.values()),
        (arguments.cheaper, cheaper.values()),
    ]:
        if any(part.get("baseline") != "fair" for part in parts):
            parser.error(f"{path} was not measured against the fair baseline")

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "attnops"})
    int8 = {
        f"{name} ({figures['error']:.1%})": figures
        for name, figures in cheaper.items()
        if figures["is_int8"]
    }
    figure, (axes, int8_axes) = pyplot.subplots(
        2, figsize=(7.5, 7.5), height_ratios=[len(rows) / 2, len(int8)], layout="constrained"
    )
    for mode, label in [("forward", "PyTorch"), ("train", "PyTorch, with backward")]:
        ratios = {row["case"]: row["ratio"] for row in rows if row["mode"] == mode}
        axes.plot(list(ratios.values()), list(ratios), "o", label=label)
    for peer, marker in PEERS.items():
        speedups = [seconds[peer] / seconds["attnops"] for seconds in peers.values()]
        axes.plot(speedups, list(peers), marker, fillstyle="none", label=peer)
    for way, style, fill in [("sdpa", "C0o", "full"), ("OpenVINO", "C3D", "none")]:
        speedups = [figures[way] / figures["cheaper"] for figures in int8.values()]
        int8_axes.plot(speedups, list(int8), style, fillstyle=fill)
    for each in (axes, int8_axes):
        each.set_xscale("log")
        each.set_xticks(TICKS, [str(tick) for tick in TICKS])
        each.minorticks_off()
        each.axvline(1, color="black", linewidth=1)
        each.invert_yaxis()
        each.grid(alpha=0.3)
    int8_axes.set_xlim(axes.get_xlim())
    axes.set_xlabel("How many times as fast attnops is, in exact float32")
    int8_axes.set_xlabel('The same with precision="int8", whose relative error is in brackets')
    axes.set_title(
        "Fair baseline: PyTorch runs MKL's tuned code, whoever made the CPU\n"
        f"{report['threads']} threads of {report['cpu']}",
        fontsize="medium",
    )
    axes.legend(title="Against", loc="upper right")
    figure.savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
