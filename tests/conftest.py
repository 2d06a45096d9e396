import gc
import os
from importlib import import_module

import pytest

from tests.project import ROOT, project  # noqa: F401
from tlflow.compiler import cache

os.environ["TLFLOW_VERIFY"] = "1"  # for the commands that tests start too


@pytest.fixture(scope="session", autouse=True)
def _seldom_collect():
    """As the command does. Collecting would take a twentieth of the time, over all that the tests have imported."""
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests share one compile cache among their workers, and never touch the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TLFLOW_CACHE", str(shared / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _restage_each_hit():
    """A program from the cache must be the one that its spec would build now."""
    find = cache._find

    def find_and_compare(spec, options):
        program = find(spec, options)
        if program is not None:
            assert program.fields["fingerprint"] == spec.build().fingerprint, f"a stale program for {spec}"
        return program

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "_find", find_and_compare)
        yield


@pytest.fixture
def module(monkeypatch):
    """Imports a module of the training benchmark, which is a folder of scripts and no package."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks/training")
    return import_module
