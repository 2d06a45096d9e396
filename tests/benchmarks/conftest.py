from importlib import import_module

import pytest

from tests.project import ROOT


@pytest.fixture
def module(monkeypatch):
    """Imports a module of the training benchmark, which is a folder of scripts and no package."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks/training")
    return import_module
