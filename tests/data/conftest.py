import numpy as np
import pytest

from tlflow import graph as g
from tlflow.graph.oracle import interpret


def _batch(split, rows=None, key=None):
    rows = np.arange(split.rows) if rows is None else np.asarray(rows)
    with g.staging():
        nodes = {
            name: g.input(name, [g.variable(f"n{number}", 1), *array.shape[1:]], g.DType(array.dtype.name))
            for number, (name, array) in enumerate(split.arrays.items())
        }
        chosen = g.input("rows", [g.variable("B", 1)], g.DType.i64)
        batch = split.spec.batch(nodes, chosen, None if key is None else g.constant(key))
        outputs = dict(batch.inputs)
        if batch.target is not None:
            in_units, raw = split.preprocessing.unscale(batch.target), split.preprocessing.raw_target()
            assert (in_units.shape[1:], in_units.dtype.storage.name) == (raw.shape, raw.dtype)
            outputs |= {"y": batch.target, "y in units": in_units}
        return interpret(g.Function(outputs), {**split.arrays, "rows": rows})


@pytest.fixture
def batch():
    """What the model is given for some rows of a split, by default all."""
    return _batch


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write
