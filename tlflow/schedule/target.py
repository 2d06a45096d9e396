"""What the schedule knows of a machine."""

from typing import NamedTuple


class Gpu(NamedTuple):
    threads: int = 1 << 17  # that keep it busy
    block_points: int = 8192  # the most work that one block does sooner than another launch would
    longest_fold: int = 32  # terms for each thread, beyond which a fold is worth a second launch
    library_points: int = 1 << 21  # the least multiplications that are worth a call of the matrix library,
    library_extent: int = 16  # and the least rows, columns and terms


class Target(NamedTuple):
    name: str
    vector_bytes: int
    registers: int  # vector registers that a tile may fill
    near_cache: int = 32 << 10  # bytes of the first-level data cache
    own_cache: int = 1 << 20  # bytes of the largest cache that a core has to itself
    has_fma: bool = True
    pairs_bf16: bool = False  # whether one instruction multiplies pairs of bf16 into f32 sums
    gpu: Gpu | None = None

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4
