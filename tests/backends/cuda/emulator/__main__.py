"""`python -m tests.backends.cuda.emulator train CONFIG device=cuda`: the `tlflow` command, with an emulated GPU."""

import tempfile
import traceback
from pathlib import Path

from tests.backends.cuda.emulator import Emulator
from tlflow.cli import main

with tempfile.TemporaryDirectory() as folder:
    emulator = Emulator(Path(folder))
    try:
        main()
    finally:
        for fault in emulator.faults:
            traceback.print_exception(fault)
