"""`subtypes` beside R's ConsensusClusterPlus: 1,000 resamples and k = 2–12 on kirc_multiomics.

    python benchmarks/subtypes_speed.py data

Needs Rscript with ConsensusClusterPlus (Debian: r-bioc-consensusclusterplus). The peer runs fewer
resamples and its time is scaled; it is spared its plots and its final trees.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from metbench.datasets.loaders.tables import read_matrix
from metbench.harness.downstream.inputs.scaling import log_with_table_floor
from metbench.harness.downstream.subtypes import consensus, select_variable_features

LAYERS = ("mrna", "mirna", "methylation")
RESAMPLE_COUNT, PEER_RESAMPLE_COUNT, KS = 1000, 25, range(2, 13)

# The package cannot resample rows and columns together, so the fusion is a loop on its parts.
PEER = """
suppressMessages(library(ConsensusClusterPlus))
arguments <- commandArgs(TRUE)
reps <- as.integer(arguments[1])
layers <- lapply(arguments[-1], function(file) t(as.matrix(read.csv(file, row.names = 1))))
set.seed(0)
each <- system.time(consensus <- lapply(layers, function(d) ConsensusClusterPlus:::ccRun(
  d = d, maxK = 12, repCount = reps, diss = FALSE, pItem = 0.8, pFeature = 0.8,
  innerLinkage = "ward.D", clusterAlg = "hc", distance = "pearson", corUse = "everything",
  verbose = FALSE
)))
fusion <- system.time(for (k in 2:12) {
  fused <- Reduce(`+`, lapply(consensus, `[[`, k))
  together <- 0 * fused
  for (i in seq_len(reps)) {
    drawn <- sort(sample(nrow(fused), 0.8 * nrow(fused)))
    tree <- hclust(as.dist(1 - cor(fused[drawn, drawn], method = "spearman")), "ward.D")
    together <- ConsensusClusterPlus:::connectivityMatrix(cutree(tree, k), together, drawn)
  }
})
cat(sum(each[1:2]), sum(fusion[1:2]))
"""


def measure(data: Path) -> list[dict]:
    directory = data / "kirc_multiomics"
    layers = {
        name: select_variable_features(
            log_with_table_floor(read_matrix(directory / f"{name}.csv.gz").sort_index()), 2500
        )
        for name in LAYERS
    }
    peer_layers, peer_fusion = _time_peer(layers)
    ours_layers, ours_whole = _time_ours(layers)
    scaled = f"{PEER_RESAMPLE_COUNT} resamples, scaled"
    return [
        {
            "what": "subtypes: the consensus of three layers",
            "peer": f"ConsensusClusterPlus ({scaled})",
            "ours_seconds": ours_layers,
            "peer_seconds": peer_layers,
            "target": 10,
        },
        {
            "what": "subtypes: the layers, their fusion and the choice of k",
            "peer": f"ConsensusClusterPlus, then the fusion in R ({scaled})",
            "ours_seconds": ours_whole,
            "peer_seconds": peer_layers + peer_fusion,
            "target": 10,
        },
    ]


def _time_ours(layers: dict[str, pd.DataFrame]) -> tuple[float, float]:
    """Return the CPU seconds of the layers' consensus matrices, and of the whole clustering."""
    subjects, rng = layers[LAYERS[0]].index.to_series(), np.random.default_rng(0)
    with threadpool_limits(1):
        consensus.cluster_layers(layers, subjects, [2], 10, 0.8, 0)  # Compiles the kernels.
        start = time.process_time()
        for layer in layers.values():
            masks = (
                consensus.draw_resamples(np.arange(n), 0.8, RESAMPLE_COUNT, rng)
                for n in layer.shape
            )
            consensus.compute_layer_consensus(
                np.ascontiguousarray(layer), list(zip(*masks, strict=True)), KS
            )
        middle = time.process_time()
        consensus.cluster_layers(layers, subjects, KS, RESAMPLE_COUNT, 0.8, 0)
    return middle - start, time.process_time() - middle


def _time_peer(layers: dict[str, pd.DataFrame]) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "peer.R")
        script.write_text(PEER)
        files = [Path(directory, f"{name}.csv") for name in layers]
        for layer, file in zip(layers.values(), files, strict=True):
            layer.to_csv(file)
        command = ["Rscript", str(script), str(PEER_RESAMPLE_COUNT), *map(str, files)]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(seconds) * RESAMPLE_COUNT / PEER_RESAMPLE_COUNT for seconds in printed.split()]


if __name__ == "__main__":
    print(pd.DataFrame(measure(Path(sys.argv[1]))).to_string())
