"""`mirth` beside SciPy's L-BFGS-B on the same objective, from the same start, on one thread.

    python benchmarks/mirth_speed.py

Ours is a whole `predict` at the paper's shape, with the published objective and 30 dimensions. The
peer runs until its loss is as low as ours. If it converges higher or is still above after
`TIMEOUT_SECONDS`, the row says so, and the ratio is a lower bound.
"""

from time import process_time

import numpy as np
import pandas as pd
from paper_shape import build_paper_problem
from scipy.optimize import Bounds, OptimizeResult, minimize
from threadpoolctl import threadpool_limits

from metbench.methods._solvers.nmf import initialize_factors
from metbench.methods.mirth import Mirth, rank_features

TIMEOUT_SECONDS = 150


@threadpool_limits.wrap(1)
def measure() -> list[dict]:
    problem, method = build_paper_problem(), Mirth(dimensions=30, penalty=0, tolerance=1e-7)
    start = process_time()
    losses = method.predict(problem).extras["loss"]["loss"]
    ours_seconds, target_loss = process_time() - start, losses.iloc[-1]

    start = process_time()
    ranks = rank_features(problem)
    peer_loss = run_l_bfgs_b(
        ranks, *initialize_factors(ranks.shape, method.dimensions, problem.seed), target_loss
    )
    peer_seconds = process_time() - start
    print(
        f"mirth: loss {target_loss:.0f} in {len(losses)} iterations. L-BFGS-B: {peer_loss:.0f}, "
        f"which mirth passed after {(losses > peer_loss).sum() + 1}."
    )
    suffix = (
        f", stopped at a {peer_loss / target_loss - 1:.1%} higher loss"
        if peer_loss > target_loss
        else ""
    )
    return [
        {
            "what": "mirth, published objective",
            "peer": f"SciPy's L-BFGS-B{suffix}",
            "ours_seconds": ours_seconds,
            "peer_seconds": peer_seconds,
            "target": 10,
        }
    ]


def run_l_bfgs_b(ranks: np.ndarray, w: np.ndarray, h: np.ndarray, target_loss: float) -> float:
    """Return the loss at which it stopped."""
    unknown, error, deadline = (
        np.isnan(ranks),
        np.empty(ranks.shape),
        process_time() + TIMEOUT_SECONDS,
    )

    def compute_loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        left, right = factors[: w.size].reshape(w.shape), factors[w.size :].reshape(h.shape)
        np.subtract(np.matmul(left, right, out=error), ranks, out=error)
        error[unknown] = 0
        return np.vdot(error, error), 2 * np.append(error @ right.T, left.T @ error)

    def stop(intermediate_result: OptimizeResult) -> None:
        if intermediate_result.fun <= target_loss or process_time() > deadline:
            raise StopIteration

    options = {"method": "L-BFGS-B", "jac": True, "bounds": Bounds(0, np.inf), "callback": stop}
    return minimize(compute_loss_and_gradient, np.append(w, h), **options).fun


if __name__ == "__main__":
    print(pd.DataFrame(measure()).to_string(index=False))
