"""The error for invalid input, and the translation of other errors to it."""

import importlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from pydantic import ValidationError


class InputError(ValueError):
    """Bad data or configuration. The message names the file, the location and the remedy."""


def format_validation_error(error: ValidationError) -> str:
    """Describe each invalid setting in one sentence that names its key and its value.

    Parameters
    ----------
    error
        What pydantic raised for a settings class.

    Returns
    -------
    str
        The sentences, on one line.
    """
    sentences = []
    for fault in error.errors():
        key, message = ".".join(map(str, fault["loc"])), fault["msg"]
        if fault["type"] == "value_error":
            text = message.removeprefix("Value error, ").rstrip(".")
            sentences.append(f"{text}." if key in text else f"{key}: {text}.")
        elif message.startswith("Input should"):
            sentences.append(
                f"{key} must{message.removeprefix('Input should')}, not {fault['input']!r}."
            )
        else:
            sentences.append(f"{key}: {message[0].lower()}{message[1:]}.")
    return " ".join(sentences)


def build_settings[T](settings_class: Callable[..., T], group: str, values: Mapping[str, Any]) -> T:
    """Instantiate a pydantic settings class, raising `InputError` for an invalid setting.

    Parameters
    ----------
    settings_class
        The class.
    group
        The configuration group of its keys, such as `simulation`, to name in the error.
    values
        Its keyword arguments.

    Returns
    -------
    T
        The instance.
    """
    try:
        return settings_class(**values)
    except ValidationError as error:
        message = format_validation_error(error).removeprefix(f"{group}.")
        raise InputError(f"{group}.{message}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that only one of metbench's extras installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. "
            f'In your copy of metbench, run: pip install ".[{extra}]"'
        ) from error
