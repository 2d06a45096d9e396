from tests.training.project import project  # noqa: F401
