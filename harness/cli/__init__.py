"""The `metbench` command. Only this package knows Hydra."""

import atexit
import gc
import sys

from metbench.harness.cli.help import COMMAND_NAMES, format_command_help, format_overview


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help", "help"):
        print(
            format_command_help(arguments[0])
            if arguments[:1] and arguments[0] in COMMAND_NAMES
            else format_overview()
        )
        return 0
    if command == "--version":
        from importlib.metadata import version

        print(f"metbench {version('metbench')}")
        return 0
    if command not in COMMAND_NAMES:
        print(
            f"There is no command {command!r}. Use one of: {', '.join(COMMAND_NAMES)}.",
            file=sys.stderr,
        )
        return 2
    if {"-h", "--help"}.intersection(arguments):
        print(format_command_help(command))
        return 0

    # The libraries create a million long-lived objects, which the default settings traverse many
    # times while they are imported, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)

    from metbench.harness.cli.launch import launch_command

    return launch_command(command, arguments)


def _skip_final_collection() -> None:
    """Triton's bindings would print every object that remains as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()
