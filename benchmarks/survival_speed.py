"""Time a default `survival` run.

python benchmarks/survival_speed.py                        # simulated, 67 patients × 300
python benchmarks/survival_speed.py data/breast_survival
"""

import argparse
import time
from pathlib import Path

from metbench.harness.downstream.examples import simulate_patients
from metbench.harness.downstream.inputs import Inputs, read_inputs
from metbench.harness.downstream.survival import Survival
from metbench.reports.renderers.terminal import print_table


def load_problem(directory: Path | None) -> tuple[Inputs, Survival]:
    if directory is None:
        return simulate_patients(67, 300)[0], Survival(time="months", event="status")
    inputs = read_inputs(
        metabolites=directory / "metabolites.csv", samples=directory / "clinical.csv"
    )
    return inputs, Survival(time="SURVIVAL_MONTHS", event="SURVIVAL (ALIVE/DEAD)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", nargs="?", type=Path, help="the breast tumours of Terunuma et al."
    )
    inputs, analysis = load_problem(parser.parse_args().directory)
    start = time.perf_counter()
    tables = analysis.run(inputs)
    seconds = time.perf_counter() - start
    print_table(tables["survival"])
    print(
        f"{tables['patients']['label'].count()} labelled patients × {len(tables['metabolites'])} "
        f"metabolites: {seconds:.0f} s"
    )


if __name__ == "__main__":
    main()
