"""What `resolve_subjects` joins, what that does to ridge's mean ρ, and what it costs.

    python benchmarks/related_samples.py
    python benchmarks/related_samples.py --samples 10000 --genes 20000

The first uses the public studies. The second times random RNA with 100 planted duplicates.
"""

import time
from argparse import ArgumentParser
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from metbench.datasets.study import Cohort, Study, load_study
from metbench.harness.evaluation.metrics import score_prediction
from metbench.harness.splitters import SPLITTERS
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.splitting.split import make_splits
from metbench.methods.ridge import Ridge

DUPLICATE_COUNT = 100


def resolve(study: Study) -> Study:
    start = time.process_time()
    resolved, notes = resolve_subjects(study)
    print(f"{study.name} ({time.process_time() - start:.2f} s of CPU):", *notes or ["none joined"])
    return resolved


def compare_rho(study: Study, splitter: str, target: str, repeats: int) -> None:
    for label, variant in (("as listed", study), ("joined", resolve(study))):
        splitters = {splitter: SPLITTERS[splitter]}
        splits, _ = make_splits(variant, splitters, targets=[target], repeats=repeats)
        rho = [score_prediction(Ridge().predict(s.problem), s.truth)["rho"].mean() for s in splits]
        print(f"  {splitter} on {target}, {label}: {np.mean(rho):.3f}")


def copy_samples(study: Study, name: str, count: int) -> Study:
    """Add a cohort that repeats the first `count` samples of cohort `name` under other IDs."""
    cohort = study.cohorts[name]
    rna, metabolites, samples = (
        table.iloc[:count].add_prefix("copy of ", axis=0)
        for table in (cohort.rna, cohort.metabolites, cohort.samples[["group"]])
    )
    copies = Cohort("copies", rna, metabolites, samples, cohort.rna_units, cohort.metabolite_units)
    cohorts = {**study.cohorts, "copies": copies}
    return replace(study, name=f"{study.name} with {count} copies", cohorts=cohorts)


def remove_subjects(study: Study) -> Study:
    cohorts = {n: replace(c, samples=c.samples[["group"]]) for n, c in study.cohorts.items()}
    return replace(study, name=f"{study.name} without subject IDs", cohorts=cohorts)


def draw_study(sample_count: int, gene_count: int) -> Study:
    rng = np.random.default_rng(0)
    rna = rng.normal(size=(sample_count, 20)) @ rng.normal(0, 0.2, (20, gene_count)) + 8
    for row in rna:
        row += rng.normal(size=gene_count)
    rna[-DUPLICATE_COUNT:] = rna[:DUPLICATE_COUNT] + rng.normal(
        0, 0.5, (DUPLICATE_COUNT, gene_count)
    )
    table = pd.DataFrame(rna, copy=False).rename(index="s{:06}".format, columns="g{:06}".format)
    halves = {"a": table.iloc[: sample_count // 2], "b": table.iloc[sample_count // 2 :]}
    return Study("random", {n: Cohort(n, half, rna_units="log") for n, half in halves.items()})


@threadpool_limits.wrap(1)
def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int)
    parser.add_argument("--genes", type=int, default=20000)
    options = parser.parse_args()
    if options.samples:
        resolve(draw_study(options.samples, options.genes))
        return
    ccle, rat = load_study("ccle"), load_study("rat")
    for study in (load_study("simulated"), load_study("tumours"), rat, ccle):
        resolve(study)
    for study in (rat, ccle):
        resolve(remove_subjects(study))
    compare_rho(copy_samples(ccle, "lung", 85), "held_out", "lung", 1)
    rc20 = load_study("rc20")
    compare_rho(rc20, "sample_mask", rc20.target_cohorts[0], 10)


if __name__ == "__main__":
    main()
