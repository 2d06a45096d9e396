"""From a schedule to code that runs. `protocol.py` says what a back end is; `cpu/` and `cuda/` are the two."""
