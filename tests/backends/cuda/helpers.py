from tests.compiler import engine
from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import MatrixProduct
from tlflow.compiler import Options, plan_function
from tlflow.schedule.commands import flattened

CUDA = Options(device="cuda")


def assert_matches_oracle(function, arrays=None, **sizes):
    return engine.assert_matches_oracle(function, arrays, CUDA, **sizes)


def launches(function, **sizes):
    """For each launch, `library` or the first words of its stages' labels."""
    commands = [command for command, _ in flattened(plan_function(function, CUDA, sizes).schedule.commands)]
    return [
        "library"
        if isinstance(command, MatrixProduct)
        else " ".join(x.label.split()[0].split("[")[0] for x in command.stages)
        for command in commands
    ]


def outputs(*nodes):
    return g.Function({f"y{k}": node for k, node in enumerate(nodes)})
