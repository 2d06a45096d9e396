import pytest

from tests.ops.harness import compiled, interpreted
from tests.training.project import project  # noqa: F401


@pytest.fixture(params=[interpreted, pytest.param(compiled, marks=pytest.mark.slow)])
def engine(request):
    return request.param
