"""A split as a program's inputs, and one pass of a program over its rows. Evaluation and prediction both make one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from tlflow.backends.descriptor import evaluate
from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.compiler import BoundProgram, Program
from tlflow.config import Config
from tlflow.data import Split
from tlflow.model import names
from tlflow.training.programs import threads_for
from tlflow.training.ranks import Ranks

_WORTH_A_TEAM_FLOPS = 10_000_000  # in a lone batch, for which the threads must first be woken


class Batches:
    """This rank's share of a split's rows, in order. The program takes the batch that starts at `names.FIRST_ROW`.

    Each batch is as long as its longest row, so a split should come `by_length`.
    """

    def __init__(
        self,
        config: Config,
        program: Program,
        model: Mapping[str, Array],
        split: Split,
        ranks: Ranks,
        arena: Array | None = None,
    ) -> None:
        self.program, self.split, self._share = program, split, ranks.share(split.rows)
        self._size = size = ranks.largest_share(min(config.train.batch_size, split.rows))
        sizes, threads = {names.BATCH: size, **split.sizes()}, threads_for(config, program)
        is_lone = size == split.rows and config.threads == "auto"
        if is_lone and evaluate(program.flops, {**program.fixed_sizes, **sizes}) < _WORTH_A_TEAM_FLOPS:
            threads = 1
        if arena is None:
            arena = program.backend.new_arena(program.arena_bytes(sizes, threads))
        self._first_row = np.zeros((), np.int64)
        arrays = {**model, **data_arrays(split), names.FIRST_ROW: self._first_row}
        self._calls = {
            rows: program.bind(arrays, threads, arena, {names.BATCH: rows, **split.sizes()})
            for rows in {size, len(self._share) % size or size}
        }
        self._residency = program.backend.keep(split.arrays.values())

    def turn_to(self, split: Split) -> bool:
        """Take another split of the same shapes, if this is one. That is quicker than to bind the program again."""
        shapes = [(each.rows, each.sizes(), [x.shape for x in each.arrays.values()]) for each in (self.split, split)]
        if shapes[0] != shapes[1]:
            return False
        self.split, self._residency = split, self.program.backend.keep(split.arrays.values())
        for call in self._calls.values():
            for name, array in data_arrays(split).items():
                if name in call.inputs:
                    call.point(name, array)
        return True

    def outputs(self, when: str) -> Iterator[dict[str, Array]]:
        """Those of each batch, in arrays that the next one overwrites. `when` names the work in an error."""
        for first in self._share[:: self._size]:
            self._first_row[...] = first
            rows = min(self._size, self._share.stop - first)
            resize(self._calls[rows], self.split.sizes(slice(first, first + rows)))
            try:
                self._calls[rows].run()
            except CheckFailed as error:
                raise in_data_terms(error, self.split, first + np.arange(rows), when) from None
            yield self._calls[rows].outputs


def resize(call: BoundProgram, sizes: Mapping[str, int]) -> None:
    """Set those of a batch's sizes that the program has."""
    for name in sizes.keys() & call.sizes.keys():
        call.resize(name, sizes[name])


def data_arrays(split: Split) -> dict[str, Array]:
    return {names.DATA + name: array for name, array in split.arrays.items()}


def in_data_terms(error: CheckFailed, split: Split, rows: Array, when: str) -> TlflowError:
    """A check counts rows in its batch. The user wants the row of the data."""
    if "{row}" not in error.template or not 0 <= error.row < len(rows):
        return TlflowError(error.message, error.place, [f"in {when}, on {split.source}"])
    placed = CheckFailed(error.template, error.place, split.position(int(rows[error.row])), error.value)
    placed.notes.append(f"in {when}; rows are counted from 0 in {split.source}")
    return placed
