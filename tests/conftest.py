import os

import pytest

os.environ["TLFLOW_VERIFY"] = "1"  # for the commands that tests start too


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests share one compile cache among their workers, and never touch the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TLFLOW_CACHE", str(shared / "cache"))
        yield
