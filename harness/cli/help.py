"""`--help`, read from the configuration files, so that no default is written twice.

Hydra's help template shows the composed configuration without its comments, which explain the keys.
"""

import re
import textwrap
from pathlib import Path

import metbench.conf

CONF_DIRECTORY = Path(metbench.conf.__file__).parent
COMMAND_NAMES = (
    *("run", "report", "list", "check", "fetch", "export", "import"),
    *("simulate", "impute", "analyze", "ui"),
)


def format_overview() -> str:
    """Return the text of `metbench --help`."""
    commands = "\n".join(f"  {command:10}{_read_purpose(command)}" for command in COMMAND_NAMES)
    return (
        "metbench benchmarks methods that predict metabolite levels from RNA-seq.\n\n"
        f"Usage: metbench <command> [key=value ...]\n\n{commands}\n\n"
        "`metbench <command> --help` lists a command's keys with their defaults."
    )


def format_command_help(command: str) -> str:
    """Return the text of `metbench <command> --help`."""
    keys, groups = _read_keys(CONF_DIRECTORY / f"{command}.yaml")
    return "\n\n".join(
        [
            _read_purpose(command),
            f"Usage: metbench {command} [key=value ...] [--config-dir DIRECTORY] [-m]",
            *["Keys, with their defaults:\n" + textwrap.indent(keys, "  ")] * bool(keys),
            *(_format_group(name, default) for name, default in groups),
        ]
    )


def describe_choices(group: str) -> list[str]:
    """Return a line for each file of a config group, with the comment at its top."""
    names = sorted(file.stem for file in (CONF_DIRECTORY / group).glob("*.yaml"))
    return [f"  {name:18}{_read_purpose(f'{group}/{name}')}".rstrip() for name in names]


def _read_purpose(command: str) -> str:
    text = (CONF_DIRECTORY / f"{command}.yaml").read_text("utf-8")
    return next(iter(re.findall(r"^# (?!@package)(.*)", text, re.MULTILINE)), "")


def _read_keys(file: Path) -> tuple[str, list[tuple[str, str]]]:
    """Return a command's keys and groups, with those of the shared files that it includes."""
    head, _, keys = file.read_text("utf-8").partition("\n\n")
    groups = re.findall(r"^  - /?(\w+): (.*)$", head, re.MULTILINE)
    parts = [keys.strip()]
    for shared in re.findall(r"^  - (shared/(?!hydra)\w+)$", head, re.MULTILINE):
        more_keys, more_groups = _read_keys(CONF_DIRECTORY / f"{shared}.yaml")
        parts.append(more_keys)
        groups += more_groups
    return "\n".join(filter(None, parts)), groups


def _format_group(name: str, default: str) -> str:
    files = sorted((CONF_DIRECTORY / name).glob("*.yaml"))
    choices = ", ".join(file.stem for file in files)
    lines = [f"{name}={default.replace(', ', ',')}", f"  Choose from: {choices}"]
    if default.startswith("[") and name != "downstream":
        settings = "".join(file.read_text("utf-8") for file in files)
    elif default != "null" and name != "downstream":
        settings = (CONF_DIRECTORY / name / f"{default}.yaml").read_text("utf-8")
    elif name == "analysis":
        settings = "".join(
            f"{f.stem}:\n{textwrap.indent(f.read_text('utf-8'), '  ')}" for f in files
        )
    else:
        return "\n".join(lines)
    settings = re.sub(r"^ *_target_.*\n", "", settings, flags=re.MULTILINE)
    return "\n".join(
        [*lines, f"  Settings, under {name}:", textwrap.indent(settings.rstrip(), "    ")]
    )


def list_keys(command: str) -> set[str]:
    """Return the top-level keys of `command`."""
    keys, groups = _read_keys(CONF_DIRECTORY / f"{command}.yaml")
    return {*re.findall(r"^(\w+):", keys, re.MULTILINE), *(name for name, _ in groups)}
