"""A region as machine code, and one run of it."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping
from typing import Any

from tlflow.lang.frames import called_from
from tlflow.lang.native.boundary import ArrayOf, Exporter, Importer, Mismatch
from tlflow.lang.native.emitter import emit_module
from tlflow.lang.native.ir import Pointer
from tlflow.lang.native.lowering.regions import Lowered, Outcome
from tlflow.lang.native.machine_code import heap_functions, load
from tlflow.lang.syntax.notes import Variable

_ASK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)
_ENTER = ctypes.CFUNCTYPE(None)  # it lets go of Python's lock, so the main thread can still take a Ctrl-C


class CompiledRegion:
    def __init__(self, lowered: Lowered, array_of: ArrayOf) -> None:
        self._lowered, self._unit, self._array_of = lowered, lowered.unit, array_of
        source = emit_module(lowered.root)
        self._heap_functions = heap_functions() if "@tl_" in source or Pointer.HANDLE in lowered.inputs.words else None
        names = "enter", "ask", "stopped", "heap", "mailbox", "calls"
        enter, ask, stopped, self._heap, self._mailbox, self._calls = load(source, *names)
        self._enter, self._ask = _ENTER(enter), _ASK(self._answer)
        ctypes.c_void_p.from_address(ask).value = ctypes.cast(self._ask, ctypes.c_void_p).value
        self._stopped = (ctypes.c_int64 * 2).from_address(stopped)
        self._boxes = [self._unit.evaluator.translator.boxes[variable] for variable in self._unit.boxes]
        self._failure: BaseException | None = None
        self.seconds_inside = 0.0  # of the last run, without the copying at its start and its end

    def run(self, variables: Mapping[Variable, Any], source: Any) -> Outcome | None:
        """None, with nothing done, if the values are not of the forms that it was compiled for."""
        inputs = (source, *map(variables.__getitem__, self._lowered.variables), *self._boxes)
        self._importer = Importer(self._heap, self._unit.constants, self._unit.changed, self._array_of)
        try:
            try:
                self._importer.put(inputs, self._lowered.inputs, self._mailbox)
            except Mismatch:
                return None
            started = time.perf_counter()
            self._enter()
            self.seconds_inside = time.perf_counter() - started
            if self._failure:
                raise self._failure
            outcome = self._serve(*self._stopped)
            assert isinstance(outcome, Outcome), "native code stopped at an operation that Python allows"
            return outcome
        finally:
            del self._importer
            if self._heap_functions:
                self._heap_functions.sweep(self._heap)

    def _answer(self, number: int, depth: int) -> bool:
        try:
            self._importer.put(self._serve(number, depth), self._unit.requests[number].gives, self._mailbox)
        except BaseException as error:  # it is raised again once native code has been left
            self._failure = error
        return self._failure is not None

    def _serve(self, number: int, depth: int) -> Any:
        request = self._unit.requests[number]
        exporter = Exporter(self._importer, self._unit.changed if request.is_exit else None)
        arguments: Any = exporter.get(request.takes, self._mailbox) or ()
        if request.is_exit:
            return request.action(*arguments)
        calls = (self._unit.sites[site] for site in (ctypes.c_int32 * depth).from_address(self._calls))
        result = called_from([*filter(None, calls), request.site], request.action, arguments)
        if request.action == self._unit.evaluator.store:
            self._importer.note_write(arguments[1])
        return result
