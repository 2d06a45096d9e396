"""Compile a model's whole training step into one native library.

    run = tlflow.train("configs/mlp.yaml", {"optimizer.lr": 1e-3})
    logits = tlflow.load(run)(rows)

The names in `__all__` are the Python API, and every module below this one is private. Each is imported on first use.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tlflow.api.compiled import Compiled, Gradients, compile
    from tlflow.api.models import Model, load
    from tlflow.api.runs import Interrupted, Run, train
    from tlflow.base.errors import TlflowError
    from tlflow.base.observer import Observer, Status
    from tlflow.model.metrics import Evaluation

__all__ = [
    "Compiled",
    "Evaluation",
    "Gradients",
    "Interrupted",
    "Model",
    "Observer",
    "Run",
    "Status",
    "TlflowError",
    "compile",
    "load",
    "train",
]

_HOMES = {
    "api.compiled": ("Compiled", "Gradients", "compile"),
    "api.models": ("Model", "load"),
    "api.runs": ("Interrupted", "Run", "train"),
    "base.errors": ("TlflowError",),
    "model.metrics": ("Evaluation",),
    "base.observer": ("Observer", "Status"),
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                if not module.startswith("base."):
                    import_module("tlflow.base.platforms").refuse_windows()
                return getattr(import_module(f"tlflow.{module}"), name)
        raise AttributeError(f"module 'tlflow' has no attribute {name!r}")
