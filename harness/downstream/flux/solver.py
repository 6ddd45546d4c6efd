"""E-flux (Colijn et al. 2009): flux balance analysis with expression as the reactions' bounds."""

import weakref
import zlib
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from metbench.datasets.schema.errors import import_extra
from metbench.harness.downstream.flux.network import Network
from metbench.harness.progress import track_progress

# GLPK's tolerances are absolute (1e-7), and most fluxes are far below the anchor gene's 1.
SOLVER_SCALE = 1000.0
# Rank tests would take the solver's error for a difference, so fluxes are rounded.
DECIMALS, MIN_FLUX = 7, 1e-8
# Routes of equal length tie in total flux. Fixed weights in [1, 1 + TIE_BREAK) choose the same
# route in every sample; the solver's arbitrary choice would appear as a difference between samples.
TIE_BREAK = 1e-4


def compute_fluxes(network: Network, expression: pd.DataFrame) -> pd.DataFrame:
    """Find, of the fluxes that maximize the objective, those with the smallest total.

    Parameters
    ----------
    network
        The metabolic network.
    expression
        Samples × reactions: the bounds, NaN where there is none.

    Returns
    -------
    Samples × reactions. The row of a sample whose bounds admit no steady state is NaN.
    """
    names = network.reactions.index
    lower, upper, objective = network.reactions[["lower", "upper", "objective"]].to_numpy().T
    capacity = expression.reindex(columns=names).fillna(np.inf).to_numpy()
    bounds = SOLVER_SCALE * np.stack([x.clip(-capacity, capacity) for x in (lower, upper)], axis=1)

    # Total flux is linear in one non-negative variable for each direction that a reaction can take.
    forward, backward, identity = upper > 0, lower < 0, sparse.eye_array(len(names), format="csc")
    net = sparse.hstack([identity[:, forward], -identity[:, backward]], format="csr")
    weights = 1 + TIE_BREAK * np.array([zlib.crc32(name.encode()) / 2**32 for name in names])
    # One more variable equals the objective, so that holding it at its optimum is only a bound.
    rows = [[network.stoichiometry @ net, None], [sparse.csr_array([objective]) @ net, [[-1.0]]]]
    maximizer = _Simplex(network.stoichiometry, -objective)
    minimizer = _Simplex(sparse.block_array(rows), np.r_[weights[forward], weights[backward], 0])

    def solve_sample(low: np.ndarray, high: np.ndarray, set_start: bool = False) -> np.ndarray:
        if (flux := maximizer.solve(low, high, set_start)) is None:
            return np.full(len(low), np.nan)
        optimum = objective @ flux
        for slack in 0, 1e-9 * abs(optimum):  # The optimum is exact only to rounding.
            minimum = np.r_[np.r_[low[forward], -high[backward]].clip(0), optimum - slack]
            maximum = np.r_[np.r_[high[forward], -low[backward]].clip(0), optimum + slack]
            if (directed := minimizer.solve(minimum, maximum, set_start)) is not None:
                return np.clip((net @ directed[:-1]).round(DECIMALS), low, high) / SOLVER_SCALE
        raise RuntimeError("GLPK found no flux distribution at its own optimum.")

    # The median sample is close to all samples, and does not depend on their order.
    median = np.median(bounds, axis=0)
    solve_sample(median[0], median[1], set_start=True)
    fluxes = np.array([solve_sample(*pair) for pair in track_progress(bounds, "E-flux")])
    return pd.DataFrame(np.where(np.abs(fluxes) < MIN_FLUX, 0, fluxes), expression.index, names)


class _Simplex:
    """Minimizes cost · x subject to matrix @ x = 0 under many sets of bounds, with GLPK."""

    # An optimal basis stays dual feasible when only bounds change, so the dual simplex gets from
    # one sample to another in a tenth of the pivots of a cold start.
    def __init__(self, matrix: sparse.sparray, cost: np.ndarray) -> None:
        self._glpk = glpk = import_extra("swiglpk", "flux")
        self._start = glpk.glp_create_prob()
        weakref.finalize(self, glpk.glp_delete_prob, self._start)
        entries = sparse.coo_array(matrix)
        glpk.glp_add_rows(self._start, entries.shape[0])
        glpk.glp_add_cols(self._start, entries.shape[1])
        for row in range(1, entries.shape[0] + 1):
            glpk.glp_set_row_bnds(self._start, row, glpk.GLP_FX, 0, 0)
        for column, value in enumerate(cost.tolist(), start=1):
            glpk.glp_set_obj_coef(self._start, column, value)
        size = entries.nnz + 1  # GLPK's arrays and indices start at 1.
        rows, columns, values = glpk.intArray(size), glpk.intArray(size), glpk.doubleArray(size)
        for k, (i, j, value) in enumerate(zip(*entries.coords, entries.data, strict=True), 1):
            rows[k], columns[k], values[k] = int(i) + 1, int(j) + 1, float(value)
        glpk.glp_load_matrix(self._start, entries.nnz, rows, columns, values)

    def solve(self, lower: np.ndarray, upper: np.ndarray, set_start: bool) -> np.ndarray | None:
        """Return an optimal x, or `None`. Only with `set_start` are later calls affected."""
        if set_start:
            return self._optimize(self._start, lower, upper)
        problem = self._glpk.glp_create_prob()
        try:
            self._glpk.glp_copy_prob(problem, self._start, self._glpk.GLP_OFF)
            return self._optimize(problem, lower, upper)
        finally:
            self._glpk.glp_delete_prob(problem)

    def _optimize(self, problem: Any, lower: np.ndarray, upper: np.ndarray) -> np.ndarray | None:
        glpk = self._glpk
        for column, (low, high) in enumerate(zip(lower.tolist(), upper.tolist(), strict=True), 1):
            kind = glpk.GLP_FX if low == high else glpk.GLP_DB
            glpk.glp_set_col_bnds(problem, column, kind, low, high)
        glpk.glp_init_smcp(settings := glpk.glp_smcp())
        settings.msg_lev, settings.meth = glpk.GLP_MSG_OFF, glpk.GLP_DUALP
        settings.r_test = glpk.GLP_RT_FLIP  # The long-step rule suits variables with two bounds.
        settings.it_lim = 20 * len(lower) + 1000  # Unlike a timeout, this is reproducible.
        if glpk.glp_simplex(problem, settings) != 0:
            # The starting basis is ill-conditioned for these bounds, so start cold.
            glpk.glp_std_basis(problem)
            settings.meth, settings.r_test = glpk.GLP_PRIMAL, glpk.GLP_RT_HAR
            if code := glpk.glp_simplex(problem, settings):
                raise RuntimeError(f"GLPK could not solve the flux problem (code {code}).")
        is_optimal = glpk.glp_get_status(problem) == glpk.GLP_OPT
        return np.array(glpk.get_col_primals(problem)) if is_optimal else None
