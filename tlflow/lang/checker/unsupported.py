"""The names of what TL's first compiler has and tlflow leaves out."""

from __future__ import annotations

_FEATURES = {
    **dict.fromkeys(("Thread", "Channel", "Mutex", "AtomicI64", "AtomicI32"), "threads are"),
    **dict.fromkeys(("Http", "TcpListener", "TcpStream"), "network calls are"),
    **dict.fromkeys(("Task", "Future"), "`async` and `await` are"),
    **dict.fromkeys(("ptr", "Ptr", "malloc", "realloc", "free"), "raw pointers are"),
    **dict.fromkeys(("sizeof", "size_of"), "`sizeof` is"),
}
_OF_THE_ARENA = ("Arena", "System::pool_count", "System::refcount_count", "System::scope_depth")


def refusal(name: str) -> str | None:
    """The message for a name that nothing defines, if it is one of those."""
    is_of_the_arena = name in _OF_THE_ARENA or name.startswith(("arena_", "tl_arena_"))
    feature = "the arena's internals are" if is_of_the_arena else _FEATURES.get(name)
    return feature and f"{feature} outside what tlflow runs"
