"""The tensor work that a program has asked for and not yet needed.

The tape is its own key in the cache of compiled code. Only values that the program can still reach become outputs,
so all others fuse away, and an output takes over the memory of an input that nothing else holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

import numpy as np

from tlflow import graph as g
from tlflow.backends.machine import installed_bytes
from tlflow.base.errors import Place, TlflowError
from tlflow.compiler import BoundProgram, Options, compile_function, zeros
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.frames import current_place
from tlflow.lang.running.memory import Pool, Storage, TapeValue
from tlflow.lang.running.operations import Kind, Operation

Entry = tuple[Any, ...]  # an operation, then its operands' slots: results count from 0, and inputs down from -1

_LONGEST = 4096  # entries, after which the tape runs wherever the program is
_MOST_TRACES = 256
_ENTRY = "<entry>"  # the file of a place that stands for an entry, so that compiled code is free of source lines


class CompiledTape:
    """One tape, compiled."""

    def __init__(
        self, entries: Sequence[Entry], kinds: Sequence[Kind], live: Sequence[int], dead: Sequence[int], device: str
    ) -> None:
        self.names = [f"input{at}" for at in range(len(kinds))]
        inputs = [kind.placeholder(name) for kind, name in zip(kinds, self.names)]
        nodes, origins, checks = _build(entries, inputs)
        free = set(dead)
        self.donated: dict[int, int] = {}  # for each result that takes over an input's buffer, that input
        for slot in live:
            if (origin := origins[slot]) is not None and origin in free:
                free.remove(origin)
                self.donated[slot] = origin
        self.outputs = {slot: f"output{slot}" for slot in live if slot not in self.donated}
        outputs = {name: nodes[slot] for slot, name in self.outputs.items()}
        updates = {self.names[origin]: nodes[slot] for slot, origin in self.donated.items()}
        # These updates only reuse memory, and a gradient may compute their values again, so they must round as usual.
        options = Options(device=device, disabled=Options().disabled | {"multiply-adds"})
        self.program = program = compile_function(g.Function(outputs, updates, checks), options)
        self.arrays = [(name, at) for at, name in enumerate(self.names) if name in program.inputs]
        self.offsets = [(name, at) for at, name in enumerate(self.names) if name in program.variables]
        self.call: BoundProgram | None = None


def _build(entries: Sequence[Entry], inputs: Sequence[Any]) -> tuple[list[g.Node], list[int | None], list[g.Node]]:
    """Each result's node and the input that it is a new version of, if any; and the checks."""
    nodes: list[g.Node] = []
    origins: list[int | None] = []
    checks: list[g.Node] = []
    for number, (operation, *slots) in enumerate(entries):
        operands = [nodes[slot] if slot >= 0 else inputs[~slot] for slot in slots]
        results, own_checks = operation.built_on(operands)
        for check in own_checks:
            checks.append(check.op(*check.inputs))
            checks[-1].place = check.place or Place(_ENTRY, number)
        candidates = [(x, origins[slot] if slot >= 0 else ~slot) for x, slot in zip(operands, slots)]
        for result in results:
            alike = (pair for pair in candidates if isinstance(pair[0], g.Node) and _is_like(pair[0], result))
            found = next((pair for pair in alike if pair[1] is not None), None)
            candidates = [pair for pair in candidates if pair is not found]
            origins.append(found and found[1])
        nodes += results
    return nodes, origins, checks


def _is_like(a: g.Node, b: g.Node) -> bool:
    return a.shape == b.shape and a.dtype is b.dtype


class Tape:
    def __init__(self) -> None:
        self.pool = Pool()
        self.device = "cpu"
        self.compiled = 0  # traces, from the disk's cache or afresh
        self._traces: dict[Any, CompiledTape] = {}
        self._arena = zeros(0, np.uint8)
        self._clear()

    def _clear(self) -> None:
        self.identity = object()
        self.places: dict[int, Place | None] = {}  # of the entries that have checks
        self._entries: list[Entry] = []
        self._inputs: list[tuple[ref[TapeValue], Any, Kind]] = []
        self._results: list[ref[TapeValue]] = []

    def record(self, operation: Operation, operands: Sequence[TapeValue]) -> list[TapeValue]:
        if len(self._entries) >= _LONGEST:
            self.run()
        identity, results = self.identity, self._results
        entry: list[Any] = [operation]
        for value in operands:
            if value.tape is not identity:
                value.tape, value.slot = identity, ~len(self._inputs)
                self._inputs.append((ref(value), value.storage, value.kind))
            entry.append(value.slot)
        if operation.checks:
            self.places[len(self._entries)] = current_place()
        self._entries.append(tuple(entry))
        values = []
        for kind in operation.kinds:
            values.append(value := TapeValue(kind, None, identity, len(results)))
            results.append(ref(value))
        return values

    def run(self) -> None:
        """Compute every value that is still promised, and make the checks."""
        entries, inputs, places = self._entries, self._inputs, self.places
        live = {slot: value for slot, reference in enumerate(self._results) if (value := reference()) is not None}
        self._clear()
        if not live and not places:
            return
        dead = [at for at, (reference, _, _) in enumerate(inputs) if reference() is None]
        key = tuple(entries), tuple(live), tuple(dead), self.device
        if (trace := self._traces.get(key)) is None:
            _require_room(sum(value.kind.bytes for value in live.values()))
            if len(self._traces) == _MOST_TRACES:
                del self._traces[next(iter(self._traces))]
            trace = self._traces[key] = CompiledTape(
                entries, [kind for _, _, kind in inputs], [*live], dead, self.device
            )
            self.compiled += 1
        try:
            self._call(trace, [storage for _, storage, _ in inputs], live)
        except TlflowError as error:
            if error.place and error.place.file == _ENTRY:
                error.place = places[error.place.line]
            raise

    def _call(self, trace: CompiledTape, inputs: list[Storage], live: dict[int, TapeValue]) -> None:
        call = trace.call or self._bind(trace, inputs)
        idle = {**call.inputs}, {**call.outputs}
        for name, at in trace.arrays:
            call.point(name, inputs[at].array)
        for name, at in trace.offsets:
            call.resize(name, inputs[at].array)
        for slot, name in trace.outputs.items():
            storage = live[slot].storage = self.pool.storage_for(live[slot].kind)
            call.point(name, storage.array, is_output=True)
        for slot, at in trace.donated.items():
            live[slot].storage = inputs[at]
        call.run()
        call.inputs, call.outputs = idle

    def _bind(self, trace: CompiledTape, inputs: list[Storage]) -> BoundProgram:
        """All calls share one arena, and between runs they hold no arrays."""
        program = trace.program
        sizes = {name: inputs[at].array for name, at in trace.offsets}
        if (needed := program.arena_bytes(sizes, program.useful_threads)) > self._arena.nbytes:
            _require_room(needed)
            self._arena = zeros(needed, np.uint8)
            for other in self._traces.values():
                other.call = None
        arrays = {name: inputs[at].array for name, at in trace.arrays}
        call = trace.call = program.bind(arrays, program.useful_threads, self._arena, sizes)
        for side in (call.inputs, call.outputs):
            side.update({name: np.broadcast_to(np.zeros((), x.dtype), x.shape) for name, x in side.items()})
        return call


def _require_room(needed: int) -> None:
    if needed > installed_bytes():
        raise TooLarge(f"this needs {needed / 2**30:,.1f} GiB, and the machine has {installed_bytes() / 2**30:,.1f}")
