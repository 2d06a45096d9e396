"""From a function to a program that runs. On a cache hit neither the graph nor LLVM is imported."""

from tlflow.backends.descriptor import Descriptor, TensorSpec
from tlflow.backends.devices import backend_for, claim_device
from tlflow.backends.machine import usable_cores, zeros
from tlflow.compiler.cache import (
    Build,
    Gate,
    Spec,
    cache_folder,
    cached_program,
    compile_function,
    plan_function,
    store,
)
from tlflow.compiler.options import PASSES, Options
from tlflow.compiler.program import BoundProgram, Program
