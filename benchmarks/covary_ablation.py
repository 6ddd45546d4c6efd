"""Mean ρ of covary with each part disabled in turn, and the calibration of its sd.

    python benchmarks/covary_ablation.py ccle rat tumours rc20+tumours:RC18 --repeats 2

A study is a built-in name or a directory. `name:cohort` selects one of its cohorts, and `a+b`
makes `b` a reference study of `a`.
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import pandas as pd

from metbench.datasets.study import Study, join_reference_studies, load_study
from metbench.harness.evaluation.metrics import score_metabolites
from metbench.harness.splitters import SPLITTERS
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.splitting.split import Split, make_splits
from metbench.methods import Method, unit_ranks
from metbench.methods.covary import Covary
from metbench.methods.ridge import Ridge
from metbench.reports.document import Table
from metbench.reports.renderers.markdown import render_markdown_table

PARTS = [part for part in fields(Covary) if part.name != "max_exact_samples"]
METHODS: dict[str, Method] = {
    "covary": Covary(),
    **{f"without {part.name}": Covary(**{part.name: type(part.default)(0)}) for part in PARTS},
    "ridge": Ridge(),
}
FEATURE_MASK_ONLY = {"without visible", "without neighbors", "without probes"}
RNA_ONLY = {"without relevance", "without conservation", "without local"}


def load_selection(text: str) -> Study:
    """Load `name`, `name:cohort`, or several of those joined by `+`."""
    studies = []
    for source, _, cohort in (part.partition(":") for part in text.split("+")):
        study = load_study(source)
        studies.append(study.select([cohort]) if cohort else study)
    return join_reference_studies(studies[0], studies[1:]).study if studies[1:] else studies[0]


def generate_splits(study: Study, repeats: int) -> Iterator[tuple[str, list[Split]]]:
    """Yield the splits of each splitter that applies to `study`."""
    by_subject = study.by_subject is not False
    study, _ = resolve_subjects(study, by_subject)
    for name, splitter in SPLITTERS.items():
        if name == "sample_mask" and study.reference_cohorts:
            continue
        count = 1 if name == "held_out" else repeats
        splits, _ = make_splits(study, {name: splitter}, repeats=count, by_subject=by_subject)
        if splits:
            yield name, splits


def score_method(method: Method, splits: list[Split]) -> tuple[str, str]:
    """Return the mean ρ over splits, and the root mean square of error ÷ sd by third of sd."""
    rhos, sds, errors = [], [], []
    for split in splits:
        prediction = method.predict(split.problem)
        rho = score_metabolites(prediction.mean, split.truth)["rho"]
        rhos.append(rho.mean())
        if prediction.sd is not None:
            sds.append(np.ravel(prediction.sd[rho.index]))
            errors.append(np.ravel(unit_ranks(split.truth[rho.index]) - prediction.mean[rho.index]))
    calibration = ""
    if sds:
        cells = pd.DataFrame({"sd": np.concatenate(sds), "error": np.concatenate(errors)})
        cells = cells.dropna().sort_values("sd")
        thirds = np.array_split(((cells["error"] / cells["sd"]) ** 2).to_numpy(), 3)
        calibration = ", ".join(f"{np.sqrt(third.mean()):.2f}" for third in thirds)
    return f"{np.mean(rhos):.3f}", calibration


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--repeats", type=int, default=2, help="of the random splitters")
    arguments = parser.parse_args()
    rhos, calibrations = defaultdict(dict), defaultdict(dict)
    for study in arguments.studies:
        for splitter, splits in generate_splits(load_selection(study), arguments.repeats):
            for name in arguments.methods:
                if name in (RNA_ONLY if splitter == "feature_mask" else FEATURE_MASK_ONLY):
                    continue
                rho, calibration = score_method(METHODS[name], splits)
                rhos[splitter].setdefault(study, {})[name] = rho
                if name in ("covary", "without probes"):
                    calibrations[f"{splitter}, {name}"][study] = calibration
    for splitter, columns in rhos.items():
        table = pd.DataFrame(columns).reset_index(names="method")
        print(render_markdown_table(Table(splitter, table, f"Mean ρ under {splitter}")))
    table = pd.DataFrame(calibrations).fillna("").reset_index(names="study")
    print(render_markdown_table(Table("calibration", table, "Error ÷ sd, by third of sd")))


if __name__ == "__main__":
    main()
