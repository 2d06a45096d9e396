"""Other programs' logs, which get the figures of `metrics.jsonl`."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from tlflow.base.errors import TlflowError, install_advice
from tlflow.base.files import write_atomically
from tlflow.config import Config, as_plain, flatten

_PACKAGES = {"tensorboard": "tensorboardX", "mlflow": "mlflow"}  # by the key, which also names the extra
_MLFLOW_RUN = "mlflow-run.txt"
_SECONDS_BETWEEN_SENDS = 5
_METRICS_AT_ONCE, _PARAMETERS_AT_ONCE, _LONGEST_PARAMETER = 1000, 100, 500  # limits of MLflow's servers
_ENDINGS = {"finished": "FINISHED", "stopped early": "FINISHED", "failed": "FAILED"}


class Tracker(Protocol):
    def add(self, step: int, figures: Mapping[str, float]) -> None: ...

    def flush(self) -> None: ...

    def close(self, status: str) -> None: ...


def require_trackers(config: Config) -> None:
    for key, package in _PACKAGES.items():
        if getattr(config, key) and find_spec(package) is None:
            raise TlflowError(f"`{key}: true` needs {package}; {install_advice(key)}")


def open_trackers(config: Config, folder: Path, last_step: int, warn: Callable[[str], None]) -> list[Tracker]:
    """The steps after `last_step` will be logged again."""
    trackers: list[Tracker] = [TensorBoard(folder, last_step)] if config.tensorboard else []
    return [*trackers, Mlflow(config, folder, warn)] if config.mlflow else trackers


class TensorBoard:
    def __init__(self, folder: Path, last_step: int) -> None:
        from tensorboardX import SummaryWriter  # type: ignore[import-untyped,import-not-found,unused-ignore]

        self._writer = SummaryWriter(str(folder / "tensorboard"), purge_step=last_step + 1)

    def add(self, step: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(name, value, step)

    def flush(self) -> None:
        self._writer.flush()

    def close(self, status: str) -> None:
        self._writer.close()


class Mlflow:
    """A resumed run goes on in the same run of MLflow. A server that fails costs the tracking, but not the training."""

    def __init__(self, config: Config, folder: Path, warn: Callable[[str], None]) -> None:
        import mlflow
        from mlflow.entities import Metric

        self._warn, self._metric, self._is_lost = warn, Metric, False
        self._unsent: list[Metric] = []
        self._sent_at = time.monotonic()
        with self._trying():
            self._client = mlflow.MlflowClient()
            self._run = self._resumed(folder / _MLFLOW_RUN) or self._new(config, folder)

    def _resumed(self, record: Path) -> str | None:
        if not record.is_file():
            return None
        self._client.update_run(run := record.read_text(encoding="utf-8").strip(), "RUNNING")
        return run

    def _new(self, config: Config, folder: Path) -> str:
        from mlflow.entities import Param

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or config.name
        known = self._client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else self._client.create_experiment(name)
        run: str = self._client.create_run(experiment, run_name=str(folder)).info.run_id
        write_atomically(folder / _MLFLOW_RUN, [run.encode()])
        settings = {_allowed(key): str(value)[:_LONGEST_PARAMETER] for key, value in flatten(as_plain(config)).items()}
        parameters = [Param(key, value) for key, value in settings.items()]
        for first in range(0, len(parameters), _PARAMETERS_AT_ONCE):
            self._client.log_batch(run, params=parameters[first : first + _PARAMETERS_AT_ONCE])
        return run

    def add(self, step: int, figures: Mapping[str, float]) -> None:
        now = int(time.time() * 1000)
        self._unsent += [self._metric(_allowed(name), value, now, step) for name, value in figures.items()]
        self.flush()

    def flush(self) -> None:
        """A request takes as long as many steps of a small model, so figures wait for others."""
        if time.monotonic() >= self._sent_at + _SECONDS_BETWEEN_SENDS:
            self._send()

    def _send(self) -> None:
        metrics, self._unsent = self._unsent, []
        with self._trying():
            for first in range(0, 0 if self._is_lost else len(metrics), _METRICS_AT_ONCE):
                self._client.log_batch(self._run, metrics[first : first + _METRICS_AT_ONCE])
        self._sent_at = time.monotonic()

    def close(self, status: str) -> None:
        self._send()
        if not self._is_lost:
            with self._trying(), redirect_stdout(sys.stderr):  # it prints an address, which would spoil `--json`
                self._client.set_terminated(self._run, _ENDINGS.get(status, "KILLED"))

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its stores raise their own libraries' errors
            self._is_lost = True
            self._warn(f"MLflow gets no more of this run: {str(error).partition(chr(10))[0][:400]}")


def _allowed(name: str) -> str:
    return re.sub(r"[^\w\-. /]", "_", name)[:250]
