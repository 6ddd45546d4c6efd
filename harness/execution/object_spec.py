"""An object with the arguments that built it, so that it can be described and built again."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from metbench.datasets.schema.errors import InputError
from metbench.harness.tracking.schema import OPEN, Settings


@dataclass(frozen=True, eq=False)
class ObjectSpec:
    """A method, splitter or analysis: its factory, its arguments and the instance."""

    factory: Callable[..., Any]
    arguments: Mapping[str, Any]
    instance: Any
    has_all_arguments: bool = True
    """False if the arguments were read from the instance, so that some may be missing."""

    @classmethod
    def build(cls, factory: Callable[..., Any], arguments: Mapping[str, Any]) -> ObjectSpec:
        """Call `factory` with `arguments`, and record its defaults too."""
        instance = factory(**arguments)
        parameters = _get_parameters(factory).items()
        defaults = {name: p.default for name, p in parameters if p.default is not p.empty}
        return cls(factory, defaults | dict(arguments), instance)

    @classmethod
    def from_instance(cls, instance: Any) -> ObjectSpec:
        """Read the arguments from the attributes of the same names, as scikit-learn does."""
        if isinstance(instance, ObjectSpec):
            return instance
        names = [name for name in _get_parameters(type(instance)) if hasattr(instance, name)]
        arguments = {name: getattr(instance, name) for name in names}
        return cls(type(instance), arguments, instance, has_all_arguments=False)

    @classmethod
    def require(cls, value: object, attribute: str, key: str) -> ObjectSpec:
        """Describe `value`, the setting `key`, which must be an instance with this method."""
        if isinstance(value, type):
            raise InputError(f"{key} is a class. Give an instance: {value.__name__}().")
        spec = cls.from_instance(value)
        if not callable(getattr(spec.instance, attribute, None)):
            raise InputError(f"{key}: {type(spec.instance).__name__} needs a method `{attribute}`.")
        return spec

    def replace(self, changes: Mapping[str, Any]) -> ObjectSpec:
        """Build it with other arguments. A key such as `estimator.alpha` sets a nested one."""
        if unread := _get_parameters(self.factory).keys() - self.arguments.keys():
            raise InputError(
                f"{_get_qualified_name(self.factory)} cannot be built again with other settings: "
                f"keep its argument {min(unread)!r} as an attribute of that name."
            )
        arguments = dict(self.arguments)
        for path, value in changes.items():
            name, _, rest = path.partition(".")
            if rest and isinstance(arguments[name], dict):
                value = arguments[name] | {rest: value}
            elif rest:
                value = ObjectSpec.from_instance(arguments[name]).replace({rest: value}).instance
            arguments[name] = value
        return ObjectSpec.build(self.factory, arguments)

    def to_settings(self) -> Settings:
        """Return the arguments, defaults included, as a flat dictionary of JSON values."""
        settings: Settings = {"_target_": _get_qualified_name(self.factory)}
        for name, value in self.arguments.items():
            if not (hasattr(value, "get_params") or hasattr(value, "predict")):
                settings[name] = to_json_value(value)
            elif not isinstance(value, type):
                nested = ObjectSpec.from_instance(value).to_settings()
                settings |= {f"{name}.{key}": inner for key, inner in nested.items()}
        parameters = inspect.signature(self.factory).parameters
        if any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
            settings[OPEN] = True
        if not self.has_all_arguments and parameters.keys() - self.arguments.keys():
            settings["_state_"] = to_json_value(self.instance)
        return settings


def to_json_value(value: Any) -> Any:
    """Convert `value` for JSON. Any other object becomes a name that is equal in every process."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PathLike) or (isinstance(value, float) and not np.isfinite(value)):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return [to_json_value(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if hasattr(value, "__qualname__"):
        return _get_qualified_name(value)
    import joblib

    try:
        return f"{type(value).__name__} {joblib.hash(value)[:8]}"
    except Exception:  # Pickling a user's object can raise any exception.
        return type(value).__name__


def _get_qualified_name(value: Any) -> str:
    return f"{getattr(value, '__module__', '')}.{value.__qualname__}"


def _get_parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(factory).parameters.values()
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
