"""CPU time, peak memory and mean ρ of any method as the number of samples grows.

    python benchmarks/scaling.py ridge covary --samples 1000 10000
    python benchmarks/scaling.py covary --samples 1800 --genes 2000 --metabolites 100
    python benchmarks/scaling.py ridge --samples 4500 --set max_exact_samples=4500

A method is a name in conf/methods or the import path of a class. Two thirds of the samples are
the reference and the rest a held-out target. Each fit runs in a new process; its memory includes
the data. `--source` measures another version of metbench on the same data.
"""

import multiprocessing
import pkgutil
import resource
import sys
import time
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

FACTOR_COUNT = 200


def simulate_tables(sample_count: int, gene_count: int, metabolite_count: int) -> tuple:
    """Return RNA and metabolites with shared factors; a third of the metabolites follow a gene."""
    rng = np.random.default_rng(0)
    strengths = 1 / np.arange(1, FACTOR_COUNT + 1)
    factors = rng.normal(size=(sample_count, FACTOR_COUNT)) * np.sqrt(strengths / strengths.sum())
    rna = factors @ rng.normal(size=(FACTOR_COUNT, gene_count))
    for row in rna:
        row += rng.normal(size=gene_count)
    levels = factors @ rng.normal(size=(FACTOR_COUNT, metabolite_count))
    levels += 1.5 * rng.normal(size=levels.shape)
    levels[:, ::3] += 0.5 * rna[:, rng.integers(gene_count, size=levels[:, ::3].shape[1])]
    return pd.DataFrame(rna, copy=False).add_prefix("G"), pd.DataFrame(levels).add_prefix("M")


def create_method(name: str, overrides: list[str]) -> object:
    """Instantiate a method with its default settings and `key=value` overrides."""
    config = Path(__file__).parents[1] / "conf" / "methods" / f"{name}.yaml"
    path = yaml.safe_load(config.read_text())[name]["_target_"] if config.exists() else name
    pairs = (override.split("=", 1) for override in overrides)
    return pkgutil.resolve_name(path)(**{key: yaml.safe_load(value) for key, value in pairs})


def measure_fit(name: str, sample_count: int, arguments: Namespace) -> dict:
    """Fit one method in this process, which must not have imported metbench yet."""
    if arguments.source:
        sys.path.insert(0, arguments.source)
    from metbench.methods import Problem

    rna, levels = simulate_tables(sample_count, arguments.genes, arguments.metabolites)
    cohorts = 3 * rna.index // sample_count
    samples = pd.DataFrame(
        {"cohort": cohorts, "subject": rna.index, "group": "all", "rna_units": "log"}
    )
    truth = levels[cohorts == 2]
    levels.loc[truth.index] = np.nan
    problem = Problem(rna, levels, samples, truth.index, truth.columns, seed=0)
    method = create_method(name, arguments.set)
    for module in getattr(method, "preload", ()):
        pkgutil.resolve_name(module)
    start = time.process_time()
    mean = method.predict(problem).mean
    seconds = time.process_time() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes *= 1 if sys.platform == "darwin" else 1024
    return {
        "method": name,
        "samples": sample_count,
        "CPU seconds": f"{seconds:.2f}",
        "peak GB": f"{peak_bytes / 1e9:.2f}",
        "mean ρ": f"{mean.rank().corrwith(truth.rank()).fillna(0).mean():.4f}",
    }


def main() -> None:
    from metbench.reports.document import Table
    from metbench.reports.renderers.markdown import render_markdown_table

    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--samples", nargs="+", type=int, default=[1000, 10_000])
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--metabolites", type=int, default=1000)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings")
    parser.add_argument("--source", help="a directory that holds another `metbench` package")
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rows = [
            pool.submit(measure_fit, name, sample_count, arguments).result()
            for name, sample_count in product(arguments.methods, arguments.samples)
        ]
    caption = f"{arguments.genes:,} genes, {arguments.metabolites:,} metabolites"
    print(render_markdown_table(Table("scaling", pd.DataFrame(rows), caption)))


if __name__ == "__main__":
    main()
