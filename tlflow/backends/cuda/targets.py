"""The GPUs that the back end compiles for. One module serves them all, so compiling needs no GPU."""

from typing import NamedTuple

OLDEST_CAPABILITY = (7, 5)  # as for CUDA 13 itself
ARCHITECTURE = "sm_{}{}".format(*OLDEST_CAPABILITY)
PTX_FEATURE = "+ptx81"  # the first version that lets a kernel have more than 4,096 bytes of parameters
OLDEST_DRIVER = (12, 1)  # the first that compiles it
STREAMS = 4
RECORD_BYTES = 24  # of each check


class Gpu(NamedTuple):
    threads: int = 1 << 17  # that keep it busy
    block_points: int = 8192  # the most work that one block does sooner than another launch would
    longest_fold: int = 32  # terms for each thread, beyond which a fold is worth a second launch
    library_points: int = 1 << 21  # the least multiplications that are worth a call of the matrix library,
    library_extent: int = 16  # and the least rows, columns and terms
    fewest_sorted_ids: int = 512  # of a scatter; going through fewer takes less time than three more launches
    ids_in_a_slab: int = 8192  # that are sorted together
    ids_in_a_run: int = 64  # equal ids whose values one thread adds


GPU = Gpu()
