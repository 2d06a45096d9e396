"""Results as a bar chart."""

import matplotlib.pyplot as plt
from results import TITLES, programs_in, speed_up
from workloads import REAL_SIZE, SMALL

PANELS = {"Real sizes": REAL_SIZE, "Small models": SMALL}
COLOURS = {"tlflow": "#1f6feb", "torch": "#8c959f", "torch-compile": "#afb8c1", "jax": "#57606a"}
BAR_PITCH = 0.2  # as a share of the distance between two workloads


def draw_panel(axes, title, rows):
    programs = [program for program in programs_in(rows) if program in COLOURS]
    for position, program in enumerate(programs):
        offset = (position - (len(programs) - 1) / 2) * BAR_PITCH
        speeds = {
            x + offset: speed_up(row, program) for x, row in enumerate(rows.values()) if program in row["figures"]
        }
        bars = axes.bar(speeds.keys(), speeds.values(), 0.9 * BAR_PITCH, color=COLOURS[program], label=TITLES[program])
        if program == "tlflow":
            axes.bar_label(bars, fmt="%.1fx")
    axes.set_title(title, loc="left")
    axes.set_xticks(range(len(rows)), list(rows))
    axes.margins(x=0.02, y=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(programs), loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)


def draw_chart(rows, path):
    panels = {title: {name: rows[name] for name in names if name in rows} for title, names in PANELS.items()}
    panels = {title: shown for title, shown in panels.items() if shown}

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 10}
    figure = plt.figure(figsize=(9, 2.6 * len(panels)), layout="constrained")
    for number, (title, shown) in enumerate(panels.items(), 1):
        draw_panel(figure.add_subplot(len(panels), 1, number), title, shown)
    figure.supylabel("steps a second; fastest peer = 1", fontsize=10)
    figure.savefig(path, metadata={"Date": None})
