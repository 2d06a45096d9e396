"""The GPUs that the back end compiles for. One module serves them all, so compiling needs no GPU."""

from tlflow.schedule.target import Gpu, Target

OLDEST_CAPABILITY = (7, 5)  # as for CUDA 13 itself
ARCHITECTURE = "sm_{}{}".format(*OLDEST_CAPABILITY)
STREAMS = 4
RECORD_BYTES = 24  # of each check

GPU = Target("cuda", vector_bytes=4, registers=0, gpu=Gpu())
