"""Compiled products of rows, and routines on an upper Cholesky factor R in an array's corner.

Rows are processed four at a time: they are short, so starting a loop costs as much as running it.
Inner loops count in unsigned integers: numba vectorizes only an index that cannot be negative.
"""

import numpy as np
from numba.extending import register_jitable
from numpy import uint64

jitable = register_jitable(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


@jitable
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Return the inner product over the length of a, in its precision."""
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jitable
def dot_four(m: np.ndarray, rows: tuple, v: np.ndarray, start: int) -> tuple:
    """Multiply four rows of m by v, from the column `start` on."""
    a, b, c, d = rows
    p = q = r = s = 0.0
    for j in range(uint64(start), uint64(len(v))):
        p += m[a, j] * v[j]
        q += m[b, j] * v[j]
        r += m[c, j] * v[j]
        s += m[d, j] * v[j]
    return p, q, r, s


@jitable
def subtract_four(m: np.ndarray, rows: tuple, weights: tuple, v: np.ndarray, start: int) -> None:
    """Subtract a weighted sum of four rows of m from v, from the column `start` on."""
    (a, b, c, d), (p, q, r, s) = rows, weights
    for j in range(uint64(start), uint64(len(v))):
        v[j] -= p * m[a, j] + q * m[b, j] + r * m[c, j] + s * m[d, j]


@jitable
def solve_lower(factor: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Solve Rᵀz = b."""
    z = b.copy()
    for top in range(0, len(z), 4):
        for i in range(top, min(top + 4, len(z))):
            value = z[i]
            for j in range(top, i):
                value -= factor[j, i] * z[j]
            z[i] = value / factor[i, i]
        if top + 4 < len(z):
            weights = z[top], z[top + 1], z[top + 2], z[top + 3]
            subtract_four(factor, (top, top + 1, top + 2, top + 3), weights, z, top + 4)
    return z


@jitable
def solve_upper(factor: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Solve Rw = z."""
    w = z.copy()
    for top in range((len(w) - 1) // 4 * 4, -1, -4):
        end, sums = min(top + 4, len(w)), (0.0, 0.0, 0.0, 0.0)
        if end < len(w):
            sums = dot_four(factor, (top, top + 1, top + 2, top + 3), w, end)
        for i in range(end - 1, top - 1, -1):
            value = w[i] - sums[i - top]
            for j in range(i + 1, end):
                value -= factor[i, j] * w[j]
            w[i] = value / factor[i, i]
    return w


@jitable
def delete_column(factor: np.ndarray, size: int, column: int) -> None:
    """Remove a column of R, and restore its triangular form by Givens rotations."""
    one = uint64(1)
    for i in range(size):
        for j in range(uint64(max(column, i - 1)), uint64(size - 1)):
            factor[i, j] = factor[i, j + one]
    for i in range(column, size - 1):
        length = np.sqrt(factor[i, i] ** 2 + factor[i + 1, i] ** 2)
        cos, sin = factor[i, i] / length, factor[i + 1, i] / length
        for j in range(uint64(i), uint64(size - 1)):
            upper, lower = factor[i, j], factor[i + 1, j]
            factor[i, j], factor[i + 1, j] = cos * upper + sin * lower, cos * lower - sin * upper
