"""Python processes, measured from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time


def peak_megabytes(usage):
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def measured(command, **options):
    """The JSON that a command prints, with its seconds and its peak megabytes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=out, stderr=errors, **options)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return json.load(out) | {"wall": wall, "megabytes": peak_megabytes(usage)}
