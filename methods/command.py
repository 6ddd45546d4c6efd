"""A method that is a separate program: in R, say, or in another Python environment."""

import shlex
import shutil
import subprocess
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import pandas as pd
from pydantic import BeforeValidator
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.validation import SETTINGS_CONFIG

STORED_LINE_COUNT = 1000
"""The number of lines that are stored from each end of the program's output."""
STORED_LINE_LENGTH = 1000
RESULT_FILES = "mean.csv", "sd.csv", "importance.csv"


def _convert_to_strings(values: object) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise ValueError(f"must be a list such as [first,second], not {values!r}")
    return tuple(map(str, values))


Arguments = Annotated[Sequence[str], BeforeValidator(_convert_to_strings)]


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Command:
    """Run a program, without a shell, on a directory that holds the problem as CSV files.

    The program writes `mean.csv`, and optionally `sd.csv` and `importance.csv`, into that
    directory. Any other file that it leaves there is copied to `problem.output_directory`.

    Parameters
    ----------
    command
        The program and its arguments. The directory is appended as the last argument.
    files
        Every file that the program reads, besides the problem and the files named in `command`.
        With a list, even an empty one, a fit is reused until one of those files changes. With
        `None`, the program's inputs are unknown, and it is fitted on every run.
    """

    command: Arguments
    files: Arguments | None = None

    def __post_init__(self) -> None:
        if not self.command:
            raise ValueError("command is empty: list a program and its arguments")
        if (executable := shutil.which(self.command[0])) is None:
            raise ValueError(
                f"command starts with {self.command[0]!r}, which is neither on the PATH nor an "
                "executable file. Install it or give its path, and list each argument on its own."
            )
        # The fingerprint covers the files that attributes name, and so a script on the PATH.
        object.__setattr__(self, "_executable", executable)
        for file in self.files or ():
            if not Path(file).is_file():
                raise ValueError(f"files lists {file}, but {Path(file).absolute()} is not a file")

    @property
    def declares_inputs(self) -> bool:
        """Whether `files` states what the program reads, so that its fits can be reused."""
        return self.files is not None

    def predict(self, problem: Problem) -> Prediction:
        """Run the program; the extra table `output` has what it printed."""
        with TemporaryDirectory(prefix="metbench-") as name:
            directory = Path(name)
            _write_problem(problem, directory)
            excluded = {*RESULT_FILES, *(file.name for file in directory.iterdir())}
            status, output = _run_program([*self.command, name])
            if problem.output_directory is not None:
                shutil.copytree(
                    directory,
                    problem.output_directory,
                    ignore=lambda parent, _: excluded if Path(parent) == directory else (),
                    ignore_dangling_symlinks=True,
                    dirs_exist_ok=True,
                )
            mean, sd, importance = (directory / file for file in RESULT_FILES)
            if status != 0 or not mean.exists():
                reason = f"exited with status {status}" if status else "wrote no mean.csv"
                tail = "\n".join(["Its last output:", *output[-20:]]) if output else "No output."
                raise RuntimeError(f"{shlex.join(self.command)} {reason}. {tail}")
            return Prediction(
                mean=_read_block(mean, problem),
                sd=_read_block(sd, problem) if sd.exists() else None,
                extras={"output": pd.DataFrame({"line": output}, dtype=str)},
                importance=_read_table(importance) if importance.exists() else None,
            )


def _write_problem(problem: Problem, directory: Path) -> None:
    for name in "rna", "metabolites", "samples":
        getattr(problem, name).to_csv(directory / f"{name}.csv", index_label="sample")
    annotations = problem.metabolite_annotations
    annotations.to_csv(directory / "metabolite_annotations.csv", index_label="metabolite")
    for kind, labels in (
        ("sample", problem.target_samples),
        ("metabolite", problem.target_metabolites),
    ):
        pd.DataFrame({kind: labels}).to_csv(directory / f"target_{kind}s.csv", index=False)
    (directory / "seed.txt").write_text(f"{problem.seed}\n")


def _run_program(arguments: list[str]) -> tuple[int, list[str]]:
    """Return the exit status and the head and tail of the output."""
    head: list[str] = []
    tail: deque[str] = deque(maxlen=STORED_LINE_COUNT)
    omitted_count = 0
    with subprocess.Popen(
        arguments,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)  # At once, so that a killed fit has a log.
                omitted_count += len(tail) == STORED_LINE_COUNT
                lines = head if len(head) < STORED_LINE_COUNT else tail
                lines.append(line.rstrip("\n")[:STORED_LINE_LENGTH])
            marker = [f"[{omitted_count} lines omitted]"] if omitted_count else []
            return process.wait(), [*head, *marker, *tail]
        finally:
            process.kill()


def _read_table(path: Path) -> pd.DataFrame:
    """Read a table of numbers whose labels stay text, `NA` included."""
    try:
        text = pd.read_csv(path, header=None, dtype=str, na_filter=False).to_numpy()
        cells = pd.DataFrame(text[1:, 1:], text[1:, 0], text[0, 1:])
        return cells.mask(cells.isin(["", "NA"]), "nan").astype(float)
    except ValueError as error:
        raise ValueError(
            f"{path.name} must be a CSV table of numbers, with a column per metabolite: {error}"
        ) from error


def _read_block(path: Path, problem: Problem) -> pd.DataFrame:
    """Read the target samples × target metabolites of a table."""
    table = _read_table(path)
    samples, metabolites = problem.target_samples, problem.target_metabolites
    for kind, expected, actual in (
        ("row", samples, table.index),
        ("column", metabolites, table.columns),
    ):
        if len(missing := expected.astype(str).difference(actual)):
            raise ValueError(
                f"{path.name} has no {kind} {missing[0]!r}; its {kind}s start {list(actual[:3])}. "
                "Put the sample IDs in the first column and keep every label as it was given "
                "(in R, read with check.names = FALSE and IDs as character)."
            )
        if actual.has_duplicates:
            raise ValueError(f"{path.name} repeats the {kind} {actual[actual.duplicated()][0]!r}")
    block = table.loc[samples.astype(str), metabolites.astype(str)]
    return pd.DataFrame(block.to_numpy(), samples, metabolites)
