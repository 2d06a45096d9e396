import pytest

from tests.ops.harness import compiled, interpreted


@pytest.fixture(params=[interpreted, compiled])
def engine(request):
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling takes far longer than interpreting, so a case that is marked `variant` compiles with the slow tests."""
    for item in items:
        if item.get_closest_marker("variant") and item.callspec.params["engine"] is compiled:
            item.add_marker(pytest.mark.slow)
