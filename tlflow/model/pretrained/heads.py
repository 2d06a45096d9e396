"""A classifier's head: what the published one predicts, and what is new in one that is fine-tuned."""

from __future__ import annotations

import fnmatch
from collections import Counter
from collections.abc import Callable, Sequence

from tlflow.model.pretrained.repository import Repository
from tlflow.model.pretrained.settings import Settings

_HEADLESS = ("Model", "ForMaskedLM", "ForPreTraining")  # the heads of pretraining are left out


def labels(config: Settings, classifier: str) -> list[str]:
    """The name of each output of the checkpoint's head, if its architecture ends in `classifier`."""
    architecture = next(iter(config.several("architectures", str)), "Model")
    if architecture.endswith(_HEADLESS):
        return []
    if not architecture.endswith(classifier):
        raise config.unsupported("architectures", architecture, *(f"*{name}" for name in (classifier, *_HEADLESS)))
    named = config.section("id2label")
    if not named.values:
        return [f"LABEL_{number}" for number in range(config.size("num_labels", 2))]
    return distinct([named.get(str(number), str) for number in range(len(named.values))])


def distinct(names: Sequence[str]) -> list[str]:
    """ImageNet has two classes that are called `crane`. Such a name gets its number."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names)]


def fresh(repository: Repository, rename: Callable[[str], str | None], hidden: str, last: str) -> tuple[str, ...]:
    """The patterns of a new head. Its last layer is always new, and its hidden one where the checkpoint has none."""
    paths = [path for file in repository.weights for key in file.shapes if (path := rename(key))]
    return (last,) if fnmatch.filter(paths, hidden) else (hidden, last)
