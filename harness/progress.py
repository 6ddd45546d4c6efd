"""Progress of a long loop, on stderr."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from datetime import timedelta

import rich.progress
from rich.console import Console

LOG_INTERVAL_SECONDS = 30


def track_progress[T](
    iterable: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    """Yield the items of `iterable`, showing a bar in a terminal and periodic lines in a log.

    Parameters
    ----------
    iterable
        The items.
    description
        The label of the bar.
    total
        The item count, if `iterable` has no length.
    """
    if total is None and isinstance(iterable, Sized):
        total = len(iterable)
    console = Console(stderr=True)
    if not console.is_terminal:
        yield from _log_progress(iterable, description, total)
        return
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TimeRemainingColumn(),
        rich.progress.TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=2,
        speed_estimate_period=float("inf"),  # One item can take an hour.
    ) as bar:
        yield from bar.track(iterable, total=total, description=description)


def _log_progress[T](iterable: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    start = last_logged = time.monotonic()
    for done_count, item in enumerate(iterable, start=1):
        yield item
        if (now := time.monotonic()) - last_logged >= LOG_INTERVAL_SECONDS:
            last_logged, line = now, f"{description}: {done_count}"
            if total and done_count <= total:
                left = timedelta(seconds=round((now - start) / done_count * (total - done_count)))
                line += f"/{total}, about {left} left"
            print(line, file=sys.stderr, flush=True)
