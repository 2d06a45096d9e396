"""The time and memory that it takes to convert a CSV, at sizes that span a factor of ten.

python benchmarks/large_table.py [ROWS ...]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

GENERATE = """
import sys, duckdb
duckdb.execute('SET enable_progress_bar = false')
duckdb.execute('''COPY (
    SELECT 'c' || n AS customer, hash(n, 1) % 100000 / 100 AS spend, nullif(hash(n, 2) % 80, 0) AS age,
        hash(n, 3) % 1000000 / 1e6 AS score, 'plan ' || hash(n, 4) % 5 AS plan, 'city ' || hash(n, 5) % 300 AS city,
        DATE '2020-01-01' + (hash(n, 6) % 1500)::INTEGER AS joined, if(hash(n, 7) % 10 = 0, 'yes', 'no') AS churned
    FROM range(?) AS rows(n)
) TO 'table.csv' ''', [int(sys.argv[1])])
"""
LOAD = """
from tlflow.data import DataConfig, load_dataset
load_dataset(DataConfig('table.csv', val=0.1, target='churned', columns={'customer': 'id'}), 'classes')
"""


def run(folder: str, script: str, *arguments: str) -> resource.struct_rusage:
    """What a fresh Python process uses, with its cache in the folder."""
    environment = {**os.environ, "TLFLOW_CACHE": os.path.join(folder, "cache")}
    process = subprocess.Popen([sys.executable, "-c", script, *arguments], cwd=folder, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the measured process failed")
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000_000, 3_000_000, 10_000_000])
    sizes = parser.parse_args().rows
    print("| Rows | CSV, MB | First load, CPU s | Peak memory, MB | Later loads, CPU s |\n|---|---|---|---|---|")
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            run(folder, GENERATE, str(rows))
            first, later = run(folder, LOAD), run(folder, LOAD)
            peak = first.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(
                f"| {rows:,} | {Path(folder, 'table.csv').stat().st_size / 1e6:.0f} "
                f"| {first.ru_utime + first.ru_stime:.1f} | {peak / 1e6:.0f} | {later.ru_utime + later.ru_stime:.2f} |"
            )


if __name__ == "__main__":
    main()
