import numpy as np
import pandas as pd
import pytest

from metbench.methods import Problem


@pytest.fixture
def three_cohorts():
    """Cohort c is the target. Metabolite `rare` is known in 3 samples and `absent` in none."""
    rng = np.random.default_rng(0)
    index = pd.Index(["007", "NA", "1e5", *(f"s{i}" for i in range(57))])
    cohort = np.repeat(["c", "a", "b"], [15, 25, 20])
    samples = pd.DataFrame(
        {"cohort": cohort, "subject": index, "group": ["T", "N"] * 30, "rna_units": "log"}, index
    )
    factors = rng.normal(size=(60, 2))
    genes = 5 + factors @ rng.normal(size=(2, 12)) + 0.5 * rng.normal(size=(60, 12))
    levels = factors @ rng.normal(size=(2, 7)) + 0.3 * rng.normal(size=(60, 7))
    names = ["5'-AMP", "C18:1 LPC", "NA", 'α-keto, "x"', "only a", "rare", "absent"]
    metabolites = pd.DataFrame(levels, index, names)
    metabolites.loc[cohort == "c"] = np.nan
    metabolites.loc[cohort == "b", "only a"] = np.nan
    metabolites.loc[index[18:], "rare"] = metabolites["absent"] = np.nan
    rna = pd.DataFrame(genes, index, [f"G{i}" for i in range(12)])
    return Problem(rna, metabolites, samples, index[:15], metabolites.columns, seed=7)


@pytest.fixture
def plant_signal():
    """Return a function that builds a problem and its truth from a function of the genes.

    The first 40 of 160 samples are the target. `signal` maps the genes to noiseless metabolites.
    """

    def build_problem(signal, gene_count=300, noise=0.3):
        rng = np.random.default_rng(0)
        index = pd.Index([f"s{i}" for i in range(160)])
        samples = pd.DataFrame(
            {"cohort": np.repeat(list("cabb"), 40), "subject": index, "rna_units": "log"}, index
        )
        rna = pd.DataFrame(rng.normal(size=(160, gene_count)), index).add_prefix("G")
        levels = pd.DataFrame(signal(rna), index)
        levels += noise * rng.normal(size=levels.shape)
        truth = levels.iloc[:40].copy()
        levels.iloc[:40] = np.nan
        return Problem(rna, levels, samples, truth.index, truth.columns, seed=0), truth

    return build_problem
