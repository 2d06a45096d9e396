"""What the head of a published classifier predicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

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
