"""Write a document in every format."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from metbench.reports.document import Document, Figure, Grid, Section, Table
from metbench.reports.plotting.images import hash_figure_inputs, render_figures
from metbench.reports.renderers.filenames import to_safe_filename
from metbench.reports.renderers.html import render_html
from metbench.reports.renderers.latex import render_latex_table
from metbench.reports.renderers.markdown import render_markdown, render_markdown_table

DIGEST_FILE = ".figure-digests"


def write_document(
    document: Document,
    directory: str | Path,
    *,
    figures: bool = True,
    previous: str | Path | None = None,
) -> None:
    """Write ``report.html``, ``report.md``, ``tables/*.tex|md`` and ``figures/*.png|pdf``.

    Parameters
    ----------
    document
        The report.
    directory
        Where to write; created if missing.
    figures
        If False, omit the figures.
    previous
        The directory of an earlier report. Figures with unchanged inputs are copied from it.

    Raises
    ------
    ValueError
        If two tables or two figures have the same name.
    """
    sections = (
        Section(section.title, [b for b in section.blocks if figures or not isinstance(b, Figure)])
        for section in document.sections
    )
    document = replace(document, sections=[section for section in sections if section.blocks])
    blocks = [b for section in document.sections for b in section.blocks if not isinstance(b, str)]
    hashes = {block: hash_figure_inputs(block) for block in blocks if isinstance(block, Figure)}
    images = {
        block: cached
        for block, input_hash in hashes.items()
        if (cached := _read_cached_images(previous, _get_stem(block), input_hash))
    }
    missing = [block for block in hashes if block not in images]
    images |= zip(missing, render_figures(missing), strict=True)
    files: dict[str, bytes] = {}
    for block in blocks:
        stem = _get_stem(block)
        if isinstance(block, Figure):
            contents = {f"{stem}.png": images[block][0], f"{stem}.pdf": images[block][1]}
        else:
            tex, markdown = render_latex_table(block), render_markdown_table(block)
            contents = {f"{stem}.tex": tex.encode(), f"{stem}.md": markdown.encode()}
        if contents.keys() & files.keys():
            raise ValueError(f"Two blocks of the report would both be written as {stem}")
        files |= contents
    files["report.md"] = render_markdown(document).encode()
    pngs = {block: png for block, (png, _) in images.items()}
    files["report.html"] = render_html(document, pngs).encode()
    if digests := [_compute_digest(key, *images[block]) for block, key in hashes.items() if key]:
        files[DIGEST_FILE] = b"\n".join(digests) + b"\n"
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def list_report_patterns(
    table_names: Iterable[str], figure_names: Iterable[str]
) -> tuple[str, ...]:
    """List the glob patterns of the files that ``write_document`` writes.

    Parameters
    ----------
    table_names, figure_names
        The names of the blocks, which may contain wildcards.

    Returns
    -------
    Patterns relative to the report's directory.
    """
    return (
        *("report.html", "report.md", DIGEST_FILE),
        *(f"tables/{name}.{suffix}" for name in table_names for suffix in ("tex", "md")),
        *(f"figures/{name}.{suffix}" for name in figure_names for suffix in ("png", "pdf")),
    )


def _get_stem(block: Table | Grid | Figure) -> str:
    return f"{'figures' if isinstance(block, Figure) else 'tables'}/{to_safe_filename(block.name)}"


def _read_cached_images(
    previous: str | Path | None, stem: str, input_hash: str | None
) -> tuple[bytes, bytes] | None:
    """Return the previous PNG and PDF if they were drawn from the same inputs and are unedited."""
    if previous is not None and input_hash is not None:
        with suppress(OSError):
            png, pdf = (Path(previous, stem + suffix).read_bytes() for suffix in (".png", ".pdf"))
            if _compute_digest(input_hash, png, pdf) in Path(previous, DIGEST_FILE).read_bytes():
                return png, pdf
    return None


def _compute_digest(input_hash: str, png: bytes, pdf: bytes) -> bytes:
    return hashlib.sha256(input_hash.encode() + png + pdf).hexdigest().encode()
