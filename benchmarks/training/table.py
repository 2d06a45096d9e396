"""Results as Markdown tables."""

from results import TITLES, best_of_peers, programs_in, speed_up


def line(cells):
    return f"| {' | '.join(cells)} |"


def heading(cells):
    return f"{line(cells)}\n{'|---' * len(cells)}|"


def milliseconds(seconds):
    """To three digits, but never with an exponent."""
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"


def results_heading(programs):
    steps = [f"{TITLES[program]}, ms" for program in programs]
    return heading(["Workload", *steps, "Speed-up", "Memory, MB", "Compile, s", "Cold start, s", "Warm start, s"])


def results_line(name, row, programs):
    figures, ours = row["figures"], row["figures"]["tlflow"]
    steps = [milliseconds(figures[program]["step_seconds"]) if program in figures else "" for program in programs]
    peer_start = best_of_peers(row, "start_seconds")
    costs = [
        _with_ratio(ours["megabytes"], best_of_peers(row, "megabytes"), decimals=0),
        f"{ours['compile_seconds']:.1f}",
        _with_ratio(ours["cold_start_seconds"], peer_start, decimals=1),
        _with_ratio(ours["start_seconds"], peer_start, decimals=1),
    ]
    return line([name, *steps, f"{speed_up(row):.2f}x", *costs])


def results_table(rows):
    """With a line below it for each way in which rows were timed."""
    programs = programs_in(rows)
    lines = [results_heading(programs), *(results_line(name, row, programs) for name, row in rows.items()), ""]
    names_by_conditions = {}
    for name, row in rows.items():
        names_by_conditions.setdefault(row["conditions"], []).append(name)
    lines += [f"- {', '.join(names)}: {conditions}." for conditions, names in names_by_conditions.items()]
    return "\n".join(lines)


def _with_ratio(ours, peers, decimals):
    return f"{ours:,.{decimals}f} ({ours / peers:.2f}x)"
