"""A random TL function has one value and one gradient: staged, compiled, run, and in its NumPy twin."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import tlflow as api
from tests.lang.cases import tlflow
from tests.lang.random_programs import Program, TooClose
from tests.lang.test_gradients import by_oracle

SEEDS = int(os.environ.get("TLFLOW_TEST_SEEDS", "40"))


def compiled(source, **arguments):
    found = api.compile(source).gradients(**arguments)
    return {"value": found.value, **found.arguments}


def running(source, **arguments):
    leaves = "".join(f"let {name} = {x.tolist()}.detach(true);" for name, x in arguments.items())
    shown = ", ".join(["value", *(f"{name}.grad()" for name in arguments)])
    main = f"{leaves} let value = f(x, row, column); value.backward(); let all: Vec<Tensor> = [{shown}]; println(all);"
    Path("main.tl").write_text(f"{source}\nfn main() {{ {main} }}")
    code, out, err = tlflow("run", "main.tl")
    assert (code, err) == (0, "")
    return dict(zip(["value", *arguments], json.loads(out)))


def cases(seed):
    """Programs whose conditions rounding cannot decide, each with its twin's results."""
    for attempt in itertools.count():
        program = Program(1000 * seed + attempt)
        try:
            yield program, program.twin()
        except TooClose:
            continue


@pytest.mark.parametrize(
    ("engine", "seed"),
    [(by_oracle, seed) for seed in range(SEEDS)]
    + [(engine, seed) for engine in (compiled, running) for seed in range(SEEDS, SEEDS + SEEDS // 10)],
)
def test_a_random_function_agrees_with_its_twin(engine, seed):
    for program, wanted in itertools.islice(cases(seed), 10):
        try:
            found = engine(program.source, **program.arguments)
        except api.TlflowError as error:
            # A model may refuse an update through a handle that has, or has not, a second name.
            assert "an update in place has reached" in str(error), program.source
            continue
        for name, x in wanted.items():
            np.testing.assert_allclose(found[name], x, rtol=1e-3, atol=1e-4, err_msg=f"{name} of {program.source}")
        return
    pytest.fail("ten programs in a row were refused")
