"""Reading TL's call stack from Python's frames."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from tlflow.base.errors import NotStatic, Place, TlflowError
from tlflow.lang.analysis import first_untyped
from tlflow.lang.definitions import CheckedProgram
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.locations import STANDARD_LIBRARY

SITES = "__sites__"  # the table of places, among the globals of generated code
PART = "<part>"  # the name of a generated function that is a piece of a TL function, such as one side of an `if`
# These rely on the static types, as generated code does.
_TRUSTING = (
    "tlflow.lang.semantics.",
    "tlflow.lang.builtins.",
    "tlflow.lang.evaluation.",
    "tlflow.lang.running.offsets",
)


class Site(NamedTuple):
    place: Place
    in_library: bool = False
    subscript: tuple[str, str] | None = None  # of `v[i]`: the local variables that hold the two
    global_name: str | None = None  # of a top-level variable that is read here


def site_at(place: Place, function: str) -> Site:
    return Site(place._replace(function=function), place.file.startswith(str(STANDARD_LIBRARY)))


def called_from(native_sites: list[Site], action: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Do something for native code. This frame stands for its calls, from the function that entered it on."""
    return action(*arguments)


def _place(frames: Iterable[tuple[FrameType, int]], most_calls: int | None = None) -> Place | None:
    """Frames come outermost first. Those in the standard library are left out, so that users see their own line."""
    stack: list[Site] = []
    for frame, line in frames:
        if (sites := frame.f_globals.get(SITES)) is not None:
            if frame.f_code.co_name == PART and stack:
                stack.pop()
            stack.append(sites[line])
        elif frame.f_code is called_from.__code__:
            stack[-1:] = frame.f_locals["native_sites"]
    place, stack = None, stack[:most_calls]
    for site in [site for site in stack if not site.in_library] or stack:
        place = site.place._replace(caller=place) if place else site.place
    return place


def current_place() -> Place | None:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if SITES in frame.f_globals or frame.f_code is called_from.__code__:
            frames.append((frame, frame.f_lineno))
        frame = frame.f_back
    return _place(reversed(frames))


def place_of(error: BaseException, most_calls: int | None = None) -> Place | None:
    outer = reversed(list(traceback.walk_stack(error.__traceback__.tb_frame.f_back))) if error.__traceback__ else ()
    return _place([*outer, *traceback.walk_tb(error.__traceback__)], most_calls)


@contextlib.contextmanager
def reporting(program: CheckedProgram, depth_limit: int) -> Iterator[None]:
    """Turn whatever stops TL code into an error at its place."""
    try:
        yield
    except TlflowError as error:
        error.place = error.place or place_of(error)
        raise error.with_traceback(None) from None
    except RecursionError as error:
        # The place is that of the call that passes the limit, however much further this engine got.
        raise TooLarge(f"calls are nested more than {depth_limit:,} deep", place_of(error, depth_limit + 1)) from None
    except (MemoryError, OverflowError) as error:
        raise TooLarge("this needs more memory than there is", place_of(error)) from None
    except (IndexError, TypeError, AttributeError) as error:
        if mistake := _checked_by_python(error) or _of_an_open_type(error, program):
            mistake.place = place_of(error)
            raise mistake from None
        error.add_note(f"This is a fault in tlflow, and not in the program, which had got to {place_of(error)}.")
        raise


def _checked_by_python(error: Exception) -> TlflowError | None:
    """Generated code leaves some checks to Python's own subscripts, where they cost no time."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    if SITES not in frame.f_globals or not isinstance(error, IndexError):
        return None
    site: Site = frame.f_globals[SITES][line]
    if site.subscript:
        owner, index = (frame.f_locals[name] for name in site.subscript)
        return outside(index, len(owner))
    return NotStatic(f"`{site.global_name}` has no value yet") if site.global_name else None


def _of_an_open_type(error: Exception, program: CheckedProgram) -> TlflowError | None:
    """Only where the checker has left a type open can a program bring any code a value of the wrong one."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    is_trusting = SITES in frame.f_globals or frame.f_globals["__name__"].startswith(_TRUSTING)
    if not is_trusting or (untyped := first_untyped(program)) is None:
        return None
    notes = [str(error), f"the type of the value at {untyped} is left open; state it, and the checker can tell"]
    return TlflowError("this failed, perhaps on a value that is not of the type that is needed here", notes=notes)


def outside(index: object, length: object) -> TlflowError:
    return TlflowError(f"the index {index} is outside 0..{length}")
