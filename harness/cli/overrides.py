"""From command-line arguments to what Hydra's override grammar accepts."""

import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_FLAGS_WITH_VALUE = {
    "-cd",
    "--config-dir",
    "-cn",
    "--config-name",
    "-c",
    "--cfg",
    "-p",
    "--package",
}
_TEXT = re.compile(
    r"study|name|baseline|out|tracking_uri|run|from|target|metabolites|rna|samples|camp\.(cache|url)"
    r"|(analysis|downstream\.\w+)\.(group|time|event|pathways|maf|model|genes)"
    r"|analysis\.(objective|anchor|reference|within)"
)
_TEXT_LIST = re.compile(
    r"targets|chosen|reference_studies|(camp\.)?cohorts|layers|analysis\.(covariates|medium|other_groups|compare)"
)
_TEXT_OR_LIST = re.compile(r"study|samples|(analysis|downstream\.\w+)\.(group|genes)")
_GROUP_LIST = re.compile(r"methods|splitters|downstream")


def to_hydra_arguments(command: str, arguments: Sequence[str]) -> list[str]:
    """Put flags first, quote names and paths so that they stay text, and make lone names lists."""
    flags, overrides = [], []
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            overrides.append(argument)
        else:
            flags += (
                [argument, next(remaining, "")] if argument in _FLAGS_WITH_VALUE else [argument]
            )
    sweep = bool({"-m", "--multirun"}.intersection(flags))
    defined = {m[1] for o in overrides if (m := re.match(r"\+*(\w+\.[^.=]+)\._target_=", o))}
    labels = [o.lstrip("+") for o in overrides if re.match(r"\+*labels(\.|={)", o)]
    rewritten = [
        _rewrite_override(command, override, sweep, defined)
        for override in overrides
        if override.lstrip("+") not in labels
    ]
    return [*flags, *rewritten, *([_merge_labels(labels)] if labels else [])]


def _rewrite_override(command: str, override: str, sweep: bool, defined: set[str]) -> str:
    key, equals, value = override.partition("=")
    name = key.lstrip("+")
    if name == "tuning.trials":  # `tuning` itself is a string, which can have no keys.
        return f"tuning_trials={value}"
    if not equals or key.startswith("~") or value == "null":
        return override
    if (key.startswith("+") and "." in name) or name.endswith("._target_"):
        key = f"++{name}"  # Add it, or replace it if it is there already.
    choices = _split(value, ",") if sweep else [value]
    if (command, name) == ("report", "methods"):
        # Hydra takes any value of `methods` but a dictionary for a choice from that config group.
        choices = [f"{{rows:{_quote_list(choice)}}}" for choice in choices]
    elif _TEXT_LIST.fullmatch(name) or (_TEXT_OR_LIST.fullmatch(name) and value.startswith("[")):
        choices = [_quote_list(choice) for choice in choices]
    elif _GROUP_LIST.fullmatch(name):
        # A class that is named on the command line has no file in the group.
        choices = [
            _format_list([i for i in _split_items(c) if f"{name}.{i}" not in defined])
            for c in choices
        ]
    elif _TEXT.fullmatch(name):
        choices = [_quote(choice) for choice in choices]
    else:
        choices = [_quote_if_invalid(choice) for choice in choices]
    return f"{key}={','.join(choices)}"


def _quote_if_invalid(value: str) -> str:
    """Return `value` unchanged if Hydra can parse it, and otherwise quoted."""
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        if value.startswith("[") and value.endswith("]"):
            return _format_list([_quote_if_invalid(item) for item in _split_items(value)])
        return _quote(value)
    return value


def _merge_labels(overrides: Sequence[str]) -> str:
    """Return one list of pairs: a label such as `ridge(alpha=2)` cannot be a Hydra key."""
    pairs = []
    for override in overrides:
        if override.startswith("labels."):
            parts = [(override.removeprefix("labels."), "=")]
        else:
            parts = [(item, ":") for item in _split(override[len("labels={") : -1], ",") if item]
        for text, separator in parts:
            old, *new = _split(text, separator, strip=False)
            pairs.append(_format_list([_quote(old.strip()), _quote(separator.join(new).strip())]))
    return f"labels={_format_list(pairs)}"


def _split_items(value: str) -> list[str]:
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    return [item for item in _split(inner, ",") if item]


def _split(text: str, separator: str, strip: bool = True) -> list[str]:
    """Split at each separator outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""(?<!\w)'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == separator and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts] if strip else parts


def _quote(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _quote_list(value: str) -> str:
    return _format_list([_quote(item) for item in _split_items(value)])


def _format_list(items: Sequence[str]) -> str:
    return f"[{','.join(items)}]"
