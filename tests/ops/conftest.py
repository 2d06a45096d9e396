import pytest

from tests.ops.harness import compiled, interpreted


@pytest.fixture(params=[interpreted, pytest.param(compiled, marks=pytest.mark.slow)])
def engine(request):
    return request.param
