"""Draws docs/speed.svg from the first table of docs/performance.md: python benchmarks/training/chart.py"""

from pathlib import Path

import matplotlib.pyplot as plt
from workloads import WORKLOADS

DOCS = Path(__file__).resolve().parents[2] / "docs"
COLOURS = {"tlflow": "#1f6feb", "PyTorch": "#8c959f", "torch.compile": "#afb8c1", "JAX": "#57606a"}

rows = ([cell.strip() for cell in line.split("|")[1:]] for line in (DOCS / "performance.md").read_text().splitlines())
times = {row[0]: [float(cell) for cell in row[1:5]] for row in rows if len(row) > 8 and row[0] in WORKLOADS}

plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 10}
figure, axes = plt.subplots(figsize=(8, 2.8), layout="constrained")
for k, (name, colour) in enumerate(COLOURS.items()):
    speeds = [min(each[1:]) / each[k] for each in times.values()]
    bars = axes.bar([x + (k - 1.5) * 0.2 for x in range(len(times))], speeds, 0.18, color=colour, label=name)
    if name == "tlflow":
        axes.bar_label(bars, fmt="%.1fx")
axes.set_xticks(range(len(times)), list(times))
axes.set_ylabel("steps a second; fastest peer = 1")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, ncols=4, loc="upper left")
figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
