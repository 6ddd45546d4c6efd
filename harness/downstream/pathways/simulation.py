"""The paper's simulation (its section 3.2). The sample size and the effect sizes are ours."""

import numpy as np
import pandas as pd

from metbench.harness.downstream.inputs import Inputs

PATHWAY_COUNT, GENE_COUNT, METABOLITE_COUNT = 30, 20, 3
SIGNALS = ((3, 2.5), (6, 1.8), (10, 1.3), (15, 1.0), (20, 0.8))
"""For each active pathway, how many genes differ, and by how many standard deviations."""
SHARED_COUNT, DRIVER_COUNT = 2, 3


def simulate_pathways(
    per_group: int = 20, strength: float = 1, seed: int = 0
) -> tuple[Inputs, pd.DataFrame]:
    """Simulate two groups of samples and 30 pathways, of which the first five are active.

    Each active pathway shares two genes with each of two others. A metabolite follows three of
    its pathway's genes (differential ones, if any) and one other gene.

    Parameters
    ----------
    per_group
        The number of samples in each group.
    strength
        A factor on the effect sizes. 0 plants nothing.
    seed
        The random seed.

    Returns
    -------
    The inputs and the table of pathways.
    """
    rng = np.random.default_rng(seed)
    treated = np.arange(2 * per_group) >= per_group
    blocks = np.arange(PATHWAY_COUNT * GENE_COUNT).reshape(PATHWAY_COUNT, GENE_COUNT)
    rna = rng.normal(size=(len(treated), blocks.size))
    members, drivers = blocks.copy(), list(blocks)
    for k, (count, shift) in enumerate(SIGNALS):
        drivers[k] = blocks[k, :count]
        rna[per_group:, drivers[k]] += strength * shift * rng.choice([-1, 1], count)
        for other in (len(SIGNALS) + 2 * k, len(SIGNALS) + 2 * k + 1):
            members[other, :SHARED_COUNT] = rng.choice(blocks[k], SHARED_COUNT, replace=False)
            drivers[other] = blocks[other, SHARED_COUNT:]

    genes = np.array([f"G{number:03}" for number in range(1, blocks.size + 1)])
    metabolites: dict[str, np.ndarray] = {}
    rows = []
    for k in range(PATHWAY_COUNT):
        role = "active" if k < len(SIGNALS) else "overlapping" if k < 3 * len(SIGNALS) else "inert"
        name = f"{role} {k + 1:02}"
        rows += [(name, "gene", gene) for gene in genes[members[k]]]
        for _ in range(METABOLITE_COUNT):
            outside = rng.choice(np.setdiff1d(blocks[len(SIGNALS) :], members[k]))
            causes = [*rng.choice(drivers[k], DRIVER_COUNT, replace=False), outside]
            metabolite = f"M{len(metabolites) + 1:02}"
            signal = rna[:, causes] @ rng.choice([-1, 1], len(causes))
            metabolites[metabolite] = signal + rng.normal(size=len(rna))
            rows.append((name, "metabolite", metabolite))

    index = pd.Index([f"S{number:03}" for number in range(1, len(rna) + 1)])
    samples = pd.DataFrame({"group": np.where(treated, "treated", "control")}, index)
    tables = pd.DataFrame(metabolites, index), pd.DataFrame(rna, index, genes)
    return Inputs(*tables, samples=samples), pd.DataFrame(rows, columns=["pathway", "kind", "name"])
