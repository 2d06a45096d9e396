"""The files of a run that one of its checkpoints needs, as bytes that can travel to another process or machine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tlflow.base.files import explained
from tlflow.data.dataset import PREPROCESSING_FILE
from tlflow.data.text import TOKENIZER_FILE
from tlflow.runs.checkpoints import Checkpoint
from tlflow.runs.folder import CHECKPOINTS, CONFIG, RECORD, SOURCES, RunFolder


def bundled(run: RunFolder, checkpoint: Checkpoint) -> dict[str, bytes]:
    """By their paths in a run folder."""
    own = [
        *map(run.folder.joinpath, (RECORD, CONFIG, PREPROCESSING_FILE, TOKENIZER_FILE)),
        *(run.folder / SOURCES).rglob("*"),
    ]
    files = {path.relative_to(run.folder).as_posix(): path for path in own if path.is_file()}
    files |= {f"{CHECKPOINTS}/{file.path.name}": file.path for file in checkpoint.tensors.values()}
    files[f"{CHECKPOINTS}/{checkpoint.path.name}"] = checkpoint.path
    with explained(f"cannot read the run {run.folder}"):
        return {name: path.read_bytes() for name, path in files.items()}


def unbundled(files: Mapping[str, bytes], folder: Path) -> RunFolder:
    with explained(f"cannot write into {folder}"):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return RunFolder.open(folder)
