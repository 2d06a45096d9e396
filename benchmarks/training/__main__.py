"""Times `tlflow train` from outside, beside PyTorch and JAX: python benchmarks/training [WORKLOAD ...]

Needs torch, and for the peer `jax` also jax and optax. Run nothing else meanwhile.
"""

import argparse
from pathlib import Path

from comparison import compare, peers_for
from cores import scale_threads, share_cores
from depth import compile_depth
from host import hold_to_avx2
from results import PEERS, PUBLISHED
from workloads import REAL_SIZE, SMALL, WORKLOADS

GROUPS = {"real": REAL_SIZE, "small": SMALL}


def make_parser():
    parser = argparse.ArgumentParser(description=__doc__)
    groups = "; ".join(f"`{group}` is {', '.join(names)}" for group, names in GROUPS.items())
    parser.add_argument("workloads", nargs="*", default=list(GROUPS), help=f"by default all: {groups}")
    parser.add_argument("--peers", type=lambda text: text.split(","), help=f"some of {','.join(PEERS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each timed run")
    parser.add_argument("--avx2", action="store_true", help="hold tlflow and PyTorch to AVX2, and leave out JAX")
    parser.add_argument("--bf16", action="store_true", help="also time bf16, beside PyTorch's autocast")
    instead = parser.add_mutually_exclusive_group()
    saving = f"put the rows in a JSON file, and keep its others (default: {PUBLISHED.name}, which publish.py reads)"
    instead.add_argument("--save", nargs="?", type=Path, const=PUBLISHED, metavar="FILE", help=saving)
    instead.add_argument("--scaling", action="store_true", help="instead, time tlflow on one thread up to all cores")
    instead.add_argument("--shared", action="store_true", help="instead, time two trainings at once")
    instead.add_argument("--depth", action="store_true", help="instead, time the compilation of deeper GPTs")
    return parser


def parse_arguments():
    """The names of the workloads, and the other options."""
    parser = make_parser()
    options = parser.parse_args()
    names = [name for word in options.workloads for name in GROUPS.get(word, [word])]
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(unknown)}")
    possible_peers = [peer for peer in PEERS if peer != "jax" or not options.avx2]
    options.peers = options.peers or possible_peers
    if unknown := set(options.peers) - set(possible_peers):
        parser.error(f"the peers are {', '.join(possible_peers)}, not {', '.join(unknown)}")
    if unmatched := [name for name in names if not peers_for(name, options)]:
        parser.error(f"JAX has no twin of {', '.join(unmatched)}")
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    return names, options


def main():
    names, options = parse_arguments()
    if options.avx2:
        hold_to_avx2()
    if options.depth:
        compile_depth()
    elif options.scaling:
        scale_threads(names, options)
    elif options.shared:
        share_cores(names, options)
    else:
        compare(names, options)


if __name__ == "__main__":
    main()
