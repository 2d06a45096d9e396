"""What the environment says about the launcher that has started this process."""

from __future__ import annotations

import os
from typing import NamedTuple

# The first that is set counts, so a launcher's own come before that of a Slurm step which it may run in.
_VARIABLES = {
    "PMI_SIZE": "size",  # MPICH and Intel MPI
    "OMPI_COMM_WORLD_SIZE": "size",  # Open MPI
    "PMI_ID": "rank",  # MPICH with `-pmi-port`, and MVAPICH
    "PALS_RANKID": "rank",  # HPE's PALS
    "SLURM_STEP_NUM_TASKS": "size",  # `srun`
    "PMIX_RANK": "rank",  # any other launcher that speaks PMIx
}


class Launch(NamedTuple):
    evidence: str  # a variable with its value
    least_processes: int


def launch() -> Launch | None:
    """None if this process is known to be alone. Some launchers give only its rank, and then only MPI can tell."""
    for name, meaning in _VARIABLES.items():
        if (text := os.environ.get(name, "")).isdecimal():
            if meaning == "rank":
                return Launch(f"{name}={text}", int(text) + 1)
            return Launch(f"{name}={text}", int(text)) if int(text) > 1 else None
    return None


def kills_at_once() -> bool:
    """Open MPI's `mpirun` follows a Ctrl-C with SIGKILL within a second, which is too soon for a large checkpoint."""
    return "OMPI_COMM_WORLD_SIZE" in os.environ
