"""The time of whole commands, beside another installation of metbench.

    python benchmarks/harness_speed.py [SUITE ...] [--peer path/to/other/bin/metbench]

The suites are `harness` (many cheap fits), `reruns` (of 999 fits and at the paper's shape),
`default` (`make benchmark`), and `small` and `large` (every command on one study). Each
installation works in an empty directory of its own. CPU seconds are the whole machine's, so it
must be idle. The floor is the time to import MLflow and open the store.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from metbench.reports.document import Table
from metbench.reports.renderers.markdown import render_markdown_table

FLOOR = "import mlflow; mlflow.MlflowClient('sqlite:///mlflow.db').search_experiments()"
CHEAP = "run methods=[ridge,random,group_mean] workers=1"
PAPER = "run simulation=paper name=paper splitters=[held_out] methods=[ridge,covary] repeats=1"
RIDGE = "run study=study methods=[ridge] splitters=[held_out] targets=[cohort_a] repeats=1"
ANALYZE = "analyze metabolites=study/cohort_a/metabolites.csv samples=clinical.csv"
RNA, OUTCOME = "rna=study/cohort_a/rna.csv", "analysis.time=months analysis.event=event"
PEER_COMMANDS = {"run", "report", "export", "check", "simulate", "impute", "analyze"}
"""The commands of version 0.1.0."""


def list_study_commands(samples: list[int], genes: int, metabolites: int) -> dict[str, str]:
    shape = f"samples={samples}".replace(" ", ""), f"genes={genes}", f"metabolites={metabolites}"
    return {
        "simulate": f"simulate out=study simulation.seed=7 simulation.{' simulation.'.join(shape)}",
        "check": "check study=study",
        "run, one ridge fit": RIDGE,
        "unchanged rerun": RIDGE,
        "report": "report out=report",
        "export": "export out=export",
        "import": "import from=export name=imported",
        "impute": "impute study=study cohorts=[cohort_b,cohort_c] target_units=tpm "
        "target=study/cohort_a/rna.csv",
        "association": f"{ANALYZE} analysis=association analysis.group=group {OUTCOME}",
        "pathways": f"{ANALYZE} {RNA} analysis=pathways analysis.pathways=pathways.csv",
        "subtypes": f"{ANALYZE} {RNA} analysis=subtypes {OUTCOME}",
        "classify": f"{ANALYZE} {RNA} analysis=classify",
        "survival": f"{ANALYZE} analysis=survival {OUTCOME}",
    }


SUITES = {
    "harness": {
        "first run, 270 fits": f"{CHEAP} repeats=10",
        "unchanged rerun": f"{CHEAP} repeats=10",
        "report": "report",
    },
    "reruns": {
        "first run, 999 fits": f"{CHEAP} repeats=37",
        "unchanged rerun of 999 fits": f"{CHEAP} repeats=37",
        "first run, the paper's shape": PAPER,
        "unchanged rerun, the paper's shape": PAPER,
    },
    "default": {"run with every default": "run"},
    "small": list_study_commands([70, 55, 45], 1500, 90),
    "large": list_study_commands([600, 1200, 1200], 20_000, 1000),
}


def write_annotations(directory: Path) -> None:
    """Add random outcomes and 300 random pathways to the study, for the analyses."""
    rng, cohort = np.random.default_rng(0), directory / "study" / "cohort_a"
    samples = pd.read_csv(cohort / "samples.csv", index_col=0)
    samples["months"] = rng.exponential(40, len(samples)).round(1) + 1
    samples["event"] = rng.binomial(1, 0.7, len(samples))
    samples.to_csv(directory / "clinical.csv")
    members = [
        (f"pathway {number}", kind, name)
        for kind, file, count in (("gene", "rna.csv", 30), ("metabolite", "metabolites.csv", 6))
        for names in [pd.read_csv(cohort / file, index_col=0, nrows=1).columns]
        for number in range(300)
        for name in rng.choice(names, count, replace=False)
    ]
    pd.DataFrame(members, columns=["pathway", "kind", "name"]).to_csv(
        directory / "pathways.csv", index=False
    )


def time_command(command: list[str], directory: Path, timeout: float) -> tuple[float, float]:
    """Return the wall-clock and the CPU seconds; infinity after `timeout`, and NaN on failure."""

    def read_clocks() -> np.ndarray:
        times = psutil.cpu_times()
        return np.array([time.perf_counter(), times.user + times.system])

    os.sync()  # The previous command's files would otherwise be written during this one.
    start = read_clocks()
    try:
        process = subprocess.run(command, cwd=directory, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return np.inf, np.inf
    if process.returncode:
        print(f"{shlex.join(command)} failed:\n{process.stderr.decode()[-500:]}", file=sys.stderr)
        return np.nan, np.nan
    return tuple((read_clocks() - start).round(2).tolist())


def measure_suite(commands: dict[str, str], peer: str | None, timeout: float) -> pd.DataFrame:
    program, rows = str(Path(sys.executable).with_name("metbench")), []
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        for name, command in commands.items():
            arguments, row = command.split(), {"command": name}
            row["seconds"], row["CPU"] = time_command([program, *arguments], Path(ours), timeout)
            if peer and arguments[0] in PEER_COMMANDS:
                row["peer"], row["peer CPU"] = time_command(
                    [peer, *arguments], Path(theirs), timeout
                )
                row["ratio"] = row["peer"] / row["seconds"]
            if name == "simulate":  # From here on, both read the same files.
                write_annotations(Path(ours))
                shutil.rmtree(Path(theirs, "study"), ignore_errors=True)
                for file in ("study", "clinical.csv", "pathways.csv"):
                    Path(theirs, file).symlink_to(Path(ours, file))
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
        seconds, cpu = time_command([sys.executable, "-c", FLOOR], Path(ours), timeout)
    return pd.DataFrame([*rows, {"command": "floor", "seconds": seconds, "CPU": cpu}])


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", choices=SUITES, metavar="SUITE")
    parser.add_argument("--peer", metavar="PROGRAM", help="the other installation's `metbench`")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="commands whose name has it")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each command")
    options = parser.parse_args()
    for suite in options.suites or ["harness"]:
        selected = {
            name: command
            for name, command in SUITES[suite].items()
            if name == "simulate" or any(text in name for text in options.only or [""])
        }
        table = measure_suite(selected, options.peer, options.timeout)
        print(render_markdown_table(Table(suite, table, f"{suite}: seconds.")), flush=True)
