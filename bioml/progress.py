"""Messages and progress bars. They go to standard error: standard output is for results."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")
_console = Console(stderr=True)


def say(message: str) -> None:
    # File names are text, not markup.
    _console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say_some(messages: Sequence[str], most: int = 10) -> None:
    for message in messages[:most]:
        say(message)
    if len(messages) > most:
        say(f"... and {len(messages) - most} more")


def progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items under a bar, if there are several and a terminal to draw on."""
    hidden = len(items) < 2 or not _console.is_terminal
    yield from track(items, description, console=_console, transient=True, disable=hidden)
