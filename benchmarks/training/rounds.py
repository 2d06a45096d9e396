"""Timing several programs by turns, so that a busy spell of the machine falls on all of them."""

from statistics import median


def alternate(timers, rounds):
    """Each timer's figures: those of its start, and the medians of its rounds."""
    timed = {key: [] for key in timers}
    for _ in range(rounds):
        for key, timer in timers.items():
            timed[key].append(timer.time_round())
    return {key: timer.start_figures | _medians(timed[key]) for key, timer in timers.items()}


def _medians(rounds):
    return {figure: median(each[figure] for each in rounds) for figure in rounds[0]}
