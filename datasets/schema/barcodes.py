"""Sample matching between tables: by ID, by TCGA barcode, or by subject.

A TCGA barcode names the patient (TCGA-A3-3358), then the sample type (-01: 01 to 09 are tumors),
the vial (A) and the aliquot. Tables truncate it at different lengths, and R turns hyphens to dots.
"""

import re
from collections.abc import Iterable

import pandas as pd

BARCODE = re.compile(r"TCGA[-._](\w\w)[-._](\w{4})(?:[-._](\d\d)([A-Z])?(?:[-._].*)?)?", re.I)


def get_patient(sample: str) -> str | None:
    """Return the patient of a TCGA barcode, or None for any other sample ID."""
    match = BARCODE.fullmatch(str(sample))
    return f"TCGA-{match[1]}-{match[2]}".upper() if match else None


def get_sample_type(sample: str) -> int | None:
    """Return the sample type code of a TCGA barcode, or None if the ID has none."""
    match = BARCODE.fullmatch(str(sample))
    return int(match[3]) if match and match[3] else None


def get_specimen(sample: str) -> str:
    """Truncate a TCGA barcode to patient and sample type; return any other ID unchanged."""
    patient, sample_type = get_patient(sample), get_sample_type(sample)
    return (patient or sample) if sample_type is None else f"{patient}-{sample_type:02}"


def match_rows(
    samples: pd.Index, rows: Iterable[str], subjects: pd.Series | None = None
) -> pd.Series:
    """Find the row of another table that describes each sample.

    That is the row with the sample's ID; else with its TCGA patient and sample type (the first
    aliquot of several); else, if `subjects` is given, the row of its patient or subject.

    Parameters
    ----------
    samples
        The sample IDs to look up.
    rows
        The row IDs of the other table.
    subjects
        The subject of each sample, which enables matching to rows that describe a whole subject.

    Returns
    -------
    Row IDs, indexed by the samples that have a match.
    """
    row_ids = set(rows)
    by_specimen = {get_specimen(row): row for row in sorted(row_ids, key=str, reverse=True)}
    matches = {}
    for sample in samples:
        patient, keys = get_patient(sample), [get_specimen(sample)]
        if patient and get_sample_type(sample) is None:
            keys.append(f"{patient}-01")  # A patient barcode denotes the primary tumor.
        if subjects is not None:
            keys += [patient or sample, subjects.get(sample)]
        candidates = [by_specimen[key] for key in keys if key in by_specimen]
        if sample in row_ids or candidates:
            matches[sample] = sample if sample in row_ids else candidates[0]
    return pd.Series(matches, dtype=object)
