"""CPU time to simulate, write, load and normalize studies, on one thread.

    python benchmarks/study_speed.py [--public]

`--public` adds the first and second load of the public studies, with an empty cache of parsed
tables. Set METBENCH_MIRROR to a filled cache to avoid downloading them again.
"""

import os
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

from threadpoolctl import threadpool_limits

from metbench.datasets.builtin.fetch import fetch_study
from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.study import load_study
from metbench.datasets.writing import write_study

SHAPES = {
    "200 × 300 × 60": {},
    "1,000 × 20,000 × 1,000": {"samples": [250] * 4, "genes": 20_000, "metabolites": 1000},
}
PUBLIC_STUDIES = ("ccle", "ccle_raw", "rat", "tumours", "rc20")


def time_call(label: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    start = process_time()
    result = function(*args, **kwargs)
    print(f"  {label}: {process_time() - start:.3g} s")
    return result


def time_simulated_studies() -> None:
    for shape, options in SHAPES.items():
        print(f"{shape} (samples × genes × metabolites)")
        study = time_call("simulate", load_study, "simulated", **options)
        for label in ("normalize", "normalize again"):
            time_call(label, normalize_metabolites, study)
        with TemporaryDirectory() as directory:
            time_call("write", write_study, study, directory)
            time_call("load", load_study, directory)


def time_public_studies() -> None:
    with TemporaryDirectory() as os.environ["METBENCH_CACHE"]:
        for name in PUBLIC_STUDIES:
            print(name)
            fetch_study(name)
            for label in ("first load", "second load"):
                time_call(label, load_study, name)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--public", action="store_true", help="also time the public studies")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        time_simulated_studies()
        if arguments.public:
            time_public_studies()
