"""A public study by name: its download, and its loading."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from metbench.datasets.builtin import camp, ccle, kidney, rat
from metbench.datasets.builtin.catalog import STUDIES
from metbench.datasets.builtin.download import RemoteFile, download_files
from metbench.datasets.builtin.refmet import locate_refmet
from metbench.datasets.builtin.tables import Paths, parse_with_cache
from metbench.datasets.schema.errors import InputError, build_settings
from metbench.datasets.schema.study import Study
from metbench.datasets.schema.units import check_choice

_LOADERS: dict[str, tuple[Callable[..., dict[str, RemoteFile]], Callable[[Paths], Study]]] = {
    "ccle": (ccle.locate_ccle, ccle.parse_ccle),
    "ccle_raw": (ccle.locate_ccle_raw, ccle.parse_ccle_raw),
    "rat": (rat.locate_rat, rat.parse_rat),
    "tumours": (camp.locate_tumours, camp.parse_tumours),
    "rc20": (kidney.locate_rc20, kidney.parse_rc20),
    "ccrcc": (kidney.locate_ccrcc, kidney.parse_ccrcc),
    "camp": (camp.locate_camp, camp.parse_camp),
}


def fetch_study(name: str, **options: Any) -> list[Path]:
    """Download and verify all that a public study needs offline, without parsing it.

    Parameters
    ----------
    name
        A key of `catalog.STUDIES`.
    **options
        For `camp`, the fields of `Camp`.

    Returns
    -------
    The files in the cache, including the RefMet table that `reference_studies` uses.
    """
    files = (_locate_files(name, options) | locate_refmet()).values()
    download_files(files)
    return [file.path for file in files]


def load_public_study(name: str, **options: Any) -> Study:
    """Load a public study, downloading it on first use.

    Parameters
    ----------
    name, **options
        As for `fetch_study`.

    Returns
    -------
    The study, with its classes, citation, terms and default `by_subject`.
    """
    files, info = _locate_files(name, options), STUDIES[name]
    download_files(files.values())
    return replace(
        parse_with_cache(name, files, _LOADERS[name][1]),
        source=info.source,
        citation=info.citation,
        terms=info.terms,
        by_subject=info.by_subject,
        subject_ids="study",
    )


def _locate_files(name: str, options: dict[str, Any]) -> dict[str, RemoteFile]:
    check_choice("study", name, tuple(STUDIES), "Built-in studies")
    locate, _ = _LOADERS[name]
    if name == "camp":
        return locate(build_settings(camp.Camp, "camp", options))
    if options:
        raise InputError(f"The study {name} has no option {', '.join(options)}. Remove it.")
    return locate()
