"""Messages and progress bars, on standard error."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_SECONDS_BETWEEN_LINES = 30


def say(message: str) -> None:
    _console.print(message)


def mute() -> None:
    _console.quiet = True


@contextmanager
def waiting(message: str) -> Iterator[None]:
    """For a step that cannot tell how far it is. A terminal shows the time that has passed."""
    say(message)
    columns = SpinnerColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=_console, transient=True, disable=not _console.is_terminal
    ) as clock:
        clock.add_task(message, total=None)
        yield


class ProgressBar:
    """A bar with the time left on a terminal; in a log, a line every half minute."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title, self._total = title, total
        self._bar = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=_console,
            speed_estimate_period=300,
            disable=not _console.is_terminal,
        )
        self._id = self._bar.add_task(title, total=total, completed=done)
        self._last_line = time.monotonic()

    def __enter__(self) -> "ProgressBar":
        if _console.is_terminal:
            self._bar.start()
        else:
            say(f"{self._title}: {self._bar.tasks[0].completed:.0f}/{self._total}")
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if _console.is_terminal:
            self._bar.stop()

    def advance(self, steps: int = 1, note: str = "") -> None:
        title = f"{self._title} ({note})" if note else self._title
        self._bar.update(self._id, advance=steps, description=title)
        if not _console.is_terminal and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            task = self._bar.tasks[0]
            left = "" if task.time_remaining is None else f"{timedelta(0, task.time_remaining)}"
            say(f"{title}: {task.completed:.0f}/{self._total}, {left or 'unknown time'} left")
            self._last_line = time.monotonic()


def track[T](items: Iterable[T], title: str, total: int, quiet_below: int = 0) -> Iterator[T]:
    if total < quiet_below:
        yield from items
        return
    with ProgressBar(title, total) as bar:
        for item in items:
            yield item
            bar.advance()
