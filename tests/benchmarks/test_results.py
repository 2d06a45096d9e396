"""How the training benchmark turns runs into figures, and figures into the manual. Nothing here is timed."""

import pytest

from tests.project import ROOT


class SteadyTrainings:
    """Stands in for runs that start in 1 s, compile for 4 s once, and spend 0.01 s more on their first step."""

    def __init__(self, step_seconds):
        self.step_seconds, self.steps_of_runs = step_seconds, []

    def run(self, steps):
        outside_loop = 1 if self.steps_of_runs else 5
        self.steps_of_runs.append(steps)
        seconds = 0.01 + steps * self.step_seconds
        return {"seconds": seconds, "wall": outside_loop + seconds, "megabytes": 100}


@pytest.mark.parametrize("step_seconds", [1e-5, 0.02, 3])
def test_a_step_is_timed_apart_from_the_start_and_the_compilation(module, step_seconds):
    timer = module("trainings").TlflowTimer(SteadyTrainings(step_seconds), seconds=1)
    assert timer.time_round()["step_seconds"] == pytest.approx(step_seconds)
    assert timer.start_figures["compile_seconds"] == pytest.approx(4)


def test_a_slow_workload_takes_few_steps(module):
    trainings = SteadyTrainings(3)
    module("trainings").TlflowTimer(trainings, seconds=1).time_round()
    assert trainings.steps_of_runs == [1, 1, 3]


def test_a_busy_spell_at_the_start_neither_skews_the_step_nor_makes_long_runs(module):
    trainings = SteadyTrainings(10)
    timer = module("trainings").TlflowTimer(trainings, seconds=1)
    trainings.step_seconds = 3
    assert timer.time_round()["step_seconds"] == pytest.approx(3)
    assert max(trainings.steps_of_runs) <= 5


def row(conditions, ours, **peers):
    starts = {"start_seconds": 0.6, "cold_start_seconds": 4.5, "compile_seconds": 3.9}
    figures = {"tlflow": {"step_seconds": ours, "megabytes": 100, **starts}}
    for peer, step in peers.items():
        figures[peer] = {"step_seconds": step, "megabytes": 400, "start_seconds": 3}
    return {"conditions": conditions, "figures": figures}


def test_a_rerun_replaces_its_rows_of_the_table_and_real_sizes_lead(tmp_path, module):
    results, saved = module("results"), tmp_path / "results.json"
    results.save_row(saved, "tiny", row("old", 0.001, torch=0.004, jax=0.003))
    results.save_row(saved, "llama", row("old", 2.0, torch=2.0, jax=1.0))
    results.save_row(saved, "llama", row("new", 1.2, torch=1.8))
    assert module("table").results_table(results.load(saved)).splitlines()[2:] == [
        "| llama | 1,200 | 1,800 |  | 1.50x | 100 (0.25x) | 3.9 | 4.5 (1.50x) | 0.6 (0.20x) |",
        "| tiny | 1 | 4 | 3 | 3.00x | 100 (0.25x) | 3.9 | 4.5 (1.50x) | 0.6 (0.20x) |",
        "",
        "- llama: new.",
        "- tiny: old.",
    ]


def test_publishing_rewrites_the_table_and_no_other_part_of_the_manual(module):
    publish, page = module("publish"), (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    first = publish.with_table(page, {"llama": row("first run", 1.2, torch=1.8)})
    second = publish.with_table(first, {"llama": row("second run", 1.2, torch=1.8)})
    assert second == first.replace("first run", "second run") != first
    assert second.startswith(page.partition(publish.TABLE_START)[0])
    assert second.endswith(page.partition(publish.TABLE_END)[2])


@pytest.mark.parametrize(("cores", "counts"), [(1, [1]), (2, [1, 2]), (6, [1, 2, 4, 6]), (8, [1, 2, 4, 8])])
def test_scaling_goes_from_one_thread_to_all_cores(module, cores, counts):
    assert module("cores").thread_counts(cores) == counts
