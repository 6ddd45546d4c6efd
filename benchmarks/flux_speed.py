"""E-flux beside a plain cobrapy loop: Recon3D and the 85 KICH samples, with the same bounds.

    python benchmarks/flux_speed.py data

Both use GLPK. The peer solves fewer samples and its time is scaled. Reading the model, which the
two share, is not timed; building our own problems and the cold first solve are.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from cobra.flux_analysis import pfba

from metbench.datasets.io.records import read_records
from metbench.datasets.loaders.tables import read_matrix
from metbench.harness.downstream.flux import scale_expression
from metbench.harness.downstream.flux.network import (
    build_network,
    compute_reaction_expression,
    read_model,
)
from metbench.harness.downstream.flux.solver import compute_fluxes

PEER_SAMPLE_COUNT = 12


def measure(data: Path) -> list[dict]:
    model = read_model(data / "flux" / "Recon3DModel_301.mat")
    symbols = read_records(data / "flux" / "recon3d_gene_symbols.tsv").set_index("gene_id")
    rna = read_matrix(data / "kidney_targets" / "KICH_rna.csv.gz", kind="rna")
    expression, _ = compute_reaction_expression(
        model, scale_expression(rna, "PKM"), symbols["symbol"].dropna().to_dict()
    )

    start = time.process_time()
    network = build_network(model)
    fluxes = compute_fluxes(network, expression)
    ours = time.process_time() - start

    model.objective = "biomass_reaction"
    limits = network.reactions[["lower", "upper"]].to_numpy()
    seconds = []
    for sample in expression.sample(PEER_SAMPLE_COUNT + 1, random_state=0).index:
        capacity = expression.loc[sample].reindex(fluxes.columns).fillna(np.inf).to_numpy()[:, None]
        start = time.process_time()
        for reaction, bounds in zip(model.reactions, limits.clip(-capacity, capacity), strict=True):
            reaction.bounds = tuple(bounds)
        solution = pfba(model)
        seconds.append(time.process_time() - start)
        flux = fluxes.loc[sample]
        np.testing.assert_allclose(flux["biomass_reaction"], solution["biomass_reaction"], 1e-6)
        np.testing.assert_allclose(flux.abs().sum(), solution.objective_value, 1e-4)
    return [
        {
            "what": f"E-flux: {len(rna)} samples on Recon3D",
            "peer": f"a cobrapy loop with pfba ({PEER_SAMPLE_COUNT + 1} samples, scaled)",
            "ours_seconds": ours,
            # Only the peer's first sample starts cold.
            "peer_seconds": seconds[0] + float(np.mean(seconds[1:])) * (len(rna) - 1),
            "target": 3,
        }
    ]


if __name__ == "__main__":
    print(pd.DataFrame(measure(Path(sys.argv[1]))).to_string())
