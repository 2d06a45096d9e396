"""tlflow beside its peers."""

from contextlib import ExitStack
from importlib.metadata import version

from host import describe_host
from peer import started_peer
from results import TITLES, save_row
from rounds import alternate
from table import results_heading, results_line
from trainings import TlflowTimer, trainings_of
from workloads import SMALL


def peers_for(name, options):
    """Only the small workloads have twins in JAX, and only PyTorch is timed in bf16."""
    peers = [peer for peer in options.peers if peer != "jax" or name in SMALL]
    if options.bf16:
        peers += [f"{peer}-bf16" for peer in peers if peer != "jax"]
    return peers


def time_programs(name, options):
    with trainings_of(name) as trainings, ExitStack() as processes:
        timers = {"tlflow": TlflowTimer(trainings, options.seconds)}
        if options.bf16:
            timers["tlflow-bf16"] = TlflowTimer(trainings, options.seconds, "train.precision=bf16")
        for peer in peers_for(name, options):
            timers[peer] = processes.enter_context(started_peer(peer, name, options.seconds))
        return alternate(timers, options.rounds)


def describe_conditions(options):
    libraries = {"jax" if peer == "jax" else "torch" for peer in options.peers}
    releases = [f"{TITLES[library]} {version(library)}" for library in sorted(libraries, reverse=True)]
    timing = f"`--rounds {options.rounds} --seconds {options.seconds:g}`"
    return f"{describe_host()}, with {' and '.join(releases)}, at {timing}"


def compare(names, options):
    timed = {"tlflow", "tlflow-bf16"} if options.bf16 else {"tlflow"}
    timed.update(peer for name in names for peer in peers_for(name, options))
    programs = [program for program in TITLES if program in timed]
    conditions = describe_conditions(options)
    print(f"On {conditions}:\n\n{results_heading(programs)}", flush=True)
    for name in names:
        row = {"conditions": conditions, "figures": time_programs(name, options)}
        print(results_line(name, row, programs), flush=True)
        if options.save:
            save_row(options.save, name, row)
