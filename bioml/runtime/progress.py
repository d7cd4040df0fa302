"""The library's logger, and progress bars. Standard output is left for results."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

log = logging.getLogger("bioml")
_console = Console(stderr=True)


class _ConsoleHandler(logging.Handler):
    """Writes messages to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        # File names are text, not markup.
        _console.print(
            record.getMessage(), markup=False, highlight=False, emoji=False, soft_wrap=True
        )


@contextmanager
def messages_on_console() -> Iterator[None]:
    """For a command. They go nowhere else, since Orbax gives the root logger a handler."""
    handlers, level, propagate = log.handlers, log.level, log.propagate
    log.handlers = [_ConsoleHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.handlers = handlers
        log.setLevel(level)
        log.propagate = propagate


def log_some(messages: Sequence[str], most: int = 10) -> None:
    """Warn of the first few, and count the rest."""
    for message in messages[:most]:
        log.warning(message)
    if len(messages) > most:
        log.warning(f"... and {len(messages) - most} more")


def progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items under a bar, if there are several and a terminal to draw on."""
    hidden = len(items) < 2 or not _console.is_terminal
    yield from track(items, description, console=_console, transient=True, disable=hidden)
