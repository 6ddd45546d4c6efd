"""A document as one self-contained HTML file."""

import base64
import struct
from collections.abc import Mapping

import jinja2

from metbench.reports.document import Document, Figure, Grid, Table
from metbench.reports.formatting import (
    count_column_groups,
    format_frame,
    format_row_groups,
    split_label,
    wrap_columns,
)
from metbench.reports.plotting.images import DPI

CSS_PIXELS_PER_INCH = 100
MAX_GRID_COLUMNS = 13


def render_html(document: Document, pngs: Mapping[Figure, bytes]) -> str:
    """Render ``document``, embedding the image that ``pngs`` holds for each of its figures."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metbench.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.tests["grid"] = lambda block: isinstance(block, Grid)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template("report.html").render(
        document=document,
        images={figure: _get_image_attributes(png) for figure, png in pngs.items()},
        count_column_groups=count_column_groups,
        wrap_columns=wrap_columns,
        max_grid_columns=MAX_GRID_COLUMNS,
        split_label=split_label,
        format_frame=format_frame,
        format_row_groups=format_row_groups,
    )


def _get_image_attributes(png: bytes) -> dict[str, object]:
    pixels = struct.unpack_from(">II", png, 16)  # The width and height in the IHDR chunk.
    width, height = (round(count * CSS_PIXELS_PER_INCH / DPI) for count in pixels)
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return {"width": width, "height": height, "src": source}
