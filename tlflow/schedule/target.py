"""What the schedule knows of a machine."""

from typing import NamedTuple


class Target(NamedTuple):
    name: str
    vector_bytes: int
    registers: int  # vector registers that a tile may fill
    near_cache: int = 32 << 10  # bytes of the first-level data cache
    own_cache: int = 1 << 20  # bytes of the largest cache that a core has to itself
    pairs_bf16: bool = False  # whether one instruction multiplies pairs of bf16 into f32 sums

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4
