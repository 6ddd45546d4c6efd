"""Export figures as reproducible PNG and PDF, and identify them by their data."""

import hashlib
import io
import json
import warnings
from collections.abc import Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from metbench.reports.document import Figure
from metbench.reports.plotting.panels import flatten_ticks
from metbench.reports.plotting.style import apply_style

DPI = 150
MIN_FIGURES_PER_PROCESS = 8  # Starting a process takes about as long as drawing five.


def render_figures(blocks: Sequence[Figure]) -> list[tuple[bytes, bytes]]:
    """Return the PNG and PDF of each of ``blocks``. Many are drawn in parallel processes."""
    if (process_count := len(blocks) // MIN_FIGURES_PER_PROCESS) < 2:
        return list(map(render_figure, blocks))
    from joblib import Parallel, cpu_count, delayed

    parallel = Parallel(min(process_count, cpu_count()), "loky")
    return parallel(map(delayed(render_figure), blocks))


def render_figure(block: Figure) -> tuple[bytes, bytes]:
    """Draw ``block`` and return its PNG and PDF, which contain no timestamp."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with apply_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = block.figure() if isinstance(block.figure, partial) else block.figure
        if engine := figure.get_layout_engine():
            # Run the layout once, or each format would draw the figure twice.
            engine.execute(figure)
            figure.set_layout_engine(None)
        flatten_ticks(figure)
        figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
        figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def hash_figure_inputs(block: Figure) -> str | None:
    """Hash the plot function of ``block``, its arguments and the version of the drawing code.

    Returns
    -------
    None if the inputs are unknown: the figure is already drawn, or its function is defined
    outside this package or may have captured variables.
    """
    if not isinstance(plot := block.figure, partial):
        return None
    name = f"{plot.func.__module__}.{getattr(plot.func, '__qualname__', '<callable>')}"
    if not name.startswith("metbench.reports.") or "<" in name:
        return None
    inputs = json.dumps([_hash_drawing_code(), name, plot.args, plot.keywords], default=_encode)
    return hashlib.sha256(inputs.encode()).hexdigest()


def _encode(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return value.tolist()
    if not isinstance(value, pd.DataFrame | pd.Series):
        raise TypeError(f"Cannot hash a plot argument of type {type(value).__name__}")
    frame = pd.DataFrame(value)
    rows = pd.util.hash_pandas_object(frame, categorize=len(frame) > 1000).to_numpy()
    return [list(map(str, frame.columns)), hashlib.sha256(rows.tobytes()).hexdigest()]


@cache
def _hash_drawing_code() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(sources) + version("matplotlib").encode()).hexdigest()
