"""What all analyses share: the types of their settings, and the stacking of result tables."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import BeforeValidator, ConfigDict, Field

from metbench.methods.validation import PositiveNumber


def _to_names(value: object) -> tuple[str, ...]:
    """Convert `None`, one name or several names to distinct strings."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(dict.fromkeys(map(str, value)))
    return () if value is None else (str(value),)


SETTINGS_CONFIG = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
Name = Annotated[str, BeforeValidator(str)]  # The command line parses a numeric ID as a number.
Names = Annotated[Sequence[str], BeforeValidator(_to_names)]
Fraction = Annotated[PositiveNumber, Field(le=1)]
TableSource = str | Path | pd.DataFrame
Tables = dict[str, pd.DataFrame]


def stack_tables(tables: Mapping[Any, pd.DataFrame], *key_columns: str) -> pd.DataFrame:
    """Concatenate tables into one long table.

    Parameters
    ----------
    tables
        The tables by key. A key is a tuple if there are several `key_columns`.
    *key_columns
        The names of the leading columns that hold the keys.

    Returns
    -------
    The rows of all tables, with a new range index.
    """
    stacked = pd.concat(tables, names=key_columns)
    return stacked.reset_index(list(key_columns)).reset_index(drop=True)
