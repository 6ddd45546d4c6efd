"""Canonical forms of metabolite names, isotopologue names and other labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.units import ISOTOPE_UNITS

_ISOTOPOLOGUE = re.compile(r"(.*?\S)[\s_.\-]+[(\[]?m\s?[+_.]?\s?(\d+)[)\]]?", re.IGNORECASE)


def split_isotopologue(name: str) -> tuple[str, int] | None:
    """Parse `citrate M+2`, `citrate_m2` or R's `citrate.M.2` as ("citrate", 2); else None."""
    match = _ISOTOPOLOGUE.fullmatch(name.strip())
    return (match[1], int(match[2])) if match else None


def standardize_name(name: str, tracing: bool) -> str:
    """Strip surrounding whitespace and, if `tracing`, write an isotopologue as `citrate M+2`."""
    parts = split_isotopologue(name) if tracing else None
    return f"{parts[0]} M+{parts[1]}" if parts else name.strip()


def get_name_key(name: object, tracing: bool = False) -> str:
    """Return the case-insensitive key under which two spellings are one metabolite."""
    return standardize_name(str(name), tracing).casefold()


def resolve_synonym(spelling: str, synonyms: Mapping[str, str], units: str) -> str:
    """Translate a name in a file to the study's name.

    Parameters
    ----------
    spelling
        A metabolite or an isotopologue, as a file names it.
    synonyms
        From the `get_name_key` of a synonym to the study's name.
    units
        The metabolite units. In isotope units, an isotopologue's parent is translated too.

    Returns
    -------
    The study's name; `spelling` if it has no synonym.
    """
    name = synonyms.get(get_name_key(spelling), spelling)
    parts = split_isotopologue(name) if units in ISOTOPE_UNITS else None
    return f"{synonyms.get(get_name_key(parts[0]), parts[0])} M+{parts[1]}" if parts else name


def unify_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Choose one spelling for labels that differ only in case.

    Parameters
    ----------
    labels
        Every occurrence of every label.

    Returns
    -------
    From each spelling to the most frequent one; on ties, to the one nearest to lower case.
    """
    counts = Counter(labels)
    preferred = {label.casefold(): label for label in sorted(counts, key=lambda x: (counts[x], x))}
    return {label: preferred[label.casefold()] for label in counts}


def check_panel(names: Mapping[str, str], units: str, location: str) -> None:
    """Refuse a panel that repeats a metabolite, or whose names contradict its units.

    Parameters
    ----------
    names
        From each spelling in the file to the study's name.
    units
        The metabolite units.
    location
        The file or cohort to name in the error.
    """
    tracing = units in ISOTOPE_UNITS
    spellings: dict[str, str] = {}
    for spelling, name in names.items():
        if tracing and not split_isotopologue(name):
            raise InputError(
                f"{location}: {spelling!r} does not name an isotopologue, which the units "
                f"`{units}` require. Write it like 'citrate M+2', or remove it."
            )
        first = spellings.setdefault(get_name_key(name, tracing), spelling)
        if first != spelling:
            raise InputError(
                f"{location}: {first!r} and {spelling!r} are one metabolite. "
                "Keep one, or give each a name of its own."
            )
    parts = [split_isotopologue(key) for key in spellings if tracing or "m+" in key]
    parents = {part[0] for part in parts if part}
    if units == "isotopologues" and len(spellings) == len(parents) > 0:
        raise InputError(
            f"{location} has one isotopologue of each metabolite, so ion counts give no fractions. "
            "If these are fractions already, state `metabolite_units: fractions`."
        )
    if units == "intensity" and len(parts) == len(spellings) > 0 and all(parts):
        raise InputError(
            f"{location} holds isotopologues. State `metabolite_units: isotopologues`."
        )
