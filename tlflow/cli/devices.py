"""`tlflow devices`."""

from typing import Any

from tlflow.base.wording import counted, size_text
from tlflow.cli.arguments import JsonOption
from tlflow.cli.text import console, note, print_json, table


def devices(as_json: JsonOption = False) -> None:
    """List the CPU and the GPUs, or say why no GPU can be used."""
    from tlflow.backends.cpu.targets import CPUS, runnable
    from tlflow.backends.cuda.loading.driver import NoGpu, gpus
    from tlflow.backends.machine import available_bytes, usable_cores
    from tlflow.compiler import Options

    cpu = CPUS[name if (name := Options().target) in CPUS else runnable()[0]]
    features, cores, memory = [x.lower() for x in cpu.needs or (cpu.target.name,)], usable_cores(), available_bytes()
    facts: dict[str, Any] = {"target": cpu.target.name, "features": features, "cores": cores, "memory_bytes": memory}
    rows = [["cpu", f"{cpu.architecture} with {', '.join(features)}", counted(cores, "usable core"), size_text(memory)]]
    try:
        found, reason = gpus(), None
    except NoGpu as error:
        found, reason = [], error.reason
    if as_json:
        listed = [{"device": f"cuda:{k}", **gpu._asdict(), "problem": gpu.problem} for k, gpu in enumerate(found)]
        return print_json({"cpu": facts, "gpus": listed, "no_gpu": reason})
    for number, gpu in enumerate(found):
        kind = "{}, compute capability {}.{}".format(gpu.name, *gpu.capability)
        rows.append([f"cuda:{number}", kind, f"{gpu.multiprocessors} multiprocessors", size_text(gpu.memory_bytes)])
    console().print(table(["device", "kind", "processors", "memory"], rows, text_columns=3))
    for problem in filter(None, [reason, *(gpu.problem for gpu in found)]):
        note("no GPU" if reason else "too old", problem)
