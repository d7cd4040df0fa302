"""The command line. Heavy libraries are imported only once the arguments are understood."""

import atexit
import gc
import sys
from collections.abc import Sequence

from bioml.cli import actions
from bioml.cli.arguments import parse
from bioml.runtime.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 rejected by `verify`, 2 bad input, 130 after Ctrl-C."""
    atexit.register(gc.freeze)  # The last collection, over all of JAX, takes a quarter of a second.
    try:
        command, args = parse(sys.argv[1:] if argv is None else argv)
        _show_messages()
        return getattr(actions, command)(args) or 0
    except (InputError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"cannot use {error.filename}: {error.strerror}"
        print("error:", " ".join(message.splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _show_messages() -> None:
    from bioml.runtime.progress import ConsoleHandler, log

    log.handlers = [ConsoleHandler()]
    log.setLevel("INFO")
    log.propagate = False
