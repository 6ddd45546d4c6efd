"""Running a command under Hydra, with metbench's exit statuses."""

import argparse
import difflib
import json
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from metbench.datasets.schema.errors import InputError
from metbench.harness.cli.help import CONF_DIRECTORY, list_keys
from metbench.harness.cli.overrides import to_hydra_arguments

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_LAUNCHER_VARIABLE = "METBENCH_LAUNCHER"
_BAD_CONFIGURATION = (HydraException, OmegaConfBaseException, YAMLError)


class JobError(Exception):
    """Carries a job's exit status out of a sweep, which `sys.exit` would abort."""


class LauncherRecorder(Callback):
    """Tells the jobs of a sweep which launcher runs them."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        os.environ[_LAUNCHER_VARIABLE] = _describe_launcher(config.hydra)


def launch_command(command: str, arguments: Sequence[str]) -> int:
    """Run `command` with Hydra's `arguments`, and return the exit status."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    if sys.version_info < (3, 15):
        # Python 3.14's argparse rejects the lazy help text of Hydra 1.3's --shell-completion.
        argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    sys.argv = [
        f"metbench {command}",
        *to_hydra_arguments(command, arguments),
        f"hydra.job.name={command}",
    ]
    try:
        hydra.main("pkg://metbench.conf", command, version_base="1.3")(_run_job)()
    except JobError as error:
        return error.args[0]
    except _BAD_CONFIGURATION as error:
        return _print_error(_describe_error(error, command), BAD_INPUT)
    except KeyboardInterrupt:
        kept = " Finished fits are kept: the same command resumes." if command == "run" else ""
        return _print_error(f"Interrupted.{kept}", INTERRUPTED)
    return 0


def _run_job(config: DictConfig) -> float | None:
    # A launcher runs this in a new process, whose sys.path lacks the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    from metbench.harness.cli import commands

    logging.getLogger().setLevel(
        logging.WARNING
    )  # Hydra would print every library's INFO messages.
    command = HydraConfig.get().job.name
    try:
        _refuse_shadowed_files()
        _refuse_ignored_launcher()
        keys: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        for key in keys.keys() - list_keys(command):
            raise InputError(_describe_unknown_key(key, command))
        return commands.COMMANDS[command](keys)
    except commands.FitFailedError:
        status = FAILED
    except InputError as error:
        status = _print_error(str(error), BAD_INPUT)
    except _BAD_CONFIGURATION as error:
        status = _print_error(_describe_error(error, command), BAD_INPUT)
    except OSError as error:
        if config.get("debug"):
            raise
        status = _print_error(f"{error}\nOnce that is fixed, run the same command again.", FAILED)
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        raise JobError(status)
    sys.exit(status)


def _describe_launcher(hydra_config: Any) -> str:
    return json.dumps(OmegaConf.to_container(hydra_config.launcher), sort_keys=True)


def _refuse_ignored_launcher() -> None:
    """Hydra chooses the launcher before it composes the configuration of a swept experiment."""
    hydra_config = HydraConfig.get()
    actual = os.environ.get(_LAUNCHER_VARIABLE)
    if hydra_config.mode == RunMode.MULTIRUN and actual not in (
        None,
        _describe_launcher(hydra_config),
    ):
        choices = hydra_config.runtime.choices
        raise InputError(
            f"experiment={choices.get('experiment')} is swept, so its launcher settings have no "
            f"effect. Give them on the command line: hydra/launcher={choices['hydra/launcher']}."
        )


def _refuse_shadowed_files() -> None:
    """Hydra would silently take the packaged file of the same name."""
    for source in HydraConfig.get().runtime.config_sources:
        directory = Path(source.path)
        if source.schema != "file" or directory.resolve() == CONF_DIRECTORY.resolve():
            continue
        for packaged in CONF_DIRECTORY.rglob("*.yaml"):
            if (shadowed := directory / packaged.relative_to(CONF_DIRECTORY)).exists():
                raise InputError(
                    f"{shadowed} has the name of one of metbench's own files, which would be used "
                    f"in its place. Rename it, for example to my_{shadowed.name}."
                )


def _describe_error(error: Exception, command: str) -> str:
    message = str(error).partition("\nConfig search path")[0].strip()
    if match := re.match(r"Could not override '(.+?)'\.\s(To append|No match)", message):
        return _describe_unknown_key(match[1], command)
    if match := re.search(r"Could not (?:load|find) '(\w+)/(.+?)'", message):
        choices = ", ".join(
            file.stem for file in sorted((CONF_DIRECTORY / match[1]).glob("*.yaml"))
        )
        return f"{match[1]}: there is no {match[2]!r}. Choose from: {choices}; or use --config-dir."
    if match := re.match(r"Missing mandatory value: (\S+)", message):
        return f"metbench {command} needs {match[1]}=...: see `metbench {command} --help`."
    if match := re.match(r"Error parsing override '(.*)'\nmissing EQUAL", message):
        return f"{match[1]!r} is not an override. Write key=value: see `metbench {command} --help`."
    return message


def _describe_unknown_key(key: str, command: str) -> str:
    if "." in key:
        return (
            f"There is no setting {key}: check its spelling, and that {key.rpartition('.')[0]} is "
            f"selected. `metbench {command} --help` lists the settings; +{key}=... adds your own."
        )
    similar = difflib.get_close_matches(key, list_keys(command), 1)
    hint = (
        f"Did you mean {similar[0]}?" if similar else f"`metbench {command} --help` lists the keys."
    )
    return f"metbench {command} has no key {key}. {hint}"


def _print_error(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
