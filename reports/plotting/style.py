"""The style of every figure. Nothing here uses pyplot or leaves ``rcParams`` changed."""

import logging
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK, GREY, PALE, FAINT = "#22272e", "#8b939e", "#c5cad1", "#e4e7eb"
# Okabe and Ito's colors, which color-blind readers can tell apart, then mostly Paul Tol's.
PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#999933", "#882255", "#44aa99", "#117733", "#aa4499"),
    *("#000000", "#ddcc77", "#661100", "#6699cc", "#ee8866", "#99dd88"),
)
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
RC_PARAMS: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.labelsize": 9,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # A fixed value avoids measuring every tick label.
    "font.size": 9,
    "legend.columnspacing": 1.4,
    "legend.frameon": False,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.4,
    "text.color": INK,
    "text.hinting": "no_hinting",  # Hinting is a third of the cost of drawing text.
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}


@contextmanager
def apply_style() -> Iterator[None]:
    """Replace the user's matplotlibrc with ``RC_PARAMS``, as a context manager or decorator."""
    import matplotlib.style

    def is_logged(record: logging.LogRecord) -> bool:
        return "Failed to find font weight" not in record.getMessage()  # A fallback without bold.

    logger = logging.getLogger("matplotlib.font_manager")
    logger.addFilter(is_logged)
    try:
        with matplotlib.style.context(
            ["default", RC_PARAMS, {"font.family": _find_font_families()}]
        ):
            yield
    finally:
        logger.removeFilter(is_logged)


def create_figure(
    width: float = 7, height: float = 4, rows: int = 1, columns: int = 1, **subplot_kw: Any
) -> tuple[Figure, Any]:
    """Create a figure with constrained layout.

    Parameters
    ----------
    width, height
        Size in inches.
    rows, columns, **subplot_kw
        Passed to ``Figure.subplots``.

    Returns
    -------
    The figure, and its axes as ``Figure.subplots`` returns them.
    """
    from matplotlib.figure import Figure

    with apply_style():
        figure = Figure(figsize=(width, height), layout="constrained")
        axes = figure.subplots(rows, columns, **subplot_kw)
        for panel in figure.axes:
            panel.tick_params(labelsize=9, color=GREY, labelcolor=INK)
    return figure, axes


def assign_colors[Label: Hashable](labels: Iterable[Label]) -> dict[Label, str]:
    """Map each distinct value of ``labels`` to a color, in order of appearance."""
    return dict(zip(dict.fromkeys(labels), cycle(PALETTE)))


def escape_label(text: object) -> str:
    """Escape ``text`` so that matplotlib draws it literally.

    A character that no installed font has is written as its code point, ``[U+80BA]``.
    """
    literal = str(text).replace("$", r"\$")
    if not literal.isascii():
        literal = "".join(c if _has_glyph(c) else f"[U+{ord(c):04X}]" for c in literal)
    # A legend omits labels that start with an underscore.
    return f"\N{ZERO WIDTH SPACE}{literal}" if literal.startswith("_") else literal


@cache
def _find_font_families() -> list[str]:
    from matplotlib.font_manager import get_font_names

    installed = set(get_font_names())
    return ["DejaVu Sans", *(family for family in FALLBACK_FONTS if family in installed)]


@cache
def _has_glyph(character: str) -> bool:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    fonts = (get_font(findfont(FontProperties(family=[name]))) for name in _find_font_families())
    return character.isascii() or any(font.get_char_index(ord(character)) for font in fonts)
