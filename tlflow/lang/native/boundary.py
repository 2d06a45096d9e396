"""Copying values between Python and native memory. What was one object on one side is one object on the other."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from tlflow.graph import DType
from tlflow.lang.native import forms
from tlflow.lang.native.forms import (
    Cell,
    Character,
    Choice,
    Form,
    Group,
    Number,
    Opaque,
    Range,
    TensorView,
    Text,
    Vector,
)
from tlflow.lang.native.ir import WORD_BYTES
from tlflow.lang.native.machine_code import heap_functions
from tlflow.lang.values import BYTES, SCALAR_CLASSES, Char, Tensor

_VEC = struct.Struct("<qqQ")  # its length, its capacity and its elements' address

ArrayOf = Callable[[Tensor, bool], Any]  # a tensor's array if native code may read it, or write it too; else None


class Mismatch(Exception):
    """A value does not have the form that the code was compiled for."""


def _write(address: int, content: bytes) -> None:
    ctypes.memmove(address, content, len(content))


def _bytes_at(address: int, count: int) -> Any:
    return (ctypes.c_char * count).from_address(address) if count else b""


class Importer:
    """From Python. Objects are filled from a queue, since a linked list may be too long for recursion."""

    def __init__(self, heap: int, constants: Sequence[Any], changed: Collection[Form], array_of: ArrayOf) -> None:
        self.opaque = list(constants)
        self.originals: dict[int, tuple[Any, Form]] = {}  # by address
        self._heap, self._changed, self._array_of = heap, changed, array_of
        self._addresses: dict[int, int] = {}  # by identity
        self._views: dict[int, Any] = {}  # by address
        self._unfilled: list[int] = []

    def put(self, value: Any, form: Form, address: int) -> None:
        _write(address, form.packing.pack(*self._words(value, form)))
        while self._unfilled:
            self._fill(self._unfilled.pop())

    def _words(self, value: Any, form: Form) -> list[Any]:
        match form:
            case Number() if type(value) is SCALAR_CLASSES[form.key]:
                return [value]
            case Group(record=None) if type(value) is tuple or value is None:
                return self._parts(value or (), form)
            case Group() if form.record and type(value) is form.record.values:
                return self._parts(value, form)
            case Choice() if getattr(getattr(value, "record", None), "enum", None) is form.enum:
                words = [tag := form.tag(value.record), *[0] * (len(form.words) - 1)]
                words[form.layout.span(tag + 1)] = self._parts(value, form.variants[tag])
                return words
            case Cell() | Vector() | TensorView():
                return [self._address(value, form)]
            case Character() if type(value) is Char:
                return [ord(value)]
            case Range() if type(value) is range:
                return [value.start, value.stop]
            case Opaque():
                self.opaque.append(value)
                return [len(self.opaque) - 1]
        raise Mismatch

    def _parts(self, values: Any, form: Group) -> list[Any]:
        if len(values) != len(form.parts):
            raise Mismatch
        return [word for value, part in zip(values, form.parts) for word in self._words(value, part)]

    def _address(self, value: Any, form: Cell | Vector | TensorView) -> int:
        if id(value) not in self._addresses:
            address = self._addresses[id(value)] = self._allocate(value, form)
            self.originals[address] = value, form
            self._unfilled.append(address)
        elif self.originals[address := self._addresses[id(value)]][1] != form:
            raise Mismatch
        return address

    def _allocate(self, value: Any, form: Cell | Vector | TensorView) -> int:
        if isinstance(form, TensorView):
            if type(value) is not Tensor or (value.dtype, len(value.shape)) != (form.dtype, form.rank):
                raise Mismatch
            view = np.array([0, False, *value.shape], np.int64)
            self._views[view.ctypes.data] = view
            return int(view.ctypes.data)
        if type(value) is not (form.record.values if isinstance(form, Cell) and form.record else list):
            raise Mismatch
        if isinstance(form, Vector):
            layout = form.element.handle_mask, form.stride, _VEC.size
        else:
            layout = form.content.handle_mask, 0, WORD_BYTES * len(form.content.words)
        if not (address := heap_functions().new_pinned(self._heap, *layout)):
            raise MemoryError
        return int(address)

    def _fill(self, address: int) -> None:
        value, form = self.originals[address]
        if isinstance(form, TensorView):
            self._point_view(address, is_writable=False)
        elif isinstance(form, Cell):
            # The box of a variable that native code will declare is still empty.
            words = self._parts(value, form.content) if len(value) else [0] * len(form.content.words)
            _write(address + forms.FIELDS, form.content.packing.pack(*words))
        elif value:
            assert isinstance(form, Vector)
            content = self._elements(value, form)
            if not heap_functions().reserve(self._heap, address, len(value)):
                raise MemoryError
            _write(_VEC.unpack(_bytes_at(address + forms.LENGTH, _VEC.size))[2], content)
            _write(address + forms.LENGTH, forms.I64.packing.pack(len(value)))

    def _elements(self, items: list[Any], form: Vector) -> bytes:
        if not isinstance(form.element, Number):
            pack = form.element.packing.pack
            return b"".join([pack(*self._words(item, form.element)) for item in items])
        if set(map(type, items)) != {SCALAR_CLASSES[form.element.key]}:
            raise Mismatch
        return np.fromiter(items, form.element.dtype.storage, len(items)).tobytes()

    def note_write(self, tensor: Tensor) -> None:
        """Python has written an element, so the tensor now has an array of its own."""
        self._point_view(self._addresses[id(tensor)], is_writable=True)

    def _point_view(self, address: int, is_writable: bool) -> None:
        tensor, form = self.originals[address]
        if (array := self._array_of(tensor, form in self._changed)) is None:
            raise Mismatch
        self._views[address][[forms.VIEW_DATA, forms.VIEW_IS_WRITABLE]] = array.ctypes.data, is_writable


class Exporter:
    """To Python. It copies all objects, or given the forms that have `changed`, it updates the originals."""

    def __init__(self, importer: Importer, changed: Collection[Form] | None) -> None:
        self._importer = importer
        self._objects: dict[int, Any] = {}  # by address
        self._unfilled: list[tuple[int, Cell | Vector]] = []
        for address, (original, form) in importer.originals.items() if changed is not None else ():
            self._objects[address] = original
            if isinstance(form, Cell | Vector) and form in (changed or ()):
                self._unfilled.append((address, form))

    def get(self, form: Form, address: int) -> Any:
        packing = form.packing
        value = self._value(form, iter(packing.unpack(_bytes_at(address, packing.size))))
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        return value

    def _value(self, form: Form, words: Iterator[Any]) -> Any:
        match form:
            case Number():
                return SCALAR_CLASSES[form.key](next(words))
            case Group():
                parts = [self._value(part, words) for part in form.parts]
                return form.record.values(parts) if form.record else tuple(parts) or None
            case Choice():
                own = [next(words) for _ in form.words]
                return self._value(form.variants[own[0]], iter(own[form.layout.span(own[0] + 1)]))
            case Cell() | Vector():
                if (address := next(words)) not in self._objects:
                    self._objects[address] = form.record.values() if isinstance(form, Cell) and form.record else []
                    self._unfilled.append((address, form))
                return self._objects[address]
            case TensorView():
                return self._importer.originals[next(words)][0]
            case Text():
                return form.make(*self._value(form.pieces, words))
            case Character():
                return Char(chr(next(words)))
            case Range():
                return range(next(words), next(words))
        return self._importer.opaque[next(words)]

    def _fill(self, address: int, form: Cell | Vector) -> None:
        target = self._objects[address]
        if isinstance(form, Vector):
            length, _, elements = _VEC.unpack(_bytes_at(address + forms.LENGTH, _VEC.size))
            target[:] = self._elements(form, _bytes_at(elements, length * form.stride))
            return
        packing = form.content.packing
        words = iter(packing.unpack(_bytes_at(address + forms.FIELDS, packing.size)))
        fields = [self._value(part, words) for part in form.content.parts]
        if form.record:
            target.fill(fields)
        else:
            target[:] = fields

    def _elements(self, form: Vector, content: Any) -> list[Any]:
        if not isinstance(element := form.element, Number):
            rows = (element if element.words else forms.I64).packing.iter_unpack(content)
            return [self._value(element, iter(words)) for words in rows]
        array = np.frombuffer(content, element.dtype.storage)
        if element.dtype is DType.u8:
            return [*map(BYTES.__getitem__, array.tobytes())]
        return array.tolist() if element.dtype in (DType.i64, DType.bool) else [*array]
