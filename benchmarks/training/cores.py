"""How training uses the cores: with more and more threads, and beside another training."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

from host import cpu_facts, describe_host
from rounds import alternate
from table import heading, line, milliseconds
from trainings import TlflowTimer, trainings_of


def thread_counts(cores):
    """The powers of two below the number of cores, and that number."""
    return [2**power for power in range((cores - 1).bit_length())] + [cores]


def scale_threads(names, options):
    more_threads = thread_counts(cpu_facts()["cores"])[1:]
    titles = ["Workload", "1 thread, ms", *(f"{count} threads" for count in more_threads), "auto"]
    print(f"On {describe_host()}:\n\n{heading(titles)}", flush=True)
    for name in names:
        with trainings_of(name) as trainings:
            settings = [1, *more_threads, "auto"]
            timers = {threads: TlflowTimer(trainings, options.seconds, f"threads={threads}") for threads in settings}
            alone, *others = (figures["step_seconds"] for figures in alternate(timers, options.rounds).values())
        cells = [f"{milliseconds(step)} ({alone / step:.2f}x)" for step in others]
        print(line([name, milliseconds(alone), *cells]), flush=True)


def share_cores(names, options):
    for name in names:
        with trainings_of(name) as trainings:
            steps = round(options.seconds / TlflowTimer(trainings, options.seconds).time_round()["step_seconds"])
            ratios = [_slowdown_beside_another(trainings, max(1, steps)) for _ in range(options.rounds)]
        print(f"{name}: two trainings at once take {median(ratios):.2f} times as long as one", flush=True)


def _slowdown_beside_another(trainings, steps):
    alone = trainings.run(steps)["seconds"]
    with ThreadPoolExecutor() as pool:
        return max(run["seconds"] for run in pool.map(trainings.run, [steps, steps])) / alone
