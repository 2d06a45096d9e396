"""A LoRA adapter, as staging, runs and exports all know it. Its tensors have PEFT's names."""

from typing import NamedTuple


class Adapter(NamedTuple):
    layer: str  # a dotted path, which is empty if the model is the layer
    is_transposed: bool  # the layer's weight is `[inputs, outputs]`, as in GPT-2
    scale: float

    @property
    def weight(self) -> str:
        return self._path("weight")

    @property
    def down(self) -> str:
        """Of shape `[rank, inputs]`."""
        return self._path("lora_A.weight")

    @property
    def up(self) -> str:
        """Of shape `[outputs, rank]`."""
        return self._path("lora_B.weight")

    def _path(self, name: str) -> str:
        return f"{self.layer}.{name}" if self.layer else name
