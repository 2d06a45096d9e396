"""Reading TL's call stack from Python's frames."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from tlflow.base.errors import NotStatic, Place, TlflowError
from tlflow.lang.diagnostics import TooLarge

SITES = "__sites__"  # the table of places, among the globals of generated code
PART = "<part>"  # the name of a generated function that is a piece of a TL function, such as one side of an `if`
# These rely on the static types too. A closure's parameter without a type can bring them any value.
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


def _place(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """Frames come outermost first. Those in the standard library are left out, so that users see their own line."""
    stack: list[Site] = []
    for frame, line in frames:
        if (sites := frame.f_globals.get(SITES)) is not None:
            if frame.f_code.co_name == PART and stack:
                stack.pop()
            stack.append(sites[line])
    place = None
    for site in [site for site in stack if not site.in_library] or stack:
        place = site.place._replace(caller=place) if place else site.place
    return place


def current_place() -> Place | None:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if SITES in frame.f_globals:
            frames.append((frame, frame.f_lineno))
        frame = frame.f_back
    return _place(reversed(frames))


def place_of(error: BaseException) -> Place | None:
    outer = reversed(list(traceback.walk_stack(error.__traceback__.tb_frame.f_back))) if error.__traceback__ else ()
    return _place([*outer, *traceback.walk_tb(error.__traceback__)])


@contextlib.contextmanager
def reporting(depth_limit: int) -> Iterator[None]:
    """Turn whatever stops TL code into an error at its place."""
    try:
        yield
    except TlflowError as error:
        error.place = error.place or place_of(error)
        raise error.with_traceback(None) from None
    except RecursionError as error:
        raise TooLarge(f"calls are nested more than {depth_limit:,} deep", place_of(error)) from None
    except (MemoryError, OverflowError) as error:
        raise TooLarge("this needs more memory than there is", place_of(error)) from None
    except (IndexError, TypeError, AttributeError) as error:
        raise explain(error) or error from None


def explain(error: Exception) -> TlflowError | None:
    """What it means that generated code raised one of Python's errors. It does so where a check would cost time."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    sites = frame.f_globals.get(SITES)
    if sites is None and not frame.f_globals["__name__"].startswith(_TRUSTING):
        return None
    site: Site = sites[line] if sites else Site(Place(""))
    if site.global_name:
        unset = NotStatic(f"`{site.global_name}` has no value yet")
        unset.place = place_of(error)
        return unset
    if site.subscript and isinstance(error, IndexError):
        owner, index = (frame.f_locals[name] for name in site.subscript)
        return TlflowError(outside(index, len(owner)).message, place_of(error))
    return TlflowError("this value is not of the type that is needed here", place_of(error), [str(error)])


def outside(index: object, length: object) -> TlflowError:
    return TlflowError(f"the index {index} is outside 0..{length}")
