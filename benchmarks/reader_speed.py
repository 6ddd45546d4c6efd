"""CPU time of `read_matrix` against pyarrow's CSV reader, on 3,000 samples × 20,000 genes.

Both run on one thread and must return the same values. pyarrow counts with the fastest of three
block sizes: its default of 1 MB holds only a few rows of this table, and is several times slower.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from metbench.datasets.loaders.tables import read_matrix


def write_table(path: Path, sample_count: int, gene_count: int) -> None:
    """Write TPM-like values with up to three decimals. Rows repeat, which no reader exploits."""
    values = np.random.default_rng(0).lognormal(3, 2, (50, gene_count)).round(3)
    rows = [",".join(map(repr, row)) for row in values.tolist()]
    with path.open("w") as file:
        file.write("sample," + ",".join(f"G{index}" for index in range(gene_count)) + "\n")
        file.writelines(f"S{index},{rows[index % 50]}\n" for index in range(sample_count))


def measure_time[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return a call's result and its CPU time in seconds."""
    start = time.process_time()
    return function(), time.process_time() - start


def main() -> None:
    """Print both times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3_000)
    parser.add_argument("--genes", type=int, default=20_000)
    arguments = parser.parse_args()
    pa.set_cpu_count(1)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rna.csv")
        write_table(path, arguments.samples, arguments.genes)
        size = path.stat().st_size
        reference_seconds = float("inf")
        for block_size in (2**25, 2**27, 2**29):
            options = pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size)
            reference, seconds = measure_time(partial(pyarrow.csv.read_csv, path, options))
            reference_seconds = min(reference_seconds, seconds)
        table, seconds = measure_time(lambda: read_matrix(path, kind="rna"))
    np.testing.assert_array_equal(table, reference.drop_columns("sample").to_pandas())
    print(
        f"{table.shape[0]:,} × {table.shape[1]:,} ({size / 1e6:.0f} MB): metbench {seconds:.1f} s, "
        f"pyarrow {reference_seconds:.1f} s, ratio {seconds / reference_seconds:.2f}"
    )


if __name__ == "__main__":
    main()
