"""Draws docs/images/speed.png from the first table of docs/performance.md."""

from pathlib import Path

from matplotlib.figure import Figure

from wdro_fw.plots.display import ACCENT, MAIN

DOCS = Path(__file__).parents[1] / "docs"


def seconds(text: str) -> float:
    number, unit = text.split()
    return float(number) * {"ms": 1e-3, "s": 1}[unit]


def main() -> None:
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    section = page.split("## Beside other tools")[1].split("\n## ")[0]
    table = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| ")][1:]
    times = {
        f"{job.strip()}: {peer.strip()}": (seconds(ours), seconds(theirs))
        for job, ours, peer, theirs, _ in table
    }
    names = sorted(times, key=lambda name: times[name][1] / times[name][0])
    ours, theirs = zip(*(times[name] for name in names), strict=True)
    figure = Figure(figsize=(9, 0.27 * len(names) + 1), layout="constrained")
    ax = figure.subplots()
    ax.hlines(names, ours, theirs, color="0.8", zorder=0)
    ax.scatter(ours, names, color=MAIN, label="wdro_fw")
    ax.scatter(theirs, names, color=ACCENT, marker="s", label="the other tool")
    ax.set_xscale("log")
    labels = ["0.1 ms", "1 ms", "10 ms", "0.1 s", "1 s", "10 s", "100 s"]
    ax.set_xticks([seconds(label) for label in labels], labels)
    ax.margins(y=0.02)
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
