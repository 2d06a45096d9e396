"""From a function to a program that runs. On a cache hit neither the graph nor LLVM is imported."""

from tlflow.compiler.cache import Build, Spec, cache_folder, cached_program, compile_function, plan_function, store
from tlflow.compiler.devices import Kept, claim_device, gpu_name, gpu_room, keep
from tlflow.compiler.machine import usable_cores, zeros
from tlflow.compiler.options import PASSES, Options
from tlflow.compiler.program import Call, Program, TensorSpec
