from tests.compiler import engine
from tlflow import graph as g
from tlflow.compiler import Options, plan_function
from tlflow.schedule.gpu.plan import MatrixProduct
from tlflow.schedule.plan import flattened

CUDA = Options(device="cuda")


def assert_matches_oracle(function, arrays=None, **sizes):
    return engine.assert_matches_oracle(function, arrays, CUDA, **sizes)


def launches(function, **sizes):
    """For each launch, `library` or the first words of its stages' labels."""
    steps = [step for step, _ in flattened(plan_function(function, CUDA, sizes).schedule.steps)]
    return [
        "library"
        if isinstance(step, MatrixProduct)
        else " ".join(x.label.split()[0].split("[")[0] for x in step.stages)
        for step in steps
    ]


def outputs(*nodes):
    return g.Function({f"y{k}": node for k, node in enumerate(nodes)})
